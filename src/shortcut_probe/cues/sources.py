"""Cues from a column with many values, such as an author or a date."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.stats import chi2_contingency

from shortcut_probe.cues.cue import BOTH
from shortcut_probe.cues.pools import listed
from shortcut_probe.cues.rules import Column
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.errors import UserError

MIN_ROWS, MAX_VALUES, MAX_LABELS, SIGNIFICANT = 3, 500, 3, 0.001
DAY = r"\d{4}-\d\d-\d\d"
DATE = r"(?i)\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|(\b[a-z]{3,9}\W+\d\d?|\d\W+[a-z]{3,9})\W.*\d\d"


class Sources(Column):
    """Its value is a JSON list of cells."""

    type = "sources"

    @property
    def cells(self) -> list[str]:
        with suppress(ValueError, TypeError):
            return [*map(str, json.loads(self.value))]
        raise UserError(f'write the cue as sources:{self.column}=["A", "B"].')

    def description(self) -> tuple[str, str]:
        return f"column {self.column}", listed(self.cells)

    @property
    def stable_name(self) -> str:
        return f"column:{self.column}"


@dataclass(frozen=True)
class Since(Sources):
    """Its value is the first day."""

    type = "since"
    is_day_first: bool = field(default=False, compare=False)  # a few rows may not show it

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return (_days(self.column_of(examples), self.is_day_first) >= self.value).fill_null(False).to_numpy()

    def description(self) -> tuple[str, str]:
        return f"column {self.column}", f"from {self.value} on"


def find_sources(rows: pl.DataFrame, left_out: Sequence[str]) -> Iterator[Sources]:
    """The dates from one day on, and the values that lean toward one label."""
    labels = rows["label"].value_counts().sort("count", "label", descending=True)["label"].head(MAX_LABELS)
    sides = [(rows["label"] == label).to_numpy() for label in labels[: 1 if len(labels) == 2 else None]]
    for name, column in other_columns(rows).items():
        if name in left_out or (cells := rows[column].fill_null("")).n_unique() < 3:
            continue
        is_date = 2 * (days := _days(cells)).null_count() < len(days)
        for side in sides:
            if is_date and (day := _first_day(days, side)):
                yield Since(day, name, _shows_day_first(cells), field=BOTH)
            elif not is_date and (values := _leaning(cells, side)):
                yield Sources(values, name, field=BOTH)


def _shows_day_first(cells: pl.Series) -> bool:
    return cells.filter(cells.str.contains(DATE)).str.contains(r"^(1[3-9]|[23]\d)\D|^\d\d?\.").any()


def _days(cells: pl.Series, is_day_first: bool = False) -> pl.Series:
    """As 2020-01-31. The cells of one column are taken to be written in one way."""
    import pandas as pd  # slow to import

    written = cells.filter(cells.str.contains(DATE) & (cells.str.len_chars() < 50)).unique().sort()
    is_day_first |= _shows_day_first(written)
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(
            written.to_list(), errors="coerce", format="mixed", dayfirst=is_day_first, utc=True
        )
    days = {cell: f"{date:%Y-%m-%d}" for cell, date in zip(written, dates, strict=True) if pd.notna(date)}
    return cells.replace_strict(days, default=None, return_dtype=pl.String)


def _first_day(days: pl.Series, side: np.ndarray) -> str:
    """Where the running excess of the label's rows peaks."""
    table = pl.DataFrame({"day": days, "side": side}).drop_nulls()
    excess = table.group_by("day").agg(pl.col("side").sum(), pl.len()).sort("day")
    running = np.abs(np.cumsum(excess["side"].to_numpy() - excess["len"].to_numpy() * table["side"].mean()))
    return str(excess["day"][int(running[:-1].argmax()) + 1]) if len(excess) > 1 else ""


def _leaning(cells: pl.Series, side: np.ndarray) -> str:
    counts = pl.DataFrame({"cell": cells, "side": side}).group_by("cell").agg(pl.sum("side"), pl.len())
    counts = counts.filter(pl.col("len") >= MIN_ROWS).sort("len", "cell", descending=True).head(MAX_VALUES)
    hits, sizes = counts["side"].to_numpy(), counts["len"].to_numpy()
    if (
        len(hits) < 3
        or hits.sum() in (0, sizes.sum())
        or chi2_contingency([hits, sizes - hits])[1] > SIGNIFICANT
    ):
        return ""
    leans = hits > side.mean() * sizes
    fewer = counts["cell"].filter(leans if sizes[leans].sum() <= len(side) / 2 else ~leans)
    return json.dumps(fewer.to_list(), ensure_ascii=False) if len(fewer) > 1 else ""
