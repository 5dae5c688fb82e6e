"""JSON in its usual layouts: a list of objects, one object a line, or an object of columns."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import jsonc
import polars as pl

from shortcut_probe.data.reading.formats.typed import literal_name
from shortcut_probe.data.reading.grid import CHUNK_ROWS, table_of
from shortcut_probe.data.reading.options import require_size
from shortcut_probe.errors import UserError, listed, shortened

BETWEEN = re.compile(r"(?:[\s,\x1e]|(?:#|//).*)*+")  # jsonc reads neither several values nor # comments
MAX_DEPTH, MAX_PARTS = 3, 50  # of the objects in which tables are looked for


def looks_like_json(data: bytes) -> bool:
    gap = rb"(?:\s|(?:#|//).*|/\*(?s:.*?)\*/)*+"
    return bool(re.match(rb'%b(\{%b["\'}]|\[%b[\[{"\]])' % (gap, gap, gap), data))


def as_text(value: Any) -> str:
    """A cell as it would stand in a CSV."""
    if isinstance(value, str):
        return value.encode("utf-8", "replace").decode()  # JSON can hold half of an emoji
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return as_text(json.dumps(value, ensure_ascii=False, default=str))
    return as_text(value.tolist()) if getattr(value, "ndim", 0) else str(value)


def read_json_table(text: str, part: str | None, notes: list[str]) -> tuple[pl.DataFrame, str | None]:
    """And `part`, unless it named a key."""
    require_size(rows=text.count("\n{"))
    values = _values(text)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0], dict) and (parts := dict(_parts(first[0]))):
        named = [key for key in parts if part and f".{key}".endswith(f".{part}")]
        if len(chosen := named if part else list(parts)) != 1:
            raise UserError(f"it holds rows under {listed(parts)}. Name one as `part`.")
        notes.append(f"Read the rows under '{shortened(chosen[0])}'.")
        first, part = [parts[chosen[0]]], None
    rows = iter(_rows_in(first[0])) if len(first) == 1 else chain(first, values)
    if not (first := list(islice(rows, 1))):
        raise UserError("it is empty.")
    rows = chain(first, rows)
    if isinstance(first[0], list):
        return table_of(([as_text(cell) for cell in _required(row, list)] for row in rows), notes), part
    chunks: list[pl.DataFrame] = []
    columns: set[str] = set()
    while chunk := [dict(_flattened(_required(row, dict))) for row in islice(rows, CHUNK_ROWS)]:
        columns.update(names := dict.fromkeys(chain.from_iterable(chunk)))
        require_size(rows=sum(map(len, chunks)) + len(chunk), columns=len(columns))
        chunks.append(
            pl.DataFrame({literal_name(name): [row.get(name, "") for row in chunk] for name in names})
        )
    return pl.concat(chunks, how="diagonal"), part


def _values(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(strict=False), 0
    while (position := BETWEEN.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = _value_at(decoder, text, position)
        except RecursionError:
            raise UserError("its JSON is nested too deeply. Store one flat object for each row.") from None
        yield value


def _value_at(decoder: json.JSONDecoder, text: str, position: int) -> tuple[Any, int]:
    """And its end. jsonc is ten times slower, so it gets only what stops at a comment or a last comma."""
    try:
        return decoder.raw_decode(text, position)
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno:,} is not valid JSON ({error.msg})"
        if text.startswith(("//", "/*", ",", "]", "}"), error.pos):
            try:
                return jsonc.loads(text[position:], strict=False), len(text)
            except json.JSONDecodeError as later:  # whose line numbers leave out the comments
                cause += f", and even with comments allowed it fails at {later.doc[later.pos :][:30]!r}"
        raise UserError(f"{cause}. Correct it, or export the file again.") from None


def _parts(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The tables inside an object, by their dotted paths."""
    if _is_split_layout(value) or _has_columns(value) or prefix.count(".") > MAX_DEPTH:
        return
    for key, item in value.items():
        if isinstance(item, list) and item and isinstance(item[0], dict | list):
            yield prefix + key, item
        elif isinstance(item, dict) and len(value) <= MAX_PARTS:
            if _is_split_layout(item) or _has_columns(item):
                yield prefix + key, item
            elif not any(isinstance(inner, str) for inner in item.values()):  # else it is itself a row
                yield from _parts(item, f"{prefix}{key}.")


def _is_split_layout(value: dict[str, Any]) -> bool:
    """pandas' orient="split"."""
    return isinstance(value.get("columns"), list) and isinstance(value.get("data"), list)


def _has_columns(value: dict[str, Any]) -> bool:
    items = list(value.values())
    is_even = all(isinstance(item, list) and len(item) == len(items[0]) > 0 for item in items)
    return len(items) > 1 and is_even and any(isinstance(item[0], str) for item in items)


def _rows_in(value: Any) -> Iterable[Any]:
    if isinstance(value, list):
        return value
    if _is_split_layout(value):
        return (dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"])
    items = list(value.values())
    if _has_columns(value):
        return (dict(zip(value, row, strict=True)) for row in zip(*items, strict=True))
    if items and all(isinstance(item, dict) for item in items):
        if len(items) >= len(items[0]):  # an object for each row
            return items
        return (
            {name: column.get(index) for name, column in value.items()}
            for index in dict.fromkeys(chain(*items))
        )
    return [value]


def _required(row: Any, kind: type) -> Any:
    if not isinstance(row, kind):
        raise UserError(f"one of its rows is {as_text(row)[:40]!r}. Store one object for each row.")
    return row


def _flattened(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key.strip(), as_text(value)
