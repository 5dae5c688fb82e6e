"""The two kinds of shortcut: one that is found in the text, and one that is written into it."""

from abc import ABC, abstractmethod
from typing import Any

import polars as pl

NO_CUE = -1


class Shortcut(ABC):
    """A natural cue. Biased sets are made by choosing rows."""

    def fit(self, train: pl.DataFrame) -> dict[str, Any]:
        """Learn what the cue needs from the training pool, and return it for the record."""
        return {}

    def sides(self, labels: list[str]) -> list[int]:
        """For each class, the cue's value that points at it.

        Of several classes, 0 points at the first alone.
        """
        return [int(index > 0) for index in range(len(labels))]

    @abstractmethod
    def read(self, rows: pl.DataFrame) -> pl.Series:
        """The cue's value in each row, or NO_CUE."""


class InjectedShortcut(Shortcut):
    """An artificial cue. Biased sets are made by editing rows."""

    erased_by = "maps both forms of the cue to the same tokens"  # completes "The tokenizer ..."
    remedy = "Use another model or another shortcut."

    @abstractmethod
    def edit(self, text: str, text_pair: str | None, cue: int) -> tuple[str, str | None]:
        """The texts with the cue written in."""

    def inject(self, rows: pl.DataFrame, cues: pl.Expr) -> pl.DataFrame:
        """Write each row's cue into it. A row with NO_CUE stays as it is."""
        edited = [
            (text, pair) if cue == NO_CUE else self.edit(text, pair, cue)
            for text, pair, cue in rows.select("text", "text_pair", cues.alias("wanted")).iter_rows()
        ]
        texts = pl.DataFrame(edited, schema={"text": pl.String, "text_pair": pl.String}, orient="row")
        return rows.with_columns(texts)
