"""A cue that the user's own function writes into a row, and takes out of it."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, Cue, EditableCue
from shortcut_probe.cues.rules import as_dicts
from shortcut_probe.errors import UserError, shortened
from shortcut_probe.own_code import blaming, own_object

MAX_MISSED = 0.02  # of the rows: it moves a gap by a point or less
USAGE = (
    "It is given a row as a dict, and whether the row should have the cue. It returns the new text, or for a "
    "pair both texts."
)


@dataclass(frozen=True)
class OwnEdit(EditableCue):
    """Its value is module:function."""

    type = "edit"
    detector: Cue = field(kw_only=True)

    @classmethod
    def around(cls, detector: Cue, function: str) -> Self:
        return cls(function, detector=detector, field=BOTH)

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.detector.detect(examples)

    def applies(self, examples: pl.DataFrame) -> np.ndarray:
        return self.detector.applies(examples)

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._written(examples, True)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._written(examples, False)

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        return examples, "no edit"

    def checked_forms(self, examples: pl.DataFrame) -> list[pl.DataFrame]:
        """The examples without the cue, and with it."""
        forms = [self.remove(examples), self.insert(examples)]
        for present, rows in enumerate(forms):
            if (missed := self.detect(rows) != present).mean() > MAX_MISSED:
                raise UserError(
                    f"after {self.value}(row, {bool(present)}), {missed.sum():,} of {len(rows):,} rows "
                    f"{'lack' if present else 'still have'} the cue, such as "
                    f"{shortened(self.texts(rows.filter(missed))[0])!r}. Make the edit and the cue agree."
                )
        if not self.insert(examples.head(100)).equals(forms[1].head(100)):
            raise UserError(
                f"{self.value} gives another text each time. Seed its choices with the row's text."
            )
        return forms

    def _written(self, examples: pl.DataFrame, present: bool) -> pl.DataFrame:
        edit, texts = own_object(self.value), []
        for row in as_dicts(examples):
            count = 1 if row["text_pair"] is None else 2
            with blaming(f"the edit {self.value} failed", USAGE):
                result = edit(row, present)
            parts = [*result] if isinstance(result, list | tuple) else [result]
            if len(parts) != count or not all(isinstance(part, str) for part in parts):
                raise UserError(f"the edit {self.value} returned {shortened(repr(result))}. {USAGE}")
            texts.append((*parts, None)[:2])
        schema = {"text": pl.String, "text_pair": pl.String}
        return examples.with_columns(pl.DataFrame(texts, schema, orient="row").get_columns())
