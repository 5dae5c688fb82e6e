"""Turning rows of cells, as a CSV or a spreadsheet has them, into a table with named columns.

People put titles above their tables, leave rows blank, repeat the header or leave it out. This module finds
where the table starts and whether it has a header. It also has the rules for writing any value as a cell.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, count, islice, zip_longest
from typing import Any

import polars as pl

from shortcut_probe.data.reading.columns import is_known_name
from shortcut_probe.data.reading.options import MAX_COLUMNS, require_size
from shortcut_probe.errors import UserError, listed

SAMPLE_ROWS = 1000  # the rows from which the header is judged
TITLE_ROWS = 30  # a table must start within this many rows
CHUNK_ROWS = 10_000  # the rows that are held as Python objects at one time
COMPARED_COLUMNS = 50  # a row is a repeat of the header if this many of its first cells match
MAX_WORDS_IN_NAME = 5  # a cell with more is data, and not a column's name


def table_from_cells(cells: Iterable[Sequence[str]], notes: list[str]) -> pl.DataFrame:
    """Return a table of strings, without title rows, blank rows or repeats of the header."""
    rows = iter(cells)
    filled = (without_padding(row) for row in rows if "".join(row).strip())
    sample = [[cell.strip() for cell in row] for row in islice(filled, SAMPLE_ROWS)]
    if not sample:
        raise UserError("it is empty.")
    require_size(columns=max(map(len, sample)))
    start, has_header = _find_start(sample)
    _refuse_extra_columns(sample, start)
    if start:
        titles = [" ".join(filter(None, row)) for row in sample[:start]]
        notes.append(f"Skipped {start} title rows above the table: {listed(map(repr, titles), 3)}.")
    header = sample.pop(start) if has_header else []
    if not header:
        notes.append("It has no header, so its columns are called 1, 2 and so on.")
    elif not any(map(is_known_name, header)):
        notes.append(
            f"Took the row ({listed(header, 4)}) for the header. If it is data, add a header line above it."
        )

    frames: list[pl.DataFrame] = []
    chunk: Sequence[Sequence[str]] = sample[start:]
    while chunk:
        frames.append(_chunk_as_frame(chunk, earlier_rows=sum(map(len, frames))))
        # Tuples are faster than lists here, because the garbage collector soon stops tracking them.
        chunk = [tuple(row) for row in islice(rows, CHUNK_ROWS)]
    if not frames:
        raise UserError("it has a header, but no rows.")
    table = pl.concat(frames, how="diagonal").fill_null("")
    if header:
        compared = header[: min(table.width, COMPARED_COLUMNS)]
        is_header = pl.all_horizontal(pl.nth(index) == name for index, name in enumerate(compared))
        if repeats := table.select(is_header.sum()).item():
            notes.append(f"Skipped {repeats:,} repeats of the header.")
            table = table.filter(~is_header)
    table.columns = _column_names(header, table.width)
    return table


def without_padding(row: Sequence[str]) -> Sequence[str]:
    """Cut the empty cells off the end of an overlong row. Excel may write all 16,384 columns of a sheet."""
    if len(row) <= MAX_COLUMNS:
        return row
    last_filled = max(compress(count(), row), default=0)
    return row[: last_filled + 1]


def literal_name(name: str) -> str:
    """Return a column name that is safe in polars, which takes "*" and "^...$" for patterns.

    Such a name gets a space at its end, which is stripped again wherever the name is shown.
    """
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return f"{name} " if is_pattern else name


def as_text(value: Any) -> str:
    """Return a value as it would stand in a CSV: None and NaN are empty, 1.0 is "1", and a list is JSON."""
    if isinstance(value, str):
        return value.encode("utf-8", "replace").decode()  # JSON can hold half of an emoji
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return as_text(json.dumps(value, ensure_ascii=False, default=str))
    return as_text(value.tolist()) if getattr(value, "ndim", 0) else str(value)


def _chunk_as_frame(chunk: Sequence[Sequence[str]], earlier_rows: int) -> pl.DataFrame:
    """Return the rows that are not blank, with numbered columns. `earlier_rows` count toward the limits."""
    if max(map(len, chunk)) > MAX_COLUMNS:
        chunk = [without_padding(row) for row in chunk]
    require_size(columns=max(map(len, chunk)))
    columns = {str(index): column for index, column in enumerate(zip_longest(*chunk, fillvalue=""))}
    columns.setdefault("0", ())  # a chunk of empty lines has no cells at all
    frame = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
    frame = frame.select(pl.all().str.strip_chars()).filter(pl.any_horizontal(pl.all() != ""))
    require_size(rows=earlier_rows + len(frame), columns=frame.width)
    return frame


def _refuse_extra_columns(sample: list[list[str]], start: int) -> None:
    """Refuse a table whose rows are two or more cells wider than its header.

    Extra cells may stand anywhere in a row, as the further annotators' labels do in GLUE's SNLI, so the names
    cannot be trusted. The header is the last row up to `start` that has several known names: being narrower
    than the rest, it may have passed for a title.
    """
    headers = [index for index in range(start + 1) if _count_known_names(sample[index]) > 1]
    if not headers:
        return
    header, *body = sample[headers[-1] :]
    if wider := [number for number, row in enumerate(body, 1) if any(row[len(header) + 1 :])]:
        raise UserError(
            f"its header has {len(header)} columns, but the rows {listed(wider, 5)} have more, so the names "
            "may not fit them. Give every row the same columns as the header."
        )


def _find_start(sample: list[list[str]]) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that row is a header.

    A title fills fewer cells than the table's rows do. Of the full rows above the first that is surely data,
    the header is the one with the most known names, or else one that has no cell which looks like a value.
    """
    if sample[0] == [str(number) for number in range(len(sample[0]))]:  # what pandas calls unnamed columns
        return 0, True
    filled_counts = [sum(map(bool, row)) for row in sample]
    usual_count, _ = Counter(filled_counts).most_common(1)[0]
    least = max(2, usual_count - 1)
    full_rows = [index for index, filled in enumerate(filled_counts[:TITLE_ROWS]) if filled >= least]
    first_data = next((index for index in full_rows if _has_a_recurring_cell(sample, index)), None)
    candidates = [index for index in full_rows if first_data is None or index < first_data]
    if named := [index for index in candidates if _count_known_names(sample[index])]:
        return max(named, key=lambda index: _count_known_names(sample[index])), True
    if plain := [index for index in candidates if not any(map(_looks_like_a_value, sample[index]))]:
        return plain[0 if first_data is None else -1], True
    return min(full_rows, default=0), False


