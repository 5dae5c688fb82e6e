"""Reading JSON and JSONL in their usual layouts.

A table may be a list of objects or of lists, one object a line, an object of columns, or one of pandas'
layouts. It may also lie under a key of a larger object, as splits do. Nested objects are flattened into
columns with dotted names, and lists stay in their cells as JSON.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import jsonc
import polars as pl

from shortcut_probe.data.reading.grid import CHUNK_ROWS, as_text, literal_name, table_from_cells
from shortcut_probe.data.reading.options import require_size
from shortcut_probe.errors import UserError, listed, shortened

DECODER = json.JSONDecoder(strict=False)  # allows a raw tab or line break inside a string
# What may stand between top-level values. jsonc reads neither several values nor # comments.
BETWEEN_VALUES = re.compile(r"(?:[\s,\x1e]|(?:#|//).*)*+")
# Tables are looked for only in objects that are nested no deeper, and have no more keys, than this.
MAX_DEPTH = 3
MAX_KEYS = 50


def looks_like_json(data: bytes) -> bool:
    """Return whether the file opens an object, or a list of objects, lists or strings, after any comments."""
    gap = rb"(?:\s|(?:#|//).*|/\*(?s:.*?)\*/)*+"
    return bool(re.match(rb'%b(\{%b["\'}]|\[%b[\[{"\]])' % (gap, gap, gap), data))


def read_json_strings(data: bytes) -> pl.DataFrame | None:
    """Return a JSON list of strings as the column `text`, or None if the file is anything else."""
    with suppress(ValueError, TypeError):
        if re.match(rb'\s*\[\s*"', data):
            return pl.DataFrame({"text": json.loads(data)}, {"text": pl.String})
    return None


def read_json_table(text: str, part: str | None, notes: list[str]) -> tuple[pl.DataFrame, str | None]:
    """Return a table of strings, and `part` if it is still to be used, or None if it chose a key."""
    require_size(rows=text.count("\n{"))
    values = _top_level_values(text)
    first_two = list(islice(values, 2))
    rows: Iterator[Any] = chain(first_two, values)  # In JSONL, each value is a row.
    if len(first_two) == 1:
        document = first_two[0]
        tables = dict(_nested_tables(document)) if isinstance(document, dict) else {}
        if tables:
            keys = [key for key in tables if not part or f".{key}".endswith(f".{part}")]
            if len(keys) != 1:
                raise UserError(f"it holds rows under {listed(tables)}. Name one as `part`.")
            notes.append(f"Read the rows under '{shortened(keys[0])}'.")
            document = tables[keys[0]]
            part = None
        rows = iter(_rows_in(document))
    first_row = list(islice(rows, 1))
    if not first_row:
        raise UserError("it is empty.")
    rows = chain(first_row, rows)
    if isinstance(first_row[0], list):
        cells = ([as_text(cell) for cell in _require_type(row, list)] for row in rows)
        return table_from_cells(cells, notes), part
    return _table_from_objects(rows), part


def _table_from_objects(rows: Iterator[Any]) -> pl.DataFrame:
    """Return a column for each key that any row has. Rows are read in chunks, to stop early at a limit."""
    frames: list[pl.DataFrame] = []
    all_names: set[str] = set()
    while chunk := [dict(_flatten(_require_type(row, dict))) for row in islice(rows, CHUNK_ROWS)]:
        names = dict.fromkeys(chain.from_iterable(chunk))
        all_names.update(names)
        require_size(rows=sum(map(len, frames)) + len(chunk), columns=len(all_names))
        columns = {literal_name(name): [row.get(name, "") for row in chunk] for name in names}
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames, how="diagonal")


def _top_level_values(text: str) -> Iterator[Any]:
    """Yield each JSON value in the text: one for JSON, and one for each row for JSONL."""
    position = 0
    while True:
        position = BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        if position == len(text):
            return
        try:
            value, position = _parse_value(text, position)
        except RecursionError:
            raise UserError("its JSON is nested too deeply. Store one flat object for each row.") from None
        yield value


def _parse_value(text: str, position: int) -> tuple[Any, int]:
    """Return the value that starts at `position`, and the position of its end.

    jsonc is ten times slower than json, so it gets only what fails at a comment or a trailing comma.
    """
    try:
        return DECODER.raw_decode(text, position)
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno:,} is not valid JSON ({error.msg})"
        if text.startswith(("//", "/*", ",", "]", "}"), error.pos):
            try:
                return jsonc.loads(text[position:], strict=False), len(text)
            except json.JSONDecodeError as later:  # Its line numbers leave out the comments, so quote it.
                cause += f", and even with comments allowed it fails at {later.doc[later.pos :][:30]!r}"
        raise UserError(f"{cause}. Correct it, or export the file again.") from None


def _nested_tables(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of each table inside an object that is not itself a table."""
    if _is_split_layout(value) or _is_column_layout(value) or prefix.count(".") > MAX_DEPTH:
        return
    for key, item in value.items():
        if isinstance(item, list) and item and isinstance(item[0], dict | list):
            yield prefix + key, item
        elif isinstance(item, dict) and len(value) <= MAX_KEYS:
            if _is_split_layout(item) or _is_column_layout(item):
                yield prefix + key, item
            elif not any(isinstance(inner, str) for inner in item.values()):  # With a string, it is a row.
                yield from _nested_tables(item, f"{prefix}{key}.")


def _is_split_layout(value: dict[str, Any]) -> bool:
    """Return whether the object is what pandas writes with orient="split"."""
    return isinstance(value.get("columns"), list) and isinstance(value.get("data"), list)


def _is_column_layout(value: dict[str, Any]) -> bool:
    """Return whether the object holds several lists of one length, of which at least one has strings."""
    columns = list(value.values())
    are_even = all(isinstance(column, list) and len(column) == len(columns[0]) > 0 for column in columns)
    return len(columns) > 1 and are_even and any(isinstance(column[0], str) for column in columns)


def _rows_in(table: Any) -> Iterable[Any]:
    """Return the rows of a table in any layout. An object that fits no layout is a single row."""
    if isinstance(table, list):
        return table
    if _is_split_layout(table):
        return (dict(zip(map(str, table["columns"]), row, strict=False)) for row in table["data"])
    items = list(table.values())
    if _is_column_layout(table):
        return (dict(zip(table, row, strict=True)) for row in zip(*items, strict=True))
    if items and all(isinstance(item, dict) for item in items):
        # This is pandas' orient="index" or orient="columns". The longer side is taken for the rows.
        if len(items) >= len(items[0]):
            return items
        row_keys = dict.fromkeys(chain(*items))
        return ({name: column.get(key) for name, column in table.items()} for key in row_keys)
    return [table]


def _require_type(row: Any, expected: type) -> Any:
    """Return the row, or refuse the file if the row is not of the expected type."""
    if not isinstance(row, expected):
        raise UserError(f"one of its rows is {as_text(row)[:40]!r}. Store one object for each row.")
    return row


def _flatten(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield a row's column names and cells. The keys of nested objects are joined with dots."""
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key.strip(), as_text(value)
