"""fastText's lines: a text, and its labels as words that start with __label__."""

import re

import polars as pl

from shortcut_probe.data.reading.options import require_size

LABEL = r"(?:^|\s)__label__\S+"
# doccano writes its lines as a CSV of one column, so those with a comma, a quote or a line break are quoted.
LINE = r'(?m)^"(__label__(?:[^"]|"")*+|(?:[^"\n]|"")* __label__[^\s"]+)"\r?$|^.+'


def looks_like_fasttext(data: bytes) -> bool:
    """A table may have such labels too, but then it has a header or more columns."""
    first = data[:100_000].lstrip().partition(b"\n")[0]
    if re.match(rb'"(?:[^"]|"")*+(?:"\s*)?$', first):  # one quoted field
        first = first.strip().strip(b'"')
    return bool(re.fullmatch(rb"(__label__[^\s,;]+\s+)+[^\t]*|[^\t]*[^\s,;] __label__\S+\s*", first))


def read_fasttext(data: bytes) -> pl.DataFrame:
    require_size(rows=data.count(b"\n"))
    lines = pl.DataFrame({"line": [*map(_line, re.finditer(LINE, data.decode()))]})
    lines = lines.filter(pl.col("line").str.contains(r"\S"))
    names = pl.element().str.strip_chars().str.strip_prefix("__label__")
    labels = pl.struct(of=pl.col("line").str.extract_all(LABEL).list.eval(names))
    return lines.select(
        text=pl.col("line").str.replace_all(LABEL, "").str.strip_chars(),
        label=labels.struct.json_encode().str.strip_prefix('{"of":').str.strip_suffix("}"),
    )


def _line(match: re.Match[str]) -> str:
    return match[1].replace('""', '"') if match[1] else match[0]
