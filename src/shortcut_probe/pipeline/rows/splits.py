"""Sorting a source's rows by their use, without repeated texts and in a seed's order.

Every split of a source is for evaluation, except "train" and the two that a user's source may have: "probe",
whose rows are only probed, and "pool", whose rows are given to the methods that fit something.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.data.source_rows import TEXT_KEY, without_texts_like


@dataclass(frozen=True)
class ShuffledSplits:
    """A source's rows by their use. `probe` and `pool` are None unless the source has such a split."""

    train: pl.DataFrame
    evaluation: pl.DataFrame
    probe: pl.DataFrame | None
    pool: pl.DataFrame | None

    @classmethod
    def from_source(cls, source: pl.DataFrame, labels: Sequence[str], seed: int) -> "ShuffledSplits":
        """Shuffle a source's rows, and turn their labels into numbers.

        No text occurs twice, even in another letter case or spacing, except that a probe row may also be an
        evaluation row. Each evaluation split is shuffled within itself, so that the source's first is used up
        before the next.
        """
        source = source.with_columns(label=class_numbers(labels))
        has_own_use = pl.col("split").is_in(["probe", "pool"])
        is_train = pl.col("split") == "train"
        evaluation = source.filter(~has_own_use, ~is_train)
        probe = source.filter(split="probe")
        pool = without_texts_like(source.filter(split="pool"), pl.concat([evaluation, probe]))
        train = without_texts_like(source.filter(is_train), source.filter(has_own_use))

        # The evaluation rows come first, so a text in both splits stays an evaluation row.
        rows = _shuffled_distinct(pl.concat([evaluation, train]), seed)
        split_order = {name: index for index, name in enumerate(source["split"].unique(maintain_order=True))}
        rows = rows.sort(pl.col("split").replace_strict(split_order), maintain_order=True)
        return cls(
            train=rows.filter(is_train),
            evaluation=rows.filter(~is_train),
            probe=_shuffled_distinct(probe, seed) if "probe" in split_order else None,
            pool=_shuffled_distinct(pool, seed) if "pool" in split_order else None,
        )

    @property
    def row_count(self) -> int:
        """The number of rows in all splits."""
        splits = (self.train, self.evaluation, self.probe, self.pool)
        return sum(len(rows) for rows in splits if rows is not None)

    def map(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> "ShuffledSplits":
        """Return the splits after applying a function to each of them."""
        return ShuffledSplits(
            train=change(self.train),
            evaluation=change(self.evaluation),
            probe=None if self.probe is None else change(self.probe),
            pool=None if self.pool is None else change(self.pool),
        )


def class_names(labels: Sequence[str]) -> pl.Expr:
    """Return each row's class. A label that `labels` lacks joins the first, as "neutral" does in NLI."""
    return pl.col("label").replace_strict(labels, labels, default=labels[0])


def class_numbers(labels: Sequence[str]) -> pl.Expr:
    """Return the position in `labels` of each row's class."""
    return class_names(labels).replace_strict(labels, range(len(labels)), return_dtype=pl.Int64)


def _shuffled_distinct(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Keep the first row with each text, whatever its letter case and spacing, and shuffle these."""
    distinct = rows.filter(TEXT_KEY.is_first_distinct())
    return distinct[np.random.default_rng(seed).permutation(len(distinct))]
