"""Local files: writing them safely, hashing their content, and telling their paths from hub ids.

A dry run of the workflow uses this module, so it imports only the standard library.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError

TABLE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xls", ".xlsx")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds.

    A reader therefore finds either the whole new file or the old one, even after a crash.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("rb") as file:  # a network disk may only now say that it is full
            os.fsync(file.fileno())
        follow_umask(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write a JSON file atomically."""
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    """Read a JSON file in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return json.loads(path.read_bytes())


def files_in(folder: Path) -> list[Path]:
    """Return every file below a folder, sorted. Links to folders are followed."""
    return sorted(
        Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names
    )


def follow_umask(path: Path) -> None:
    """Give a file, or every file below a folder, the permissions that the user's umask asks for.

    safetensors makes its files private, whatever the umask says.
    """
    umask = os.umask(0o077)  # the umask can only be read by setting it
    os.umask(umask)
    files = [path] if path.is_file() else files_in(path)
    for file in files:
        with suppress(PermissionError):  # the file is another user's
            file.chmod(0o666 & ~umask)


def is_data_set_id(source: str) -> bool:
    """Return whether a source looks like a hub id, owner/name, and not like a local path.

    A missing file in a folder that exists is a typo, and must not be looked for on the network.
    """
    path = Path(source)
    if path.suffix.lower() in (*TABLE_ENDINGS, ".txt", ".gz", ".zip"):
        return False
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)) and not path.parent.exists()


class Fingerprints:
    """SHA-256 hashes of local files. A file is hashed again only when its size or its times change.

    With a `memo_file`, the hashes that `save` wrote there are reused, which spares reading large models.
    """

    def __init__(self, memo_file: Path | None) -> None:
        self._memo_file = memo_file
        self._memo: dict[str, dict[str, object]] = {}  # a resolved path -> its size and times, and its hash
        if memo_file:
            with suppress(OSError, ValueError):
                self._memo = read_json(memo_file)

    def of(self, path: Path) -> str:
        """Return the hash of a file's content, in hexadecimal."""
        try:
            status = path.stat()
            # A copy can keep the time of modification, so the time of the last change of status counts too.
            size_and_times = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            name = str(path.resolve())
            if self._memo.get(name, {}).get("seen") != size_and_times:
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                self._memo[name] = {"seen": size_and_times, "sha256": digest}
        except OSError as error:
            raise UserError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from None
        return str(self._memo[name]["sha256"])

    def save(self) -> None:
        """Write the hashes to the memo file, if there is one."""
        if self._memo_file:
            with suppress(OSError):  # without the memo, the next run is only slower
                write_json(self._memo_file, self._memo)
