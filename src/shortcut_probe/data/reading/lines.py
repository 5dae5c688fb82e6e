"""A list that a user keeps in a text file, one entry a line."""

import os
from pathlib import Path

from shortcut_probe.data.reading.decoding import as_utf8
from shortcut_probe.errors import UserError, about

MAX_BYTES = 1_000_000


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """Without blank lines, or comments, which start with # and a space."""
    with about(os.fspath(path)):
        try:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UserError(f"it cannot be read ({error.strerror}). Name a text file.") from None
        if len(data) > MAX_BYTES:
            raise UserError("it is over 1 MB. Name a short list, with one entry a line.")
        lines = as_utf8(data, None)[0].decode().split("\n") if data else []
    return [line.strip() for line in lines if line.split() and line.split()[0] != "#"]
