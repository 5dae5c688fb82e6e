"""Training rows in which word overlap says nothing about the label."""

import polars as pl

from shortcut_probe.data.shortcuts.lexical_overlap import overlaps

BINS = 100


def with_overlap_bins(rows: pl.DataFrame) -> pl.DataFrame:
    """Bin 88 is [88%, 89%). The last one includes 100%."""
    shares = overlaps(rows)
    # 0.29 * 100 is just under 29 in floating point.
    return rows.with_columns(bin=pl.Series([min(int(share * BINS + 1e-9), BINS - 1) for share in shares]))


def balanced(rows: pl.DataFrame) -> pl.DataFrame:
    """In each bin, the first rows of every label, as many as the rarest label has."""
    label, classes = pl.col("label"), rows["label"].n_unique()
    sized = rows.with_columns(count=pl.len().over("bin", "label"))
    is_complete = label.n_unique().over("bin") == classes
    is_early = pl.int_range(pl.len()).over("bin", "label") < pl.col("count").min().over("bin")
    return sized.filter(is_complete & is_early).drop("count")
