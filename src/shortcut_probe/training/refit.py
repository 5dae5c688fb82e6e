"""Refitting the last linear layer on group-balanced rows (DFR; Kirichenko et al., 2023)."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from shortcut_probe.probes.separability import assign_folds
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.registry import STRENGTHS

FITS, TUNING_FITS = 20, 3
MAX_ITERATIONS = 300  # only the weakest penalties reach it, and stopping early acts as a further one


@dataclass(frozen=True)
class Head:
    weights: np.ndarray  # [classes, features], acting on unscaled features
    bias: np.ndarray  # [classes]
    C: float

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights.T + self.bias

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.logits(features).argmax(1)


@dataclass(frozen=True)
class Refit:
    """A study's refit, which has validation rows of its own. The arrays after the first are [rows]."""

    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    cues: np.ndarray
    has_bias: bool

    def fit(self, strengths: tuple[float, ...]) -> list[Head]:
        rng = np.random.default_rng(0)
        with _small_fits():
            return [
                _averaged(self.features, self.labels, self.groups, C, self.has_bias, FITS, rng)
                for C in strengths
            ]


def refit_head(
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    split_groups: np.ndarray,
    has_bias: bool,
    seed: int = 0,
) -> Head:
    """The mean of many fits to equal groups. C is the one with the best worst group on half of the rows.

    features: [rows, features]. labels: [rows], with every class from 0 up. A split group stays in one half.
    """
    rng, first = np.random.default_rng(seed), assign_folds(split_groups, 2, seed) == 0

    def score(C: float) -> tuple[float, float]:
        head = _averaged(features[first], labels[first], groups[first], C, has_bias, TUNING_FITS, rng)
        return worst_group_accuracy(head.predict(features[~first]) == labels[~first], groups[~first])

    with _small_fits():
        can_tune = set(labels[first]) == set(labels) and not first.all()
        return _averaged(
            features, labels, groups, max(STRENGTHS, key=score) if can_tune else 0.1, has_bias, FITS, rng
        )


@contextmanager
def _small_fits() -> Iterator[None]:
    # Fits this small are many times slower on several threads.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def _averaged(
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    C: float,
    has_bias: bool,
    fits: int,
    rng: np.random.Generator,
) -> Head:
    # A head without a bias cannot undo centring.
    mean = features.mean(0, dtype=np.float64) * has_bias
    scale = np.where((deviation := features.std(0, dtype=np.float64)) > 1e-9, deviation, 1)
    scaled, members = (
        (features - mean) / scale,
        [np.flatnonzero(groups == group) for group in np.unique(groups)],
    )
    size, classes = min(map(len, members)), labels.max() + 1
    total, counts = np.zeros((classes, features.shape[1] + 1)), np.zeros((classes, 1))
    for _ in range(1 if size == max(map(len, members)) else fits):
        rows = np.concatenate([rng.choice(group, size, replace=False) for group in members])
        model = LogisticRegression(C=C, fit_intercept=has_bias, max_iter=MAX_ITERATIONS).fit(
            scaled[rows], labels[rows]
        )
        fit = np.column_stack([model.coef_, model.intercept_ * np.ones(len(model.coef_))])
        total[model.classes_] += fit if len(fit) > 1 else [[-0.5], [0.5]] * fit
        counts[model.classes_] += 1
    total /= np.maximum(counts, 1)
    weights = total[:, :-1] / scale
    return Head(weights.astype(np.float32), (total[:, -1] - weights @ mean).astype(np.float32), C)
