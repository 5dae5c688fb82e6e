"""Percentages with their 95% intervals and row counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    rows: int


def share(hits: np.ndarray) -> Estimate:
    """With Wilson's interval."""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return Estimate(100 * float(hits.mean()), 100 * float(low), 100 * float(high), len(hits))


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


def group_shares(hits: np.ndarray, groups: np.ndarray) -> dict[str, Estimate]:
    return {str(group): share(hits[groups == group]) for group in np.unique(groups)}


def mean_of(parts: Sequence[Estimate]) -> Estimate:
    return combined(parts, [1 / len(parts)] * len(parts))


def lowest(parts: dict[str, Estimate]) -> Estimate:
    return min(parts.values(), key=lambda part: part.value)
