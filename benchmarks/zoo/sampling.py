"""Making a shortcut by the choice of real rows alone. No text is changed."""

from dataclasses import dataclass

import polars as pl

from benchmarks.zoo.tasks import shuffled

TRAIN_SHARE, DATA_SHARE, FAIR_ROWS = 0.6, 0.25, 800


def mentions(words: str) -> pl.Expr:
    return pl.col("text").str.contains(rf"(?i)\b({words})\b")


def is_long() -> pl.Expr:
    return pl.col("text").str.len_chars() > pl.col("text").str.len_chars().median()


@dataclass(frozen=True, eq=False)
class Confound:
    cue: pl.Expr
    label: str
    strength: float  # the share of rows in which the cue and the label agree

    def splits(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """Training rows, held-out rows with the same bias, and fair rows."""
        rows = shuffled(rows.with_columns(cue=self.cue, side=pl.col("label") == self.label))
        first, second = int(TRAIN_SHARE * len(rows)), int((TRAIN_SHARE + DATA_SHARE) * len(rows))
        fair = drawn(rows[second:], 0.5).head(FAIR_ROWS)
        return drawn(rows[:first], self.strength), drawn(rows[first:second], self.strength), fair


def drawn(rows: pl.DataFrame, strength: float) -> pl.DataFrame:
    """As many rows as the scarcest group allows, half of them on each side."""
    share = pl.when(pl.col("cue") == pl.col("side")).then(strength).otherwise(1 - strength)
    size = (pl.len().over("cue", "side") / share).min()
    return shuffled(rows.filter(pl.int_range(pl.len()).over("cue", "side") < share * size))
