"""The rows of an evaluation set of the separability study."""

from collections.abc import Sequence

import numpy as np
import polars as pl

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
