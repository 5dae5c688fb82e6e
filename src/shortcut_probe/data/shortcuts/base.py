"""The two kinds of shortcut: one that is found in the text, and one that is written into it."""

from abc import ABC, abstractmethod
from typing import Any

import polars as pl

from shortcut_probe.data.labels import label_key
from shortcut_probe.errors import UserError, suggest

NO_CUE = -1


class Shortcut(ABC):
    """A natural cue. Biased sets are made by choosing rows."""

    marked = 1  # the value that points at `label`

    def __init__(self, label: str | None = None) -> None:
        self.label = label

    def sides(self, labels: list[str]) -> list[int]:
        """For each class, the cue's value that points at it. With no label, 0 points at the first alone."""
        if self.label is None:
            return [int(index > 0) for index in range(len(labels))]
        matches = [label_key(name) == label_key(self.label) for name in labels]
        if not any(matches):
            raise UserError(
                f"the cue points at the label '{self.label}', which the task lacks. "
                f"{suggest(self.label, labels)}"
            )
        return [self.marked if match else 1 - self.marked for match in matches]

    def fit(self, train: pl.DataFrame) -> dict[str, Any]:
        """Learn what the cue needs from the training pool, and return it for the record."""
        return {}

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
