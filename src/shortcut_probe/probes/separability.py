"""LS: how well a linear classifier can tell the classes apart in a model's states."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from shortcut_probe.probes.arrays import as_codes, as_states
from shortcut_probe.probes.softmax import Design, fitted_scores


@dataclass(frozen=True)
class Separability:
    """Accuracies from 0 to 1. A control is the same fit with the labels shuffled."""

    in_sample: float
    cross_validated: float
    in_sample_control: float
    cross_validated_control: float
    held_out_family: float | None = None


def assign_folds(groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each row's fold. The rows of a group stay together."""
    names, members = np.unique(groups, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(names)) % count)[members]


def family_folds(families: np.ndarray, labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Folds of whole families. Those of each label are dealt out in turn, so that folds stay balanced."""
    _, first_rows, members = np.unique(families, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first_rows)), labels[first_rows]))
    return (np.argsort(order) % count)[members]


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

    `states` is [rows, features], and the other arrays are [rows]. No group is split between folds.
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
    real, control = (_accuracies(design, targets, fold_of, C) for targets in (labels, shuffled))
    by_family = None
    if families is not None:
        families = as_codes("families", families, len(states))
        by_family = _accuracies(design, labels, family_folds(families, labels, folds, seed), C)[1]
    return Separability(*real, *control, by_family)


def _accuracies(design: Design, labels: np.ndarray, fold_of: np.ndarray, C: float) -> tuple[float, float]:
    """In sample, and out of fold."""
    if fold_of.max() == 0:
        raise ValueError("cross-validation needs rows of at least two groups")
    subsets = fold_of != np.arange(fold_of.max() + 2)[:, None]  # the last one leaves nothing out
    right = fitted_scores(design, labels, subsets, C).argmax(0) == labels
    return float(right[-1].mean()), float(right[fold_of, np.arange(len(labels))].mean())


def out_of_fold_labels(
    design: Design, labels: np.ndarray, fold_of: np.ndarray, strengths: Sequence[float]
) -> np.ndarray:
    """Each fold is predicted with the C that cross-validation on the other folds prefers."""
    folds = range(fold_of.max() + 1)
    left_out = [pair for pair in combinations_with_replacement(folds, 2) if len(set(pair)) < len(folds)]
    subsets = np.array([~np.isin(fold_of, pair) for pair in left_out])
    guesses = [
        dict(zip(left_out, fitted_scores(design, labels, subsets, C).argmax(0), strict=True))
        for C in strengths
    ]
    predicted = np.empty_like(labels)
    for fold in folds:
        inner = [(pair, fold_of == sum(pair) - fold) for pair in left_out if pair.count(fold) == 1]
        hits = [sum((by_pair[pair] == labels)[rows].sum() for pair, rows in inner) for by_pair in guesses]
        predicted[fold_of == fold] = guesses[int(np.argmax(hits))][fold, fold][fold_of == fold]
    return predicted
