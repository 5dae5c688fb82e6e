"""A list of texts, one a line, which a spreadsheet may have put in quotes."""

import csv
import io
import json
import re
from collections import Counter
from contextlib import suppress
from itertools import islice

import polars as pl

from shortcut_probe.data.reading.columns import is_known_name
from shortcut_probe.data.reading.options import MAX_BYTES, require_size

SAMPLE_ROWS, NEARLY_ALL = 300, 0.95


def json_list(data: bytes) -> pl.DataFrame | None:
    with suppress(ValueError, TypeError):
        if re.match(rb'\s*\[\s*"', data):
            return pl.DataFrame({"text": json.loads(data)}, {"text": pl.String})
    return None


def looks_like_a_list(data: bytes) -> bool:
    """Texts hold commas too, but neither as many in every line nor under a line of names."""
    csv.field_size_limit(MAX_BYTES)
    sample = data[:500_000].decode(errors="ignore")
    for mark in "\t;|,":
        rows = [*islice(filter(None, csv.reader(io.StringIO(sample), delimiter=mark)), SAMPLE_ROWS)]
        width, count = Counter(map(len, rows)).most_common(1)[0]
        is_header = len(rows[0]) > 1 and all(len(cell.split()) <= 2 for cell in rows[0])
        if (width > 1 and count >= NEARLY_ALL * len(rows)) or (
            is_header and any(map(is_known_name, rows[0]))
        ):
            return False
    return True


def read_list(data: bytes, notes: list[str]) -> pl.DataFrame:
    """Its column is called 1."""
    require_size(rows=data.count(b"\n"))
    notes.append("It has one column, so each line was read as a text.")
    texts = (text := data.decode()).split("\n")
    # A spreadsheet puts quotes around every cell that holds one. Any other quote is the text's own.
    if re.fullmatch(r'(?:(?:"(?:[^"]|"")*+"|[^"\n]*+)\n)*+', text + "\n"):
        with suppress(csv.Error):
            texts = [",".join(row) for row in csv.reader(io.StringIO(text), strict=True)]
    return pl.DataFrame({"1": [*filter(str.strip, texts)]}, {"1": pl.String})
