"""Cues that are read from another column of the user's file, such as a site, an author or a date.

A model never sees these columns, but it can recognise from the text where a row came from. `find_sources`
makes such cues from columns that have too many values to try one by one.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.stats import chi2_contingency

from shortcut_probe.cues.cue import BOTH, Cue, texts_of
from shortcut_probe.cues.text.lexicon import Lexicon
from shortcut_probe.cues.text.tokens import quoted_terms
from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.errors import UserError, suggest

MAX_LABELS = 3  # sources are sought for this many of the commonest labels
MIN_VALUES = 3  # a column with fewer values needs no grouping
MAX_VALUES = 500  # only this many of a column's commonest values are grouped
MIN_ROWS_PER_VALUE = 3
MAX_P_VALUE = 0.001  # of the test that a column's values differ in their share of a label

ISO_DAY = r"\d{4}-\d\d-\d\d"
# Three numbers such as 31/01/2020, or a day beside the name of a month and before a year.
LOOKS_LIKE_DATE = r"(?i)\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|(\b[a-z]{3,9}\W+\d\d?|\d\W+[a-z]{3,9})\W.*\d\d"
# A first number from 13 up cannot be a month, and dates with dots put the day first.
STARTS_WITH_DAY = r"^(1[3-9]|[23]\d)\D|^\d\d?\."
DATE_LENGTH_LIMIT = 50  # in characters. A cell of this length or more is not read as a date.


@dataclass(frozen=True)
class Column(Cue):
    """One value in a column. Cells are compared with it in the way that labels are compared."""

    type = "column"
    meaning = "column"
    column: str = ""  # its name in the user's file

    @property
    def cells(self) -> list[str]:
        """Return the values that count as having the cue."""
        return [self.value]

    def column_of(self, examples: pl.DataFrame) -> pl.Series:
        """Return the examples' cells in the cue's column, with "" for a missing cell."""
        columns = other_columns(examples)
        if self.column not in columns:
            fix = suggest(self.column, columns) if columns else "The file has only its texts and its label."
            raise UserError(f"the cue's column '{self.column}' is not in the file. {fix}")
        return examples[columns[self.column]].fill_null("")

    def known(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the rows whose file has the column. Other rows have nulls or only blanks in it."""
        columns = other_columns(examples)
        if self.column not in columns or self.column_of(examples).eq("").all():
            return np.zeros(len(examples), dtype=bool)
        return examples[columns[self.column]].is_not_null().to_numpy()

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        cells = self.column_of(examples)
        wanted = {label_key(cell) for cell in self.cells}
        return cells.is_in([cell for cell in cells.unique() if label_key(cell) in wanted]).to_numpy()

    def terms_to_report(self, examples: pl.DataFrame) -> Sequence[str]:
        """Return the words that best tell the examples with this value from the others."""
        has_cue = self.detect(examples)
        return Lexicon(texts_of(examples, BOTH), has_cue.astype(int), classes=2).distinctive_words(has_cue)

    @property
    def aliases(self) -> list[str]:
        """Return the name by which a ruling accepts every value of this column at once."""
        return [f"column:{self.column}"]

    def description(self) -> tuple[str, str]:
        return f"column {self.column}", f'"{self.value}"'

    def spec(self, has_pairs: bool) -> str:
        return f"{self.type}:{self.column}={self.value}"


class Sources(Column):
    """Any of several values in a column, such as a group of authors. Its value is a JSON list."""

    type = "sources"

    @property
    def cells(self) -> list[str]:
        try:
            return [str(cell) for cell in json.loads(self.value)]
        except (ValueError, TypeError):
            raise UserError(
                f'the values are not a JSON list. Write the cue as sources:{self.column}=["A", "B"].'
            ) from None

    def description(self) -> tuple[str, str]:
        return f"column {self.column}", quoted_terms(self.cells)

    @property
    def stable_name(self) -> str:
        """Return an id from the column alone, since the group of values changes with the rows."""
        return f"column:{self.column}"


