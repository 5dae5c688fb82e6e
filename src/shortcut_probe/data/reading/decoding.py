"""From bytes in an unknown encoding to UTF-8 with plain line ends."""

import codecs
import re

from shortcut_probe.errors import UserError

# UTF-32's marks begin like UTF-16's, so they come first.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
OTHER_SCRIPTS = [
    "cp1251",
    "cp1253",
    "cp1255",
    "cp1256",
    "cp874",
    "cp932",
    "gb18030",
    "cp949",
    "cp950",
]
MIN_COHERENCE = 0.2  # how much the result must look like some language
SAMPLE = 200_000


def as_utf8(data: bytes, encoding: str | None, notes: list[str]) -> bytes:
    encoding = encoding or _marked(data)
    if encoding is None and b"\0" in data[:SAMPLE].rstrip(b"\0") and re.search(rb"[\1-\10]", data[:SAMPLE]):
        raise UserError("it is not text. Save it as CSV, TSV, JSON, Parquet or xlsx.")
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise UserError(f"there is no encoding '{encoding}'. Use a name such as utf-8 or cp1250.") from None
    except UnicodeDecodeError as error:
        if encoding:
            raise UserError(
                f"byte {error.start:,} is not {encoding}. Name another `encoding`, or save it as UTF-8."
            ) from None
        text = _guessed(data, notes)
    # A mark also starts each of several files that were joined; Ctrl-Z ends one from DOS.
    data = text.replace("\ufeff", "").rstrip("\x1a\0").encode("utf-8", "replace")
    return data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _marked(data: bytes) -> str | None:
    for mark, name in MARKS.items():
        if data.startswith(mark):
            return name
    even, odd = (data[start:SAMPLE:2].count(0) for start in (0, 1))
    if max(even, odd) > min(len(data), SAMPLE) / 20 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _guessed(data: bytes, notes: list[str]) -> str:
    """Western text has an accent here and there. Only other scripts give a detector enough to go on."""
    sample = data[:SAMPLE].rpartition(b"\n")[0] or data
    strange = re.findall("[\udc80-\udcff]", sample.decode("utf-8", "surrogateescape"))
    if len(strange) > 0.5 * len(re.findall(b"[A-Za-z]", sample)):
        from charset_normalizer import from_bytes

        # The detector needs long text for Japanese, but hiragana give it away.
        if len(re.findall("[\u3041-\u3093]", sample.decode("cp932", "replace"))) > 0.25 * len(strange):
            notes.append("It is not UTF-8, and was read as cp932. If that is wrong, name its `encoding`.")
            return data.decode("cp932", "replace")

        best = max(
            from_bytes(sample, cp_isolation=OTHER_SCRIPTS), key=lambda match: match.coherence, default=None
        )
        if best is None or best.coherence < MIN_COHERENCE:
            raise UserError(
                "its encoding is not one that can be told. Name its `encoding`, or save it as UTF-8."
            )
        notes.append(
            f"It is not UTF-8, and was read as {best.encoding}. If that is wrong, name its `encoding`."
        )
        return data.decode(best.encoding, "replace")
    notes.append("It is not UTF-8, and was read as Windows-1252. If accents look wrong, name its `encoding`.")
    # Byte by byte, so that rows which are UTF-8 stay right.
    western = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
    return data.decode("utf-8", "surrogateescape").translate(western)
