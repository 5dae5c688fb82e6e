"""What holds a user's data on disk: a file, perhaps packed with gzip or zip, or a folder for each class.

Sizes are checked before anything is unpacked into memory, because a small archive can hold gigabytes.
"""

import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from pathlib import Path, PurePosixPath

import polars as pl

from shortcut_probe.data.reading.decoding import as_utf8
from shortcut_probe.data.reading.options import MAX_BYTES, ReadOptions, require_size
from shortcut_probe.errors import UserError, listed, prefix_errors
from shortcut_probe.files import TABLE_ENDINGS

# The first bytes of a packed file. An xlsx or ods workbook is a zip archive too.
GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"
HIDDEN_PREFIXES = (".", "__MACOSX", "Thumbs.db", "desktop.ini")  # what operating systems leave in folders


def file_bytes(path: Path) -> bytes:
    """Return the content of a file or a pipe, decompressed if it is gzip."""
    try:
        require_size(path.stat().st_size)
        with path.open("rb") as file:
            data = file.read() if path.is_file() else file.read(MAX_BYTES + 1)
        require_size(len(data))  # A pipe's size is not known beforehand.
        if data.startswith(GZIP):
            # Seeking decompresses without keeping anything, and stops at the end of the content.
            require_size(gzip.GzipFile(fileobj=io.BytesIO(data)).seek(MAX_BYTES + 1))
            return gzip.decompress(data)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError("it is not a whole gzip file. Copy or download it again.") from None
    except OSError as error:
        raise UserError(f"it cannot be read ({error.strerror}). Check the path.") from None
    return data


def unzip(data: bytes, part: str | None, notes: list[str]) -> tuple[bytes, str | None]:
    """Return the only file in a zip archive, or the one that `part` names. A workbook is returned whole.

    The second result is `part` if it is still to be used, and None if it chose the file.
    """
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        require_size(sum(entry.file_size for entry in archive.infolist()))
        is_workbook = any(name.startswith("xl/") or name == "mimetype" for name in archive.namelist())
        if is_workbook:
            _require_small_sheets(archive)
            return data, part
        paths = [PurePosixPath(entry.filename) for entry in archive.infolist() if not entry.is_dir()]
        paths = [path for path in paths if not path.name.startswith(".")]
        named = [path for path in paths if part in (str(path), path.name, path.stem)]
        chosen = named or paths
        if len(chosen) != 1:
            raise UserError(
                f"it is an archive of {listed(paths) or 'nothing'}. Name one as `part`, or unpack it."
            )
        notes.append(f"Read {chosen[0]} in the archive.")
        content = archive.read(str(chosen[0]))
    except (zipfile.BadZipFile, zlib.error, RuntimeError, KeyError):
        raise UserError(
            "it is a damaged or locked archive or workbook. Unpack it, or save it again."
        ) from None
    if content.startswith(ZIP):
        raise UserError("it holds a workbook or another archive. Unpack it.")
    return content, None if named else part


def _require_small_sheets(archive: zipfile.ZipFile) -> None:
    """Refuse an xlsx workbook whose filled cells span too large a rectangle, without parsing its XML.

    A sheet is read as a full rectangle, so one far cell can take gigabytes.
    """
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            sheet = archive.read(name)
            last_value = max(sheet.rfind(b"</v>"), sheet.rfind(b"</is>"), 0)
            last_row = sheet.rfind(b"<row ", 0, last_value)
            row_number = re.match(rb'<row [^>]*?\br="(\d+)"', sheet[last_row : last_row + 500])
            # Only the columns from AA on are searched for, so a sheet counts as at least 26 wide.
            columns = set(re.findall(rb'<c r="([A-Z]{2,3})\d+"[^>]*(?<!/)>', sheet))
            width = max(map(_column_number, columns), default=26)
            require_size(rows=int(row_number[1]) if row_number else 0, columns=width)


def _column_number(letters: bytes) -> int:
    """Return the number of a spreadsheet's column: 1 for A, and 27 for AA."""
    return sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))


def read_class_folders(root: Path, options: ReadOptions, notes: list[str]) -> tuple[pl.DataFrame, str]:
    """Read a folder that has a subfolder for each class, with one text in each file.

    Return a table with the columns text and label, and the files' encodings, joined by commas.
    """
    folder = root / (options.part or "")
    if not folder.is_dir():
        subfolders = [path.name for path in _visible_entries(root) if path.is_dir()]
        raise UserError(f"it has the folders {listed(subfolders)}. Name one as `part`.")
    entries = _visible_entries(folder)
    classes = {path.name: _visible_entries(path) for path in entries if path.is_dir()}
    if splits := [name for name, paths in classes.items() if sum(map(Path.is_dir, paths)) > 1]:
        raise UserError(f"it has folders of folders: {listed(splits)}. Name one as `part`.")
    inside_classes = [path for paths in classes.values() for path in paths]
    files = [path for path in inside_classes if path.is_file()]
    if all(path.suffix.lower() in TABLE_ENDINGS for path in files):
        raise UserError(
            "it is a folder. Name a file, or a folder that holds a folder of texts for each class."
        )
    require_size(sum(path.stat().st_size for path in files), len(files))
    rows = []
    encodings = Counter[str]()
    for path in files:
        with prefix_errors(path.relative_to(root)):
            text, encoding = as_utf8(file_bytes(path), options.encoding, options.fallback_encoding)
        rows.append((text.decode(), path.parent.name))
        encodings[encoding] += 1
    unread = [path for path in entries if not path.is_dir()]
    unread += [path for path in inside_classes if path.is_dir()]
    if unread:
        names = listed((path.relative_to(root) for path in unread), 5)
        notes.append(f"Left out what is not a file in a class's folder: {names}.")
    encoding_names = listed((name for name, _ in encodings.most_common()), 4)
    return pl.DataFrame(rows, ["text", "label"], orient="row"), encoding_names


def _visible_entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(HIDDEN_PREFIXES))
