"""A judge's or a scorer's responses to pairs of answers, scored as a classifier's are.

The rows are those of `cues/kinds/answers.py`: a prompt, the answers a and b, and whether b is shown first. A
row's *margin* is over 0 if the model prefers b, under 0 if it prefers a, 0 for a tie, and NaN if its reply
could not be read. A tie counts as half right. Related rows, such as the two orders of a pair, are resampled
together.
"""

from copy import copy
from typing import Any, Self

import numpy as np
import polars as pl

from shortcut_probe.data.reading.preferences import B
from shortcut_probe.effects.responses import Responses
from shortcut_probe.models.backends.raters import NO_ANSWER
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.options import JUDGE


class PreferenceResponses(Responses):
    """A judge's or a scorer's responses. For a judge, `rows` has each pair in both orders."""

    def __init__(self, model: CachedPredictor, role: str, pairs: pl.DataFrame, seed: int) -> None:
        super().__init__(model, pairs, seed)
        self.is_judge = role == JUDGE
        self._numbers: dict[Any, float] = {}
        self._corrected: dict[int, float] | None = None
        orders = (False, True) if self.is_judge else (False,)
        self.rows = pl.concat(pairs.with_columns(swapped=swapped) for swapped in orders)

    @property
    def pairs(self) -> pl.DataFrame:
        """Each pair of `rows` once, with the answer a first."""
        return self.rows.filter(swapped=False)

    def inputs(self, rows: pl.DataFrame) -> list[Any]:
        """Return what the model is asked about. A scorer gets all the answers a, and then all the b."""
        if not self.is_judge:
            return [*rows.select("prompt", "text").rows(), *rows.select("prompt", "text_pair").rows()]
        shown = rows.select("prompt", "text", "text_pair", "swapped").iter_rows()
        return [(prompt, b, a) if swapped else (prompt, a, b) for prompt, a, b, swapped in shown]

    def margins(self, rows: pl.DataFrame) -> np.ndarray:
        """Return a judge's probability of b less a half, or a scorer's score for b less that for a."""
        if self._corrected is not None:
            return np.array([self._corrected[row] for row in rows["row"]])
        inputs = self.inputs(rows)
        new = [texts for texts in inputs if texts not in self._numbers]
        if new:
            answers = self.model.predict(new, "Measuring").logits[:, 0]
            self._numbers.update(zip(new, np.where(answers == NO_ANSWER, np.nan, answers), strict=True))
        numbers = np.array([self._numbers[texts] for texts in inputs], dtype=float)
        if self.is_judge:
            return np.where(rows["swapped"], 0.5 - numbers, numbers - 0.5)
        a, b = numbers.reshape(2, -1)
        return np.asarray(b - a)

    def predicted(self, rows: pl.DataFrame) -> np.ndarray:
        """Return 1 where the model prefers b, -1 where it prefers a, and 0 for a tie."""
        return np.asarray(np.sign(self.margins(rows)))

    def correct(self, rows: pl.DataFrame) -> np.ndarray:
        """Return 1 for each row that the model gets right, 0.5 for a tie, and otherwise 0."""
        return np.asarray((1 + self.predicted(rows) * true_signs(rows)) / 2)

    def answered(self, *forms: pl.DataFrame) -> list[pl.DataFrame]:
        """Return these forms of the same rows, without the pairs that lack a reply in any form or order."""
        rows = pl.concat(forms)
        unread = rows["row"].filter(np.isnan(self.margins(rows)))
        return [form.filter(~pl.col("row").is_in(unread.implode())) for form in forms]

    def with_margins(self, pairs: pl.DataFrame, margins: np.ndarray) -> Self:
        """Return the responses of a corrected model, which has these margins on the pairs in either order."""
        corrected = copy(self)
        corrected._corrected = dict(zip(pairs["row"], margins, strict=True))
        return corrected


def true_signs(rows: pl.DataFrame) -> np.ndarray:
    """Return 1 for each row in which b is the better answer, and -1 for the others."""
    return np.where(rows["label"] == B, 1, -1)
