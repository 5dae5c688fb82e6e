"""Choosing a few of production's texts for the user to label, and estimating a mean from those labels.

Texts are drawn with unequal but known chances. One over that chance is how many texts a drawn one *stands
for*, and weighting by it makes up for the unequal chances.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.data.labels import allowed_answers

Z_95 = 1.96  # the standard errors in half of a 95% interval
# A small sample can miss a rare outcome altogether, so its variance gets this many rows' worth more.
UNSEEN_ROWS = 2
# The weights of a whole sample add up to production's size, give or take this many of the largest.
SLACK_ROWS = 1.5


@dataclass(frozen=True)
class ProductionLabels:
    """The user's labels, which may be none at all. Each array has an entry for each distinct text."""

    labels: np.ndarray  # "" for a text with no label
    stands_for: np.ndarray  # one over the text's chance of being drawn, or 0 if it has no label
    repeats: np.ndarray  # how often the text occurs
    blank_rows: int = 0  # rows of the user's file that have no label

    @classmethod
    def from_rows(cls, rows: pl.DataFrame, blank_rows: int = 0) -> "ProductionLabels":
        """Read the columns `label`, `stands_for` and `repeats` of production's rows."""
        labels = rows["label"].fill_null("").to_numpy()
        return cls(labels, rows["stands_for"].to_numpy(), rows["repeats"].to_numpy(), blank_rows)

    @property
    def is_labelled(self) -> np.ndarray:
        """Return a mask of the texts that were drawn at random and then labelled."""
        return self.stands_for > 0

    @property
    def missing_share(self) -> float:
        """Return the share of production that the sample's blank or deleted rows stood for.

        A blank row is taken to weigh as much as an average one. Deleted rows leave no trace, except that the
        remaining weights fall short of production's size, so the estimate is kept near that shortfall.
        """
        weights = (self.stands_for * self.repeats)[self.is_labelled]
        shortfall = self.repeats.sum() - weights.sum()
        slack = SLACK_ROWS * self.stands_for.max()
        missing = np.clip(self.blank_rows * weights.mean(), shortfall - slack, shortfall + slack)
        missing = max(float(missing), 0.0)
        return missing / (missing + float(weights.sum()))

    def correct(self, answers: np.ndarray, model_labels: Sequence[str]) -> np.ndarray:
        """Return 1 for each labelled text whose answer is right, and 0 for every other text.

        An answer is an index into `model_labels`.
        """
        allowed = allowed_answers(self.labels, model_labels)
        return (allowed[np.arange(len(answers)), answers] & self.is_labelled).astype(float)

    def mean(self, values: np.ndarray, among: np.ndarray | bool = True) -> tuple[float, float]:
        """Estimate production's mean of `values`, and its variance, from the labelled texts alone.

        This is Hájek's weighted mean. `values` has an entry for every text, and `among` is a mask of the
        texts to take the mean over.
        """
        used = self.is_labelled & among
        repeats = self.repeats[used]
        weights = self.stands_for[used] * repeats
        mean = float(np.average(values[used], weights=weights))
        # One label settles every copy of its text, so copies add less error than unseen texts do.
        influence = weights * (weights - repeats + 1) / weights.sum() ** 2
        variance = influence @ (values[used] - mean) ** 2 + UNSEEN_ROWS * influence.sum() ** 2
        return mean, float(variance)


def sample_to_label(
    chance_correct: np.ndarray, repeats: np.ndarray, size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw about `size` texts, and return their indices with how many texts each stands for.

    The sample favours frequent texts, and those on which it is least sure that the model is right or wrong.
    Any text may be drawn, with a known chance, so that a wrong `chance_correct` biases nothing.
    """
    deviation = np.sqrt(chance_correct * (1 - chance_correct))
    priority = repeats * (deviation + deviation.mean() + 1e-9)
    # A text of very high priority is sure to be drawn. The other texts share the draws that are left.
    is_certain = np.zeros(len(priority), dtype=bool)
    for _ in range(min(size, len(priority))):
        priority_per_draw = priority[~is_certain].sum() / max(size - is_certain.sum(), 1)
        is_certain = priority >= priority_per_draw
    stands_for = np.round(priority_per_draw / priority).clip(1).astype(int)

    # Systematic sampling: with the texts in order of `chance_correct`, and from a random start, a text is
    # drawn wherever the running sum of their chances of being drawn passes a whole number.
    rng = np.random.default_rng(seed)
    order = np.argsort(chance_correct, kind="stable")
    draws_so_far = np.floor(np.cumsum(np.r_[rng.random(), 1 / stands_for[order]]))
    drawn = rng.permutation(order[np.diff(draws_so_far) > 0])
    return drawn, stands_for[drawn]
