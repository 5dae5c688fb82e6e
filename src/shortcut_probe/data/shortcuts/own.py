"""A user's own cue: a pattern in the text, a value in a column, or a function of the row."""

import re
import sys
from pkgutil import resolve_name
from typing import Any

import polars as pl

from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.data.shortcuts.base import Shortcut
from shortcut_probe.errors import UserError, first_line, suggest


class OwnCue(Shortcut):
    """Rows that have it get the value 1, which points at `label`."""

    def __init__(
        self, label: str, regex: str | None, column: str | None, value: str | None, function: str | None
    ) -> None:
        super().__init__(label)
        self.regex, self.column, self.value, self.function = regex, column, value, function

    def read(self, rows: pl.DataFrame) -> pl.Series:
        if self.regex:
            texts = rows.select(
                pl.concat_str("text", "text_pair", separator="\n", ignore_nulls=True)
            ).to_series()
            return pl.Series([bool(re.search(self.regex, text)) for text in texts], dtype=pl.Int64)
        if self.column:
            others = other_columns(rows)
            if self.column not in others:
                fix = suggest(self.column, others) if others else "It has no others than its texts and label."
                raise UserError(f"the cue's column '{self.column}' is not in the source. {fix}")
            return pl.Series(
                [label_key(cell or "") == label_key(str(self.value)) for cell in rows[others[self.column]]],
                dtype=pl.Int64,
            )
        return pl.Series(apply_function(str(self.function), rows), dtype=pl.Int64)


def apply_function(name: str, rows: pl.DataFrame) -> list[bool]:
    """`name` is module:function. The module may lie in the current folder."""
    rows = rows.select(**(other_columns(rows) | {"text": "text", "text_pair": "text_pair"}))
    if "" not in sys.path:
        sys.path.append("")
    try:
        function: Any = resolve_name(name)
        return [bool(function(row)) for row in rows.iter_rows(named=True)]
    except Exception as error:
        raise UserError(
            f"the cue {name} failed ({type(error).__name__}: {first_line(error)}). It is given a dict with "
            f"the keys {', '.join(rows.columns)}, and returns True or False."
        ) from error
