"""The few rows of production that are worth labelling, and what their labels add."""

from dataclasses import dataclass

import numpy as np

ROWS = 50
CONFLICT = 2.0  # a z score


@dataclass(frozen=True)
class Labels:
    """Of production's rows."""

    labels: np.ndarray
    weights: np.ndarray  # how many rows each stands for: 0 for one with no label

    @property
    def is_unlabelled(self) -> np.ndarray:
        return self.weights == 0


def worth_labelling(chance_correct: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A random sample that favours the rows whose outcome is least sure, and what each stands for.

    Any row may be drawn, with a known chance, so that a wrong guess at the outcomes biases nothing.
    """
    spread = np.sqrt(chance_correct * (1 - chance_correct))
    worth = spread + spread.mean() + 1e-9
    stands_for = np.round(worth.sum() / (ROWS * worth)).clip(1).astype(int)
    rng, order = np.random.default_rng(seed), np.argsort(chance_correct, kind="stable")
    steps = np.floor(np.cumsum(np.r_[rng.random(), 1 / stands_for[order]]))
    chosen = rng.permutation(order[np.diff(steps) > 0])
    return chosen, stands_for[chosen]


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """With its variance. One row's worth is added to that, since a few rows can all agree by chance."""
    mean, shares = float(np.average(values, weights=weights)), weights / weights.sum()
    return mean, float(shares**2 @ (values - mean) ** 2 + (shares @ shares) ** 2)


def merged(assumed: tuple[float, float], observed: tuple[float, float]) -> tuple[float, float]:
    """Of two estimates with their variances. If they conflict, the labels win over the assumptions."""
    (guess, one), (seen, other) = assumed, observed
    if abs(guess - seen) > CONFLICT * np.sqrt(one + other):
        return observed
    return (guess * other + seen * one) / (one + other), one * other / (one + other)
