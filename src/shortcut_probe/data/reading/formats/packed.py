"""A file's bytes, taken out of gzip or zip."""

import gzip
import io
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from shortcut_probe.data.reading.formats.workbook import is_workbook, require_extent
from shortcut_probe.data.reading.options import MAX_BYTES, require_size
from shortcut_probe.errors import UserError, listed

ZIP = b"PK\x03\x04"


def file_bytes(path: Path) -> bytes:
    try:
        require_size(path.stat().st_size)
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1) if not path.is_file() else file.read()
        require_size(len(data))  # a pipe's size is not known beforehand
        if data.startswith(b"\x1f\x8b"):
            require_size(gzip.GzipFile(fileobj=io.BytesIO(data)).seek(MAX_BYTES + 1))  # it keeps nothing
            return gzip.decompress(data)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError("it is not a whole gzip file. Copy or download it again.") from None
    except OSError as error:
        raise UserError(f"it cannot be read ({error.strerror}). Check the path.") from None
    return data


def unzipped(data: bytes, part: str | None, notes: list[str]) -> tuple[bytes, str | None]:
    """The one file in an archive, or the one that `part` names; and `part`, if it is still to be used."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        require_size(sum(entry.file_size for entry in archive.infolist()))
        if is_workbook(archive):
            require_extent(archive)
            return data, part
        paths = [PurePosixPath(entry.filename) for entry in archive.infolist() if not entry.is_dir()]
        paths = [path for path in paths if not path.name.startswith(".")]
        named = [path for path in paths if part in (str(path), path.name, path.stem)]
        if len(chosen := named or paths) != 1:
            raise UserError(
                f"it is an archive of {listed(paths) or 'nothing'}. Name one as `part`, or unpack it."
            )
        notes.append(f"Read {chosen[0]} in the archive.")
        inner, rest = archive.read(str(chosen[0])), None if named else part
    except (zipfile.BadZipFile, zlib.error, RuntimeError, KeyError):
        raise UserError(
            "it is a damaged or locked archive or workbook. Unpack it, or save it again."
        ) from None
    if inner.startswith(ZIP):
        raise UserError("it holds a workbook or another archive. Unpack it.")
    return inner, rest
