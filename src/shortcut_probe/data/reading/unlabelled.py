"""A file of texts with no labels."""

import os
from collections.abc import Sequence
from typing import Any

import polars as pl

from shortcut_probe.data.reading.columns import is_known_name, text_columns, with_paths
from shortcut_probe.data.reading.labelled import HAS_TEXT, LabelledFile, as_rows
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.tables import read_table
from shortcut_probe.data.reading.tools.registry import as_export
from shortcut_probe.errors import UserError, about

TITLE_LINES = 4


def read_unlabelled(source: Any, options: ReadOptions, usual: Sequence[str]) -> LabelledFile:
    """Its `label` is empty. `usual` are the text columns of the labelled rows, which it may have too."""
    is_path = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_path else "the unlabelled table"
    with about(name):
        table = read_table(source if is_path else _as_table(source), options, usual=usual)
        cells = with_paths(as_export(table.rows).rows if table.rows.width else table.rows, options.text)
        cells = _below_header(cells, [*usual, *options.text])
        if cells.is_empty():
            raise UserError("it has no rows.")
        texts = text_columns(cells, options.text or (usual if {*usual} <= {*cells.columns} else ()))
    kept = as_rows(cells, texts, None, cells.drop(texts).columns).filter(HAS_TEXT)
    return LabelledFile(kept, texts, "none", 0, len(cells) - len(kept), table.notes, name, table.encoding)


def _as_table(source: Any) -> Any:
    """A plain sequence of texts, such as a list or a frame's column, becomes a table of one column."""
    is_flat = isinstance(source, list | tuple | pl.Series) or getattr(source, "ndim", 2) == 1
    if is_flat and any(isinstance(value, str) for value in source):
        return {"text": [value if isinstance(value, str) else "" for value in source]}
    return source


def _below_header(cells: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """In a single column, only its name shows a header. Lines above that are titles."""
    if [column.name for column in cells if (column != "").any()] != ["1"]:
        return cells
    for place, cell in enumerate(cells["1"].head(TITLE_LINES + 1)):
        if cell.casefold() in map(str.casefold, names) or (not place and is_known_name(cell)):
            return cells[place + 1 :].select(pl.col("1").alias(cell))
    return cells
