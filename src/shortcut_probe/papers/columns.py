"""Filters and summaries that both papers apply to the columns of their tidy tables.

A study may hold more runs than a table or figure can show. The filters choose among them, separately for each
group of rows that have the same values in the columns `within`.
"""

from collections.abc import Sequence
from typing import TypeVar

import polars as pl

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.analysis import MIN_SHARE_ABOVE_CHANCE
from shortcut_probe.pipeline.registry import SHORTCUTS

Percent = TypeVar("Percent", float, pl.Expr)

# The column `source` as readers see it. A user's own source keeps its name.
SOURCE_TITLE = pl.col("source").replace({name: entry.title for name, entry in SOURCES.items()})
# The same for the column `shortcut`.
CUE_TITLE = pl.col("shortcut").replace({name: entry.title for name, entry in SHORTCUTS.items()})


def is_first(column: str, within: Sequence[str]) -> pl.Expr:
    """Return whether a row has the value of `column` that comes first in its group."""
    return pl.col(column) == pl.col(column).first().over(within)


def is_largest(column: str, within: Sequence[str]) -> pl.Expr:
    """Return whether a row has the largest value of `column` in its group."""
    return pl.col(column) == pl.col(column).max().over(within)


def varies(column: str, within: Sequence[str]) -> pl.Expr:
    """Return whether a row's group has several values of `column`."""
    return pl.col(column).n_unique().over(within) > 1


def chance_accuracy(labels: pl.Series) -> float:
    """Return the accuracy, in percent, of always answering the commonest label."""
    return 100 * int(labels.unique_counts().to_numpy().max()) / len(labels)


def needed_accuracy(chance: Percent) -> Percent:
    """Return the accuracy, in percent, from which a model counts as able to do its task."""
    return chance + MIN_SHARE_ABOVE_CHANCE * (100 - chance)
