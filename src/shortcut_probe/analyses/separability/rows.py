"""The rows of the evaluation sets, and training rows in which word overlap says nothing about the label."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from shortcut_probe.cues.scales import overlaps

BINS = 100
# Closing punctuation, and any quotes or brackets after it.
ENDING = r"""\s*[.!?]+["'”’)\]]*$"""  # noqa: RUF001


def with_suffix(text: pl.Expr, suffix: str) -> pl.Expr:
    """The Stress Test's rule: "He ran." becomes "He ran and true is true."."""
    if not suffix:
        return text
    return text.str.replace(ENDING, "") + suffix + text.str.extract(ENDING, 0).fill_null("").str.strip_chars()


def evaluation_rows(
    source: pl.DataFrame, name: str, suffixes: Sequence[str], size: int | None
) -> pl.DataFrame:
    """A sample is the same for every seed, and for every set that is built from the same rows."""
    if size is not None:
        source = source[np.sort(np.random.default_rng(0).permutation(len(source))[:size])]
    extra = {
        column: pl.col(column) if column in source else pl.lit(None, pl.String)
        for column in ("heuristic", "subcase")
    }
    return source.select(
        set=pl.lit(name),
        id="id",
        text=with_suffix(pl.col("text"), suffixes[0]),
        text_pair=with_suffix(pl.col("text_pair"), suffixes[1]),
        label="label",
        premise=pl.col("text").rank("dense").cast(pl.Int64),  # folds keep these together
        **extra,
    )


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
