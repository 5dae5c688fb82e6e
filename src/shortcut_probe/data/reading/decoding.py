"""From bytes in an unknown encoding to UTF-8 with plain line ends."""

import re

import chardet

from shortcut_probe.errors import UserError


def as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """And the name of the encoding."""
    era = chardet.EncodingEra.MODERN_WEB
    name = (
        encoding
        or chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
    )
    if name is None:
        raise UserError("it is not text. Save it as CSV, TSV, JSON, Parquet or xlsx.")
    try:
        text = data.decode(name)
    except LookupError:
        raise UserError(f"there is no encoding '{name}'. Use a name such as utf-8 or cp1250.") from None
    except UnicodeDecodeError as error:
        raise UserError(
            f"it is not text in {name} (byte {error.start:,}). Name its `encoding`, or save it as UTF-8."
        ) from None
    name = "utf-8" if data.isascii() and b"\0" not in data[:100] else name.lower()
    # A mark also starts each of several files that were joined; Ctrl-Z ends one from DOS.
    data = text.replace("\ufeff", "").rstrip("\x1a\0").encode("utf-8", "replace")
    return re.sub(rb"\r(?:\r?\n)?", b"\n", data), name
