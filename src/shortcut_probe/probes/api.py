"""The two measures, for arrays from anywhere: lists, numpy, pandas or torch."""

from typing import Any

import numpy as np

from shortcut_probe.probes import entanglement, separability


def cdre(
    states: Any,
    concept: Any,
    shortcut: Any,
    *,
    C: float = 1.0,
    standardize: bool = True,
    test_fraction: float = 0.2,
    permutations: int = 20,
    seed: int = 0,
) -> entanglement.Cdre:
    """The absolute cosine between the directions of a probe for `concept` and a probe for `shortcut`.

    states: [rows, features]. concept, shortcut: [rows], each of two distinct values of any type.
    """
    matrix = _states(states)
    targets = binary_targets(concept, shortcut, len(matrix), test_fraction)
    if permutations < 1 or not C > 0:
        raise ValueError("permutations and C must be positive")
    return entanglement.cdre(
        matrix,
        *targets,
        C=C,
        standardize=standardize,
        test_fraction=test_fraction,
        permutations=permutations,
        seed=seed,
    )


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
) -> separability.Separability:
    """The accuracy, from 0 to 1, of a linear classifier of `labels`: in sample, out of fold, and shuffled.

    states: [rows, features]. labels, groups, families: [rows]. Folds keep each group's rows together.
    """
    matrix = _states(states)
    if folds < 2 or not C > 0:
        raise ValueError("folds must be 2 or more, and C positive")
    return separability.linear_separability(
        matrix,
        _codes("labels", labels, len(matrix)),
        groups=None if groups is None else _codes("groups", groups, len(matrix)),
        families=None if families is None else _codes("families", families, len(matrix)),
        C=C,
        standardize=standardize,
        folds=folds,
        seed=seed,
    )


def binary_targets(
    concept: Any, shortcut: Any, rows: int, test_fraction: float = 0.2
) -> tuple[np.ndarray, np.ndarray]:
    targets = _codes("concept", concept, rows), _codes("shortcut", shortcut, rows)
    for name, target in zip(("concept", "shortcut"), targets, strict=True):
        if target.max() != 1:
            raise ValueError(
                f"{name} has {target.max() + 1} distinct values, and needs two. For more, pass {name} == "
                "one of them."
            )
    groups = np.bincount(2 * targets[0] + targets[1], minlength=4)
    if groups.min() < 2 or rows * min(test_fraction, 1 - test_fraction) < 4:
        raise ValueError(
            f"the four combinations of concept and shortcut have {groups.tolist()} rows. Each needs at "
            "least two, and the held-out split four in all. Use a balanced set: where the two go together, "
            "so do their probes."
        )
    return targets


def _array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, perhaps on a GPU or in bf16
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
        return np.asarray(values.numpy())
    return np.asarray(values)


def _states(states: Any) -> np.ndarray:
    matrix = _array(states)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"states has the shape {matrix.shape}, and needs [rows, features]. Pool over tokens, and pass "
            "one layer."
        )
    return matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float32)


def _codes(name: str, values: Any, rows: int) -> np.ndarray:
    array = _array(values)
    if array.shape != (rows,):
        raise ValueError(
            f"{name} has the shape {array.shape}, and needs one value for each of the {rows} rows"
        )
    if array.dtype.kind in "fO" and any(value is None or value != value for value in array):
        raise ValueError(f"{name} has missing values. Leave those rows out.")
    return np.unique(array, return_inverse=True)[1]
