"""Percentages and means with their 95% intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import hypot, sqrt
from typing import Self, TypeVar

import numpy as np
from scipy.special import ndtri
from scipy.stats import sem, t

from shortcut_probe.report.typesetting import MISSING

MIN_GROUP = 30  # rows, for a group's accuracy to count
Z_95 = float(ndtri(0.975))
MAX_WEIGHT, RAKES = 20, 10


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    rows: int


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
    cluster = np.arange(len(hits)) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    residuals = hits - hits.mean()
    related_pairs = np.sum(np.bincount(cluster) ** 2) - len(hits)
    correlation = 1.0  # the safe guess where the hits cannot show it
    if related_pairs and residuals.any():
        products = np.sum(np.bincount(cluster, residuals) ** 2) - np.sum(residuals**2)
        correlation = np.clip(products / related_pairs / residuals.var(), 0, 1)
    if_independent = np.sum(weights**2)
    if_copies = np.sum(np.bincount(cluster, weights) ** 2)
    return float(weights.sum() ** 2 / (if_independent + correlation * (if_copies - if_independent)))


def combined(parts: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """A weighted sum, with its interval recovered from theirs (Newcombe's method, for two or more)."""
    value = sum(weight * part.value for part, weight in zip(parts, weights, strict=True))
    reaches = np.array(
        [
            sorted([weight * (part.low - part.value), weight * (part.high - part.value)])
            for part, weight in zip(parts, weights, strict=True)
        ]
    )
    below, above = np.linalg.norm(reaches, axis=0)
    return Estimate(value, value - float(below), value + float(above), sum(part.rows for part in parts))


def mean_of(parts: Sequence[Estimate]) -> Estimate:
    return combined(parts, [1 / len(parts)] * len(parts))


def unbiasing_weights(labels: np.ndarray, *cues: np.ndarray) -> np.ndarray:
    """Weights under which each cue is independent of the label, and each label keeps its share of the rows.

    Several cues are raked in turn, since their combinations would have too few rows.
    """
    rows, *others = (np.unique(values, return_inverse=True)[1] for values in (labels, *cues))
    sizes, weights = np.bincount(rows)[rows], np.ones(len(rows))
    for columns in others * (RAKES if others[1:] else 1):
        cells = columns * (rows.max(initial=0) + 1) + rows
        wanted = sizes * np.bincount(columns)[columns] / len(rows)
        weights = (weights * wanted / np.bincount(cells, weights)[cells]).clip(max=MAX_WEIGHT)
        weights = weights * sizes / np.bincount(rows, weights)[rows]
    return weights


def cue_log_odds(labels: np.ndarray, cues: np.ndarray) -> np.ndarray:
    """[rows, labels]: log P(label | cue) - log P(label). Each value of the cue gets one row at the prior."""
    values, truth = np.unique(cues, return_inverse=True)[1], np.eye(labels.max() + 1)[labels]
    counts, prior = np.eye(values.max() + 1)[values].T @ truth, truth.mean(0).clip(1e-9)
    return np.asarray(np.log((counts + prior) / (counts.sum(1, keepdims=True) + 1) / prior))[values]


def resampled(weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers. Each is drawn within one of the number of times that its weight calls for."""
    return np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(size) + rng.random()) / size).clip(
        max=len(weights) - 1
    )


@dataclass(frozen=True)
class Draws:
    """A percentage on the rows as they are, and then on each resample of them."""

    values: np.ndarray
    rows: int
    deciding_rows: int | None = None  # if fewer than `rows` decide how sure it is
    is_signed: bool = False

    @property
    def value(self) -> float:
        return float(self.values[0])

    def __sub__(self, other: "Draws") -> "Draws":
        deciding = min(part.deciding_rows or part.rows for part in (self, other))
        return Draws(self.values - other.values, min(self.rows, other.rows), deciding, is_signed=True)

    def estimate(self, tests: int = 1) -> Estimate:
        """The intervals of that many `tests` all hold at once (Bonferroni's correction)."""
        value, (low, high) = float(self.values[0]), np.percentile(self.values[1:], [2.5, 97.5]).tolist()
        # A bootstrap is too sure where all rows agree, so Wilson's reach for that case is added.
        reach = 100 * 3.84 / ((self.deciding_rows or self.rows) + 3.84)
        wider = float(ndtri(0.025 / tests) / ndtri(0.025))
        low, high = value - wider * hypot(value - low, reach), value + wider * hypot(high - value, reach)
        return Estimate(
            value,
            max(low, min(value, -100.0 if self.is_signed else 0.0)),
            min(high, max(value, 100.0)),
            self.rows,
        )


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


@dataclass(frozen=True)
class SeedMean:
    mean: float | None
    low: float | None = None
    high: float | None = None
    seeds: int | None = None  # None: a finished checkpoint, whose interval is over rows

    @classmethod
    def over_seeds(cls, values: Iterable[float | None]) -> Self:
        """Student's t, from two seeds up."""
        found = np.array([value for value in values if value is not None and not np.isnan(value)])
        if len(found) < 2:
            return cls(float(found[0]) if len(found) else None, seeds=len(found))
        half = float(t.ppf(0.975, len(found) - 1) * sem(found))
        return cls(mean := float(found.mean()), mean - half, mean + half, len(found))

    @property
    def half_width(self) -> float | None:
        return None if self.high is None or self.mean is None else self.high - self.mean

    def text(self, digits: int = 1, sign: str = "") -> str:
        if self.mean is None:
            return MISSING
        interval = "" if self.half_width is None else f" ± {self.half_width:.{digits}f}"
        return f"{self.mean:{sign}z.{digits}f}{interval}"