@dataclass(frozen=True)
class Since(Sources):
    """The dates in a column from one day on. Its value is that day, as in 2020-01-31."""

    type = "since"
    # Whether the column writes the day before the month. It is kept, since a few rows may not show it.
    is_day_first: bool = field(default=False, compare=False)

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the rows from the day on. A cell that is no date lacks the cue."""
        days = _parse_days(self.column_of(examples), self.is_day_first)
        return (days >= self.value).fill_null(False).to_numpy()

    def description(self) -> tuple[str, str]:
        return f"column {self.column}", f"from {self.value} on"


def find_sources(rows: pl.DataFrame, left_out: Sequence[str]) -> Iterator[Sources]:
    """Yield, for each column that is not left out and each common label, a cue that may predict the label.

    A column of mostly dates gives the dates from one day on. Any other gives a group of its values.
    """
    labels = rows["label"].value_counts().sort("count", "label", descending=True)["label"]
    labels = labels.head(1 if len(labels) == 2 else MAX_LABELS)  # of two labels, each gives the same split
    label_masks = [(rows["label"] == label).to_numpy() for label in labels]
    for name, column in other_columns(rows).items():
        cells = rows[column].fill_null("")
        if name in left_out or cells.n_unique() < MIN_VALUES:
            continue
        days = _parse_days(cells)
        is_dates = days.null_count() < len(days) / 2
        for is_label in label_masks:
            if is_dates:
                day = _change_point(days, is_label)
                if day:
                    yield Since(day, name, _shows_day_first(cells), field=BOTH)
            else:
                values = _leaning_values(cells, is_label)
                if values:
                    yield Sources(json.dumps(values, ensure_ascii=False), name, field=BOTH)


def _shows_day_first(cells: pl.Series) -> bool:
    """Return whether any date among the cells shows that the day comes before the month."""
    return cells.filter(cells.str.contains(LOOKS_LIKE_DATE)).str.contains(STARTS_WITH_DAY).any()


def _parse_days(cells: pl.Series, is_day_first: bool = False) -> pl.Series:
    """Return each cell's day as in 2020-01-31, or null if it is no date.

    All the cells of a column are taken to put the day and the month in the same order.
    """
    import pandas as pd  # slow to import

    may_be_date = cells.str.contains(LOOKS_LIKE_DATE) & (cells.str.len_chars() < DATE_LENGTH_LIMIT)
    distinct = cells.filter(may_be_date).unique().sort()
    is_day_first |= _shows_day_first(distinct)
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(
            distinct.to_list(), errors="coerce", format="mixed", dayfirst=is_day_first, utc=True
        )
    days = {cell: f"{date:%Y-%m-%d}" for cell, date in zip(distinct, dates, strict=True) if pd.notna(date)}
    return cells.replace_strict(days, default=None, return_dtype=pl.String)


def _count_by_value(values: pl.Series, is_label: np.ndarray) -> pl.DataFrame:
    """Return each `value` but null, with its number of `rows`, and of `hits` that have the label."""
    table = pl.DataFrame({"value": values, "hits": is_label}).drop_nulls()
    return table.group_by("value").agg(pl.sum("hits"), rows=pl.len())


def _change_point(days: pl.Series, is_label: np.ndarray) -> str | None:
    """Return the first day after the label's share changes most clearly, or None if there is only one day.

    This is the CUSUM estimate: the day after the running excess of the label's rows is furthest from zero.
    """
    counts = _count_by_value(days, is_label).sort("value")
    if len(counts) < 2:
        return None
    hits = counts["hits"].to_numpy()
    rows = counts["rows"].to_numpy()
    running_excess = np.cumsum(hits - rows * (hits.sum() / rows.sum()))
    last_day_before = int(np.abs(running_excess[:-1]).argmax())
    return counts["value"][last_day_before + 1]


def _leaning_values(cells: pl.Series, is_label: np.ndarray) -> list[str]:
    """Return the values that lean toward the label, or the other values if those cover most of the rows.

    Return none unless a chi-squared test shows that the values differ in their share of the label, and none
    if the group would be a single value.
    """
    counts = _count_by_value(cells, is_label).filter(pl.col("rows") >= MIN_ROWS_PER_VALUE)
    counts = counts.sort("rows", "value", descending=True).head(MAX_VALUES)
    hits = counts["hits"].to_numpy()
    rows = counts["rows"].to_numpy()
    if len(counts) < MIN_VALUES or hits.sum() in (0, rows.sum()):
        return []
    if chi2_contingency([hits, rows - hits]).pvalue > MAX_P_VALUE:
        return []
    is_chosen = hits > is_label.mean() * rows
    if rows[is_chosen].sum() > len(is_label) / 2:
        is_chosen = ~is_chosen
    values = counts["value"].filter(is_chosen).to_list()
    return values if len(values) > 1 else []
