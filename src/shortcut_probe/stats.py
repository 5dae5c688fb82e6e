"""The statistics that the whole package shares: percentages with 95% intervals, and weights for rows.

There is one kind of interval for each kind of figure:

- `share` gives Wilson's interval, for an accuracy or any other percentage of rows.
- `Draws` gives a bootstrap interval, for figures that have no simple formula, such as F1, a paired
  difference, or the minimum over several groups.
- `weighted_sum` combines the intervals of independent estimates.
- `SeedMean` gives Student's interval, for a mean over training seeds.

A *cue* is a feature of a text that a model might use as a shortcut, such as a word or a topic.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from typing import Self, TypeVar

import numpy as np
from scipy.special import ndtri
from scipy.stats import sem, t

from shortcut_probe.report.typesetting import MISSING

MIN_GROUP = 30  # the rows that a group needs for its accuracy to count
Z_95 = float(ndtri(0.975))  # about 1.96
MAX_WEIGHT = 20  # the cap on a row's weight, so that a few rare rows cannot decide everything
RAKING_ROUNDS = 10


@dataclass(frozen=True)
class Estimate:
    """A figure in percent or in points, with its 95% interval and the number of rows behind it."""

    value: float
    low: float
    high: float
    rows: int

    @property
    def largest_size(self) -> float:
        """The farthest from 0 that the interval reaches, in either direction."""
        return max(self.high, -self.low)


def share(
    hits: np.ndarray, weights: np.ndarray | None = None, clusters: np.ndarray | None = None
) -> Estimate:
    """Return the percentage of `hits` [rows] that are true, such as an accuracy, with Wilson's interval.

    Rows may have `weights`, and rows with one number in `clusters` may be related. Such rows hold less
    information than their count suggests, so the interval is then that of an effective number of rows.
    """
    rate = float(np.average(hits, weights=weights))
    rows = _effective_rows(hits, weights, clusters)
    denominator = 2 * (rows + Z_95**2)
    centre = (2 * rows * rate + Z_95**2) / denominator
    half_width = Z_95 / denominator * sqrt(4 * rows * rate * (1 - rate) + Z_95**2)
    low = 0.0 if rate == 0 else centre - half_width
    high = 1.0 if rate == 1 else centre + half_width
    return Estimate(100 * rate, 100 * low, 100 * high, len(hits))


def _effective_rows(hits: np.ndarray, weights: np.ndarray | None, clusters: np.ndarray | None) -> float:
    """Return how many independent, unweighted rows would give a mean as precise as that of these rows.

    This is Kish's effective sample size. It is computed once as if all rows were independent, and once as if
    the rows of a cluster were copies. The correlation of the hits within clusters sets the mix of the two.
    """
    if weights is None and clusters is None:
        return len(hits)
    weights = np.ones(len(hits)) if weights is None else weights
    cluster = np.arange(len(hits)) if clusters is None else value_numbers(clusters)
    residuals = hits - hits.mean()
    related_pairs = np.sum(np.bincount(cluster) ** 2) - len(hits)
    correlation = 1.0  # the safe guess where the hits cannot show it
    if related_pairs and residuals.any():
        products = np.sum(np.bincount(cluster, residuals) ** 2) - np.sum(residuals**2)
        correlation = np.clip(products / related_pairs / residuals.var(), 0, 1)
    if_independent = np.sum(weights**2)
    if_copies = np.sum(np.bincount(cluster, weights) ** 2)
    return float(weights.sum() ** 2 / (if_independent + correlation * (if_copies - if_independent)))


def weighted_sum(parts: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Return a weighted sum of independent estimates. The weights [1, -1] give a difference.

    The interval follows Newcombe's method: on each side, the parts' margins are added in quadrature.
    """
    value = sum(weight * part.value for part, weight in zip(parts, weights, strict=True))
    margins = []
    for part, weight in zip(parts, weights, strict=True):
        # A negative weight swaps the lower margin with the upper one.
        margins.append(sorted([weight * (part.low - part.value), weight * (part.high - part.value)]))
    below, above = np.linalg.norm(margins, axis=0).tolist()
    return Estimate(value, value - below, value + above, sum(part.rows for part in parts))


def mean_of(parts: Sequence[Estimate]) -> Estimate:
    """Return the mean of independent estimates. Each counts equally, however many rows it has."""
    return weighted_sum(parts, [1 / len(parts)] * len(parts))


@dataclass(frozen=True)
class Draws:
    """A figure in percent or in points, computed on the rows as they are and on each bootstrap resample."""

    values: np.ndarray  # [1 + resamples]; the first is for the rows as they are
    rows: int
    deciding_rows: int | None = None  # the rows that limit its precision, if they are fewer than `rows`
    is_signed: bool = False  # whether it runs from -100, as a difference does, and not from 0

    @property
    def value(self) -> float:
        """The figure on the rows as they are."""
        return float(self.values[0])

    def __sub__(self, other: "Draws") -> "Draws":
        """Return the paired difference. Both figures must come from the same resamples."""
        deciding = min(part.deciding_rows or part.rows for part in (self, other))
        return Draws(self.values - other.values, min(self.rows, other.rows), deciding, is_signed=True)

    def estimate(self, tests: int = 1) -> Estimate:
        """Return the figure with a percentile interval, widened so that `tests` of them all hold at once."""
        value = self.value
        low, high = np.percentile(self.values[1:], [2.5, 97.5]).tolist()
        # A bootstrap is too sure where all rows agree, so Wilson's margin for that case is added to its own.
        z_squared = 3.84
        margin = 100 * z_squared / ((self.deciding_rows or self.rows) + z_squared)
        bonferroni = float(ndtri(0.025 / tests) / ndtri(0.025))
        low = value - bonferroni * hypot(value - low, margin)
        high = value + bonferroni * hypot(high - value, margin)
        floor = min(value, -100.0 if self.is_signed else 0.0)
        ceiling = max(value, 100.0)
        return Estimate(value, max(low, floor), min(high, ceiling), self.rows)