def _count_known_names(row: Sequence[str]) -> int:
    return sum(map(is_known_name, row))


def _has_a_recurring_cell(sample: list[list[str]], index: int) -> bool:
    """Return whether a cell of this row recurs lower in its column, as a label does and a name does not.

    A known name such as "text" must recur twice. Copies of the whole row, such as repeated headers, do not
    count.
    """
    row = sample[index]
    later = [other for other in sample[index + 1 :] if other != row]
    for column, cell in enumerate(row):
        needed = 2 if is_known_name(cell) else 1
        if cell and sum(other[column : column + 1] == [cell] for other in later) >= needed:
            return True
    return False


def _looks_like_a_value(cell: str) -> bool:
    """Return whether a cell is a number, a date or a sentence, and so is unlikely to be a column's name."""
    return len(cell.split()) > MAX_WORDS_IN_NAME or bool(
        re.fullmatch(r"-?[\d.,][\d.,:/ -]*|.*\w.* .*[.!]", cell)
    )


def _column_names(header: Sequence[str], width: int) -> list[str]:
    """Return `width` different names. A column with no name, or a repeated one, gets its number from 1."""
    names: dict[str, None] = {}  # an ordered set
    for index in range(width):
        cell = header[index] if index < len(header) else ""
        name = literal_name(cell.lstrip("# ")) or str(index + 1)
        names[f"{name} ({index + 1})" if name in names else name] = None
    return list(names)
