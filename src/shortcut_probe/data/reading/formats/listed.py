"""A list of texts, one a line, which a spreadsheet may have put in quotes."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

import polars as pl

from shortcut_probe.data.reading.columns import is_known_name
from shortcut_probe.data.reading.formats.delimited import DECLARED_SEPARATOR
from shortcut_probe.data.reading.options import MAX_BYTES, require_size
from shortcut_probe.errors import UserError

SAMPLE_ROWS, NEARLY_ALL = 300, 0.95
MAX_NAME_WORDS = 3
ID_OR_DATE = re.compile(
    r"([!-~]*\d[!-~]*( [\d:.+]+)?)?"
)  # ASCII with a digit, and then perhaps a time; or empty


def json_list(data: bytes) -> pl.DataFrame | None:
    with suppress(ValueError, TypeError):
        if re.match(rb'\s*\[\s*"', data):
            return pl.DataFrame({"text": json.loads(data)}, {"text": pl.String})
    return None


def looks_like_a_list(data: bytes, named: Sequence[str], usual: Sequence[str]) -> bool:
    """Return whether each line is one text, and not a row of a table. Ask the user if it could be either.

    `named` are the text columns that the user named for this file, and `usual` those of the labelled rows.
    """
    if DECLARED_SEPARATOR.match(data):
        return False
    csv.field_size_limit(MAX_BYTES)
    sample = data[:500_000].decode(errors="ignore")
    names = [*named, *usual]
    even: dict[str, list[list[str]]] = {}  # the marks that nearly all lines hold equally often, with the rows
    for mark in "\t;|,":
        rows = [*islice(filter(None, csv.reader(io.StringIO(sample), delimiter=mark)), SAMPLE_ROWS)]
        width, count = Counter(map(len, rows)).most_common(1)[0]
        if _is_header(rows[0], names):
            return False
        if width > 1 and count >= NEARLY_ALL * len(rows):
            even[mark] = [row for row in rows if len(row) == width]
    if not even or _is_name(sample.lstrip().partition("\n")[0], names):
        return True
    if named or len(usual) > 1 or any(_is_plainly_a_table(rows, names) for rows in even.values()):
        return False
    raise UserError(
        f"nearly every line holds {next(iter(even))!r}, but no header names the text, so it could be a table "
        "or one text a line. If each line is one text, add a first line that says: text. If it is a table, "
        "name the `text` column, or give its number from 1."
    )


def _is_name(cell: str, names: Sequence[str]) -> bool:
    """Return whether the cell is a column's name. A number may be data, even if a column goes by it."""
    given = [name.casefold() for name in names if not name.isdecimal()]
    return cell.strip().casefold() in given or is_known_name(cell)


def _is_header(row: Sequence[str], names: Sequence[str]) -> bool:
    others = [cell for cell in row if not _is_name(cell, names)]
    return len(row) > max(len(others), 1) and all(len(cell.split()) <= MAX_NAME_WORDS for cell in others)


def _is_plainly_a_table(rows: list[list[str]], names: Sequence[str]) -> bool:
    """Return whether the rows start with a header, or all of their columns but one hold ids or dates."""
    first = next((row for row in rows if sum(map(bool, row)) > 1), rows[0])  # a title fills only one cell
    if _is_header(first, names) or all(re.fullmatch(r"[\w.]*", cell, re.ASCII) for cell in first):
        return True
    worded = [column for column in zip(*rows[1:], strict=True) if not all(map(ID_OR_DATE.fullmatch, column))]
    # In a sentence, a space stands beside the mark, even after a number.
    return len(worded) == 1 and not all(cell != cell.strip() for cell in worded[0])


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