Accuracy = TypeVar("Accuracy", Estimate, Draws)


def worst_group(groups: Iterable[Accuracy]) -> Accuracy:
    """Return the lowest of the groups' accuracies, with that group's own interval or draws."""
    return min(groups, key=lambda group: group.value)


def worst_group_draws(groups: Sequence[Draws]) -> Draws:
    """Return the lowest accuracy in each resample, which allows for doubt about which group is the worst."""
    return Draws(np.min([group.values for group in groups], 0), worst_group(groups).rows)


def group_shares(hits: np.ndarray, groups: np.ndarray) -> dict[str, Estimate]:
    """Return the percentage of `hits` that are true in each group, by its name. Both arrays are [rows]."""
    return {name: share(part) for name, part in _by_group(hits, groups).items()}


def worst_group_accuracy(correct: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return the worst group's accuracy and the groups' mean accuracy, both from 0 to 1.

    This pair is the key by which every method's settings are chosen: the highest wins, so the mean only
    breaks ties. Both arrays are [rows].
    """
    accuracies = [float(part.mean()) for part in _by_group(correct, groups).values()]
    return min(accuracies), float(np.mean(accuracies))


def _by_group(values: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
    return {str(group): values[groups == group] for group in np.unique(groups)}


def value_numbers(values: np.ndarray) -> np.ndarray:
    """Replace each value by its place among the sorted distinct values, from 0 up."""
    return np.unique(values, return_inverse=True)[1]


def unbiasing_weights(labels: np.ndarray, *cues: np.ndarray) -> np.ndarray:
    """Return row weights under which each cue is independent of the label, and each label keeps its share.

    Every array is [rows], and the weights average 1. Several cues are balanced in turn, again and again
    (raking), since their combinations would have too few rows to be balanced directly.
    """
    label = value_numbers(labels)
    label_sizes = np.bincount(label)[label]
    weights = np.ones(len(label))
    rounds = RAKING_ROUNDS if len(cues) > 1 else 1
    for cue in [value_numbers(values) for values in cues] * rounds:
        cell = cue * (label.max(initial=0) + 1) + label
        size_if_independent = label_sizes * np.bincount(cue)[cue] / len(label)
        weights = (weights * size_if_independent / np.bincount(cell, weights)[cell]).clip(max=MAX_WEIGHT)
        weights = weights * label_sizes / np.bincount(label, weights)[label]
    return weights


def cue_log_odds(labels: np.ndarray, cues: np.ndarray) -> np.ndarray:
    """Return log P(label | cue) - log P(label) for each row's value of the cue, as [rows, labels].

    `labels` are numbers from 0 up. For smoothing, each value of the cue gets one more row, which is spread
    over the labels by their prior.
    """
    cue = value_numbers(cues)
    one_hot_labels = np.eye(labels.max() + 1)[labels]
    counts = np.eye(cue.max() + 1)[cue].T @ one_hot_labels
    prior = one_hot_labels.mean(0).clip(1e-9)
    posterior = (counts + prior) / (counts.sum(1, keepdims=True) + 1)
    return np.asarray(np.log(posterior / prior))[cue]


def systematic_sample(weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return `size` row numbers in ascending order, drawn in proportion to the rows' weights.

    The draws are evenly spaced, so each row's count is within one of what its weight calls for.
    """
    points = (np.arange(size) + rng.random()) / size
    return np.searchsorted(weights.cumsum() / weights.sum(), points).clip(max=len(weights) - 1)


@dataclass(frozen=True)
class SeedMean:
    """The mean of a figure over training seeds, with its 95% interval. What is not known is None."""

    mean: float | None
    low: float | None = None
    high: float | None = None
    seeds: int | None = None  # None for a finished checkpoint, whose interval is over rows

    @classmethod
    def over_seeds(cls, values: Iterable[float | None]) -> Self:
        """Average the values that are not missing. With two or more, the mean gets Student's t interval."""
        known = np.array([value for value in values if value is not None and not np.isnan(value)])
        if len(known) < 2:
            return cls(float(known[0]) if len(known) else None, seeds=len(known))
        mean = float(known.mean())
        half_width = float(t.ppf(0.975, len(known) - 1) * sem(known))
        return cls(mean, mean - half_width, mean + half_width, len(known))

    @property
    def half_width(self) -> float | None:
        """How far the interval reaches above the mean."""
        return None if self.high is None or self.mean is None else self.high - self.mean

    def text(self, digits: int = 1, sign: str = "") -> str:
        """Format the mean as in "71.3 ± 2.0". With the sign "+", a positive mean gets a plus."""
        if self.mean is None:
            return MISSING
        interval = "" if self.half_width is None else f" ± {self.half_width:.{digits}f}"
        return f"{self.mean:{sign}z.{digits}f}{interval}"
