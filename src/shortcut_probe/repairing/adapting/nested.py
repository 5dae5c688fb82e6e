"""Choosing a step by cross-validation on the user's labels, and scoring that choice by nesting it.

The score of the step that did best would flatter it. So each fold is scored by the step that the other folds
choose on their own. With three folds, that takes two kinds of fit for each step: one on each single fold, and
one on each two. The two kinds also show what it brings to double the labels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

FOLDS = 3

# Takes a step's name and the folds that it trains on. Returns 1 for each labelled row that its model gets
# right, and 0 for the others. Only the rows of the other folds are read.
Correct = Callable[[str, tuple[int, ...]], np.ndarray]


@dataclass(frozen=True)
class NestedValidation:
    """The cross-validation of some steps. Each array has an entry for each labelled row."""

    steps: Sequence[str]  # the preferred one first
    correct: Correct
    folds: np.ndarray  # from 0 to FOLDS - 1
    weights: np.ndarray  # how much of production the row stands for

    def out_of_fold(self, step: str) -> np.ndarray:
        """Return whether each row is right, by the step's fit on the other two folds."""
        by_fold = [self.correct(step, _folds_without(fold)) for fold in range(FOLDS)]
        return np.choose(self.folds, by_fold)

    def with_half_the_labels(self, step: str) -> np.ndarray:
        """Return the share of the step's two fits on one other fold that get each row right."""
        total = np.zeros(len(self.folds))
        for trained, scored in permutations(range(FOLDS), 2):
            total += self.correct(step, (trained,)) * (self.folds == scored)
        return total / (FOLDS - 1)

    def choice(self) -> str:
        """Return the step to train on all the labels."""
        return choose({step: self.out_of_fold(step) for step in self.steps}, self.weights)

    def of_choice(self) -> np.ndarray:
        """Return whether each row is right, by a step that was chosen and trained without its fold."""
        by_fold = []
        for fold in range(FOLDS):
            first, second = _folds_without(fold)
            inner = {
                step: np.where(
                    self.folds == first, self.correct(step, (second,)), self.correct(step, (first,))
                )
                for step in self.steps
            }
            step = choose(inner, self.weights * (self.folds != fold))
            by_fold.append(self.correct(step, (first, second)))
        return np.choose(self.folds, by_fold)


def choose(correct_by_step: dict[str, np.ndarray], weights: np.ndarray) -> str:
    """Return the first step that is within one standard error of the most accurate one.

    On so few rows, the most accurate step is often so by chance. The error is that of the paired difference.
    """
    shares = weights / weights.sum()
    best = max(correct_by_step.values(), key=lambda correct: float(shares @ correct))

    def is_close(step: str) -> bool:
        shortfall = best - correct_by_step[step]
        mean = shares @ shortfall
        return bool(mean <= np.sqrt(shares**2 @ (shortfall - mean) ** 2) + 1e-9)

    return next(filter(is_close, correct_by_step))


def _folds_without(fold: int) -> tuple[int, ...]:
    return tuple(other for other in range(FOLDS) if other != fold)
