"""Choosing the few rows of production to label, and estimating a mean from their labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.data.labels import allowed_answers

ROWS = 50
# A small sample can miss a rare outcome altogether, so its variance gets this many rows' worth more.
UNSEEN_ROWS = 2
# The weights of a whole sample add up to production's size, give or take this many of the largest.
SLACK_ROWS = 1.5


@dataclass(frozen=True)
class Labels:
    """The user's labels, with one entry for each distinct text of production."""

    labels: np.ndarray
    stands_for: np.ndarray  # one over the text's chance of being drawn, or 0 if it has no label
    repeats: np.ndarray  # how often the text occurs
    blank_rows: int = 0  # rows of the user's file that have no label

    @classmethod
    def of(cls, rows: pl.DataFrame, blank_rows: int = 0) -> "Labels":
        labels = rows["label"].fill_null("").to_numpy()
        return cls(labels, rows["stands_for"].to_numpy(), rows["repeats"].to_numpy(), blank_rows)

    @property
    def is_labelled(self) -> np.ndarray:
        return self.stands_for > 0

    @property
    def missing_share(self) -> float:
        """Return the share of production that the sample's blank or deleted rows stood for."""
        weights = (self.stands_for * self.repeats)[self.is_labelled]
        shortfall = self.repeats.sum() - weights.sum()
        slack = SLACK_ROWS * self.stands_for.max()
        missing = np.clip(self.blank_rows * weights.mean(), shortfall - slack, shortfall + slack)
        missing = max(float(missing), 0.0)
        return missing / (missing + float(weights.sum()))

    def correct(self, answers: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return 1 for each labelled text whose answer, a place in `names`, is right, and 0 for the rest."""
        allowed = allowed_answers(self.labels, names)
        return (allowed[np.arange(len(answers)), answers] & self.is_labelled).astype(float)

    def mean(self, values: np.ndarray, among: np.ndarray | bool = True) -> tuple[float, float]:
        """Estimate production's mean of `values`, and its variance, from the labelled texts alone.

        `values` has an entry for every text. `among` is a mask of the texts to take the mean over.
        """
        used = self.is_labelled & among
        repeats = self.repeats[used]
        weights = self.stands_for[used] * repeats
        mean = float(np.average(values[used], weights=weights))
        # One label settles every copy of its text, so copies add less error than unseen texts do.
        influence = weights * (weights - repeats + 1) / weights.sum() ** 2
        variance = influence @ (values[used] - mean) ** 2 + UNSEEN_ROWS * influence.sum() ** 2
        return mean, float(variance)


def worth_labelling(
    chance_correct: np.ndarray, repeats: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw about 50 texts, and return their places with how many texts each stands for.

    The sample favours frequent texts, and those whose outcome is least sure. Any text may be drawn, with a
    known chance, so that a wrong guess at the outcomes biases nothing.
    """
    spread = np.sqrt(chance_correct * (1 - chance_correct))
    worth = repeats * (spread + spread.mean() + 1e-9)
    # A very frequent text is sure to be drawn. The other texts share the places that it leaves.
    is_sure = np.zeros(len(worth), dtype=bool)
    for _ in range(ROWS):
        worth_of_a_place = worth[~is_sure].sum() / max(ROWS - is_sure.sum(), 1)
        is_sure = worth >= worth_of_a_place
    stands_for = np.round(worth_of_a_place / worth).clip(1).astype(int)

    rng = np.random.default_rng(seed)
    order = np.argsort(chance_correct, kind="stable")
    steps = np.floor(np.cumsum(np.r_[rng.random(), 1 / stands_for[order]]))
    chosen = rng.permutation(order[np.diff(steps) > 0])
    return chosen, stands_for[chosen]
