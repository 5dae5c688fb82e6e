"""Refitting a model's head on group-balanced rows (deep feature reweighting, DFR; Kirichenko et al., 2023).

The *head* is the last linear layer, and its inputs are the *features*. A *group* is usually one label with
or without a cue. If every group is equally large, the cue says nothing about the label, so a head that is
fitted on such rows has no reason to use it. Every new head in the package is fitted here: those of a study's
methods, of an audit's diagnosis and of a repair's steps.
"""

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
from shortcut_probe.training.registry import REFIT_C_VALUES

FITS = 20  # the balanced subsamples whose fits are averaged into one head
TUNING_FITS = 3  # the same, for a head that only serves to choose the penalty
UNTUNED_C = 0.1  # the inverse penalty where there are too few rows to choose one
MAX_ITERATIONS = 300  # only the weakest penalties reach it, and stopping early acts as a further one


@dataclass(frozen=True)
class Head:
    """A fitted linear layer."""

    weights: np.ndarray  # [classes, features], acting on unscaled features
    bias: np.ndarray  # [classes]
    C: float  # the inverse strength of the L2 penalty that it was fitted with

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Return [rows, classes] for features [rows, features]."""
        return features @ self.weights.T + self.bias

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the number of each row's likeliest class."""
        return self.logits(features).argmax(1)


@dataclass(frozen=True)
class Refit:
    """The rows on which a study refits a head. The study chooses the penalty on its own validation rows."""

    features: np.ndarray  # [rows, features]
    labels: np.ndarray  # [rows]
    groups: np.ndarray  # [rows]
    cues: np.ndarray  # [rows], for subclasses that need each row's value of the cue
    has_bias: bool

    def fit(self, strengths: tuple[float, ...]) -> list[Head]:
        """Return one head for each value of C in `strengths`."""
        rng = np.random.default_rng(0)
        with _small_fits():
            return [
                _average_head(self.features, self.labels, self.groups, C, self.has_bias, FITS, rng)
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
    """Fit a head on balanced groups, with a penalty that is chosen on the same rows.

    Each value of C is fitted on half of the rows, and the one with the best worst group on the other half is
    then fitted on all of them. Rows with one number in `split_groups` are related, and stay in one half.

    `features` is [rows, features] and the other arrays are [rows]. `labels` holds every class from 0 up.
    """
    rng = np.random.default_rng(seed)
    fitted = assign_folds(split_groups, 2, seed) == 0

    def held_out_score(C: float) -> tuple[float, float]:
        head = _average_head(features[fitted], labels[fitted], groups[fitted], C, has_bias, TUNING_FITS, rng)
        return worst_group_accuracy(head.predict(features[~fitted]) == labels[~fitted], groups[~fitted])

    can_tune = set(labels[fitted]) == set(labels) and not fitted.all()
    with _small_fits():
        C = max(REFIT_C_VALUES, key=held_out_score) if can_tune else UNTUNED_C
        return _average_head(features, labels, groups, C, has_bias, FITS, rng)


@contextmanager
def _small_fits() -> Iterator[None]:
    """Use one thread, since fits this small are many times slower on several, and allow early stops."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def _average_head(
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    C: float,
    has_bias: bool,
    fits: int,
    rng: np.random.Generator,
) -> Head:
    """Average `fits` logistic regressions, each on a random subsample in which all groups are equally large.

    The features are standardised for the fits, and the result is converted back to act on the raw ones.
    """
    # A head without a bias cannot undo centring.
    mean = features.mean(0, dtype=np.float64) if has_bias else np.zeros(features.shape[1])
    deviation = features.std(0, dtype=np.float64)
    scale = np.where(deviation > 1e-9, deviation, 1)
    standardised = (features - mean) / scale

    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    size = min(map(len, members))
    if size == max(map(len, members)):  # every subsample would hold all of the rows
        fits = 1

    classes = labels.max() + 1
    total = np.zeros((classes, features.shape[1] + 1))  # the last column is the bias
    counts = np.zeros((classes, 1))  # a subsample may lack a class
    for _ in range(fits):
        rows = np.concatenate([rng.choice(group, size, replace=False) for group in members])
        model = LogisticRegression(C=C, fit_intercept=has_bias, max_iter=MAX_ITERATIONS)
        model.fit(standardised[rows], labels[rows])
        layer = np.column_stack([model.coef_, model.intercept_ * np.ones(len(model.coef_))])
        if len(layer) == 1:  # for two classes, scikit-learn gives only the difference of their logits
            layer = np.vstack([-layer, layer]) / 2
        total[model.classes_] += layer
        counts[model.classes_] += 1

    average = total / np.maximum(counts, 1)
    weights = average[:, :-1] / scale
    bias = average[:, -1] - weights @ mean
    return Head(weights.astype(np.float32), bias.astype(np.float32), C)
