"""Writes that leave either the whole new file or the old one, and what else files need."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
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


def files_in(folder: Path) -> list[Path]:
    return sorted(
        Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names
    )


def follow_umask(path: Path) -> None:
    """safetensors makes its files private, whatever the umask says."""
    os.umask(umask := os.umask(0o077))
    for file in files_in(path) or filter(Path.is_file, [path]):
        with suppress(PermissionError):  # it is another user's
            file.chmod(0o666 & ~umask)


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
