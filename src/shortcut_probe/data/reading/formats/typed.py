"""From a table with typed columns to one of strings."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from shortcut_probe.data.reading.options import require_size


def as_strings(table: pl.DataFrame, features: Mapping[str, Any]) -> pl.DataFrame:
    """`features` is how `datasets` records what a column's ids mean. There, -1 is no label."""
    require_size(rows=len(table), columns=table.width)
    columns = [
        flat for column in table.get_columns() for flat in _flattened(column, features.get(column.name))
    ]
    return pl.DataFrame(columns)


def literal_name(name: str) -> str:
    """polars takes "*" and "^...$" for patterns. With a space after them they are names."""
    return f"{name} " if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def _flattened(column: pl.Series, feature: Any) -> Iterator[pl.Series]:
    feature, name = feature if isinstance(feature, dict) else {}, literal_name(column.name)
    column = column.alias("cells")
    if column.dtype == pl.Struct:
        for inner in column.struct.unnest().get_columns():
            yield from _flattened(inner.alias(f"{name}.{inner.name}"), feature.get(inner.name))
        return
    if isinstance(feature.get("names"), list):
        column = column.replace_strict(dict(enumerate(feature["names"])), default="")
    elif column.dtype.is_nested() or column.dtype == pl.Binary:
        if isinstance(inner := feature.get("feature"), dict) and isinstance(inner.get("names"), list):
            ids = pl.element().replace_strict(dict(enumerate(inner["names"])), default="")
            column = column.cast(pl.List(pl.Int64)).list.eval(ids)
        column = pl.Series(map(_cell, column.to_list()), dtype=pl.String)
    elif column.dtype.is_float():
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif column.dtype == pl.Duration:
        column = column.dt.to_string()
    yield column.cast(pl.String).alias(name)


def _cell(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return "" if value is None else json.dumps(value, default=str, ensure_ascii=False)
