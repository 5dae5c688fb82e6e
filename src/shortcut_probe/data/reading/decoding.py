"""Turning the bytes of a user's file into text, and reading the short lists that users keep in text files."""

import os
import re
from pathlib import Path

import chardet

from shortcut_probe.errors import UserError, prefix_errors

MAX_LIST_BYTES = 1_000_000
SURE_ENCODINGS = ("utf", "ascii")  # an encoding whose name starts with one of these is no guess


def as_utf8(data: bytes, encoding: str | None, fallback: str | None = None) -> tuple[bytes, str]:
    """Return the text as UTF-8 with Unix line ends, and the name of the encoding that it was stored in.

    If `encoding` is None, chardet chooses it, from the whole file and not only from its start. If
    chardet finds neither Unicode nor ASCII, `fallback` takes the place of its guess.
    """
    if not encoding:
        # A Windows superset reads some bytes that its subset misreads, as CP949 does beside EUC-KR.
        guess = chardet.detect(
            data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1, prefer_superset=True
        )
        encoding = guess["encoding"]
        if encoding == "Windows-1252" and data.isascii():  # chardet names the superset of ASCII too
            encoding = "ascii"
        if fallback and not (encoding or "").lower().startswith(SURE_ENCODINGS):
            encoding = fallback
    if encoding is None:
        raise UserError("it is not text. Save it as CSV, TSV, JSON, Parquet or xlsx.")
    try:
        text = data.decode(encoding)
    except LookupError:
        raise UserError(f"there is no encoding '{encoding}'. Use a name such as utf-8 or cp1250.") from None
    except UnicodeDecodeError as error:
        raise UserError(
            f"it is not text in {encoding} (byte {error.start:,}). Name its `encoding`, or save it as UTF-8."
        ) from None
    # Files that were joined have a byte order mark at the start of each part. One from DOS ends with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a\0")
    return re.sub(rb"\r(?:\r?\n)?", b"\n", text.encode("utf-8", "replace")), encoding.lower()


def read_lines(path: str | os.PathLike[str]) -> list[str]:
    """Return the entries of a list that has one on each line, such as a list of words.

    Blank lines and comments are left out. A comment starts with "#" and a space, so a hashtag is an entry.
    """
    with prefix_errors(os.fspath(path)):
        try:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(MAX_LIST_BYTES + 1)
        except OSError as error:
            raise UserError(f"it cannot be read ({error.strerror}). Name a text file.") from None
        if len(data) > MAX_LIST_BYTES:
            raise UserError("it is over 1 MB. Name a short list, with one entry a line.")
        data, _ = as_utf8(data, None)
    lines = [line.strip() for line in data.decode().split("\n")]
    return [line for line in lines if line and line.split()[0] != "#"]
