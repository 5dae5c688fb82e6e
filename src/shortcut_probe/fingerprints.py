"""Content hashes of local input files, remembered by their size and times."""

import hashlib
from contextlib import suppress
from pathlib import Path

from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json


class Fingerprints:
    def __init__(self, memo_file: Path | None) -> None:
        self._memo_file = memo_file
        self._memo: dict[str, dict[str, object]] = {}
        with suppress(OSError, ValueError):
            self._memo = read_json(memo_file) if memo_file else {}

    def save(self) -> None:
        if self._memo_file:
            with suppress(OSError):  # without the memo, planning is only slower
                write_json(self._memo_file, self._memo)

    def of(self, path: Path) -> str:
        try:
            status = path.stat()
            seen = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]  # a copy can keep the first time
            name = str(path.resolve())
            if self._memo.get(name, {}).get("seen") != seen:
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                self._memo[name] = {"seen": seen, "sha256": digest}
        except OSError as error:
            raise UserError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from None
        return str(self._memo[name]["sha256"])
