"""Linear separability (LS): how well a logistic regression can tell the classes apart in a model's states.

The module also deals rows into folds for the rest of the package. A *group* is a set of rows that must stay
in one fold, such as the copies of a text. A *family* is a set of rows from one template or subcase: holding
out whole families shows whether a probe has learned the label, or only which family has which label.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from shortcut_probe.probes.arrays import as_codes, as_states
from shortcut_probe.probes.softmax import Design, fitted_scores


@dataclass(frozen=True)
class Separability:
    """A probe's accuracies, from 0 to 1. A control is the same fit with the labels shuffled."""

    in_sample: float  # on the rows that it was fitted to
    cross_validated: float
    in_sample_control: float
    cross_validated_control: float
    held_out_family: float | None = None  # cross-validated over whole families; None if none were given


def linear_separability(
    states: Any,
    labels: Any,
    *,
    groups: Any = None,
    families: Any = None,
    C: float = 1.0,
    standardize: bool = True,
    folds: int = 5,
    seed: int = 0,
) -> Separability:
    """Measure how well a logistic regression predicts `labels`, in sample and out of fold.

    `states` is [rows, features], and the other arrays are [rows]. No group is split between folds. `C` is the
    inverse strength of the L2 penalty.
    """
    states = as_states(states)
    labels = as_codes("labels", labels, len(states))
    groups = np.arange(len(labels)) if groups is None else as_codes("groups", groups, len(states))
    if folds < 2 or not C > 0:
        raise ValueError("folds must be 2 or more, and C positive")
    if not labels.any():
        raise ValueError("separability needs rows of at least two classes")
    design = Design(states, standardize)
    fold_of = assign_folds(groups, folds, seed)
    shuffled = np.random.default_rng(seed).permutation(labels)
    real = _accuracies(design, labels, fold_of, C)
    control = _accuracies(design, shuffled, fold_of, C)
    held_out_family = None
    if families is not None:
        families = as_codes("families", families, len(states))
        _, held_out_family = _accuracies(design, labels, family_folds(families, labels, folds, seed), C)
    return Separability(*real, *control, held_out_family)


def assign_folds(groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return each row's fold, from 0 to `count` - 1, at random. Rows with the same group share a fold."""
    names, group_of_row = np.unique(groups, return_inverse=True)
    fold_of_group = np.random.default_rng(seed).permutation(len(names)) % count
    return fold_of_group[group_of_row]


def family_folds(families: np.ndarray, labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return each row's fold, keeping families whole and the folds balanced in their labels.

    A family's label is that of its first row. The families of each label are shuffled and dealt out in turn.
    """
    _, first_rows, family_of_row = np.unique(families, return_index=True, return_inverse=True)
    shuffle_keys = np.random.default_rng(seed).random(len(first_rows))
    order = np.lexsort((shuffle_keys, labels[first_rows]))  # by label first
    return (np.argsort(order) % count)[family_of_row]


def out_of_fold_labels(
    design: Design, labels: np.ndarray, fold_of: np.ndarray, strengths: Sequence[float]
) -> np.ndarray:
    """Predict each row's label by nested cross-validation, choosing C among `strengths`.

    Each fold is predicted with the C that cross-validation on the other folds prefers. That takes a fit
    without each pair of folds, which serves both folds of the pair. The pair (k, k) leaves out only fold k.
    """
    folds = range(fold_of.max() + 1)
    pairs = [pair for pair in combinations_with_replacement(folds, 2) if len(set(pair)) < len(folds)]
    subsets = np.array([~np.isin(fold_of, pair) for pair in pairs])
    # The predicted labels, as [strengths, pairs, rows].
    guesses = np.array([fitted_scores(design, labels, subsets, C).argmax(0) for C in strengths])
    predicted = np.empty_like(labels)
    for fold in folds:
        in_fold = fold_of == fold
        # [pairs, rows]: a fit without this fold and another one is validated on that other one.
        is_validation = ~subsets & ~in_fold & np.array([[fold in pair] for pair in pairs])
        hits = ((guesses == labels) & is_validation).sum(axis=(1, 2))
        predicted[in_fold] = guesses[hits.argmax(), pairs.index((fold, fold)), in_fold]
    return predicted


def cross_validated_hits(design: Design, labels: np.ndarray, fold_of: np.ndarray, C: float) -> np.ndarray:
    """Return a mask of the rows whose label is predicted by a fit to the other folds."""
    subsets = fold_of != np.arange(fold_of.max() + 1)[:, None]  # fit k leaves out fold k
    predicted = fitted_scores(design, labels, subsets, C).argmax(0)  # [fits, rows]
    return np.asarray(predicted[fold_of, np.arange(len(labels))] == labels)


def _accuracies(design: Design, labels: np.ndarray, fold_of: np.ndarray, C: float) -> tuple[float, float]:
    """Return the in-sample accuracy of a fit to all rows, and the cross-validated accuracy."""
    if fold_of.max() == 0:
        raise ValueError("cross-validation needs rows of at least two groups")
    # Fit k leaves out fold k. There is one more fit than there are folds, so the last leaves nothing out.
    subsets = fold_of != np.arange(fold_of.max() + 2)[:, None]
    is_correct = fitted_scores(design, labels, subsets, C).argmax(0) == labels  # [fits, rows]
    return float(is_correct[-1].mean()), float(is_correct[fold_of, np.arange(len(labels))].mean())
