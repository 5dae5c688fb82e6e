"""Reading texts that have no labels, such as a sample of what a model meets in production.

Beside every format of a labelled file, the source may be a plain list: one text a line, a JSON list of
strings, or a sequence in memory.
"""

import os
from collections.abc import Sequence
from typing import Any

import polars as pl

from shortcut_probe.data.reading.columns import find_text_columns, is_known_name, with_json_paths
from shortcut_probe.data.reading.exports import read_export
from shortcut_probe.data.reading.labelled import HAS_TEXT, LabelledFile, standard_rows
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.tables import read_table
from shortcut_probe.errors import UserError, prefix_errors

MAX_TITLE_LINES = 4  # above the header of a single column


def read_unlabelled(source: Any, options: ReadOptions, usual: Sequence[str]) -> LabelledFile:
    """Return the rows that have a text, with a `label` of null.

    `usual` names the text columns of the user's labelled file. They are used if this source has them too.
    """
    is_path = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_path else "the unlabelled table"
    with prefix_errors(name):
        table = read_table(source if is_path else _as_table(source), options, usual_texts=usual)
        cells = with_json_paths(read_export(table.rows).rows, options.text)
        cells = _below_single_header(cells, [*usual, *options.text])
        if cells.is_empty():
            raise UserError("it has no rows.")
        named = options.text
        if not named and set(usual) <= set(cells.columns):
            named = usual
        texts = find_text_columns(cells, named)
    rows = standard_rows(cells, texts, None, cells.drop(texts).columns).filter(HAS_TEXT)
    return LabelledFile(
        rows,
        texts,
        label_column="none",
        unlabelled=0,
        empty=len(cells) - len(rows),
        notes=table.notes,
        name=name,
        encoding=table.encoding,
    )


def _as_table(source: Any) -> Any:
    """Turn a plain sequence of texts, such as a list or a frame's column, into a table of one column."""
    is_flat = isinstance(source, list | tuple | pl.Series) or getattr(source, "ndim", 2) == 1
    if is_flat and any(isinstance(value, str) for value in source):
        return {"text": [value if isinstance(value, str) else "" for value in source]}
    return source


def _below_single_header(cells: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """If the table is one unnamed column, look for a header in it, and drop that line and any titles above.

    In a single column, only its wording shows a header. It is one of `names`, or a known name on line 1.
    """
    if [column.name for column in cells if (column != "").any()] != ["1"]:
        return cells
    for index, cell in enumerate(cells["1"].head(MAX_TITLE_LINES + 1)):
        if cell.casefold() in map(str.casefold, names) or (index == 0 and is_known_name(cell)):
            return cells[index + 1 :].select(pl.col("1").alias(cell))
    return cells
