"""JSON in its usual layouts: a list of objects, one object a line, or an object of columns."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import polars as pl

from shortcut_probe.data.reading.grid import CHUNK_ROWS, table_of
from shortcut_probe.data.reading.options import require_size
from shortcut_probe.errors import UserError

BETWEEN = re.compile(r"(?:[\s,\x1e]|(?:#|//).*)*+")  # with comment lines


def looks_like_json(data: bytes) -> bool:
    return bool(re.match(rb'(?:\s|(?:#|//).*)*+(\{\s*["\'}]|\[\s*[\[{"\]])', data))


def as_text(value: Any) -> str:
    """A cell as it would stand in a CSV."""
    if isinstance(value, str):
        return value.encode("utf-8", "replace").decode()  # JSON can hold half of an emoji
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else str(value)


def read_json_table(text: str, part: str | None, notes: list[str]) -> pl.DataFrame:
    values = _values(text)
    first = list(islice(values, 2))
    rows = iter(_rows_in(first[0], part, notes)) if len(first) == 1 else chain(first, values)
    if not (first := list(islice(rows, 1))):
        raise UserError("it is empty.")
    rows = chain(first, rows)
    if isinstance(first[0], list):
        return table_of(([as_text(cell) for cell in _required(row, list)] for row in rows), notes)
    chunks: list[pl.DataFrame] = []
    while chunk := [dict(_flattened(_required(row, dict))) for row in islice(rows, CHUNK_ROWS)]:
        names = dict.fromkeys(chain.from_iterable(chunk))
        chunks.append(pl.DataFrame({name: [row.get(name, "") for row in chunk] for name in names}))
        require_size(rows=sum(map(len, chunks)))
    return pl.concat(chunks, how="diagonal")


def _values(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(strict=False), 0
    while (position := BETWEEN.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise UserError(
                f"line {error.lineno:,} is not valid JSON ({error.msg}). Correct it, or export the file "
                "again."
            ) from None
        except RecursionError:
            raise UserError("its JSON is nested too deeply. Store one flat object for each row.") from None
        yield value


def _rows_in(value: Any, part: str | None, notes: list[str]) -> Iterable[Any]:
    if isinstance(value, list):
        return value
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return (dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"])
    tables = [
        key for key, item in value.items() if isinstance(item, list) and item and isinstance(item[0], dict)
    ]
    if part in tables or (len(tables) == 1 and not part):
        notes.append(f"Read the rows under '{part or tables[0]}'.")
        return list(value[part or tables[0]])
    if tables:
        raise UserError(f"it holds rows under {', '.join(tables)}. Name one as `part`.")
    items = list(value.values())
    if items and all(isinstance(item, list) and len(item) == len(items[0]) for item in items):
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
