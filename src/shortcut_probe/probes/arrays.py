"""Checking arrays from anywhere: lists, numpy, pandas or torch."""

from typing import Any

import numpy as np


def binary_targets(
    concept: Any, shortcut: Any, rows: int, test_fraction: float = 0.2
) -> tuple[np.ndarray, np.ndarray]:
    targets = as_codes("concept", concept, rows), as_codes("shortcut", shortcut, rows)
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
    if isinstance(values, list | tuple) and any(hasattr(row, "detach") for row in values):
        values = [*map(_array, values)]
        if values[0].ndim > 1:
            raise ValueError(
                f"states is a list of {len(values)} tensors of the shape {values[0].shape}, as a model's "
                "hidden_states are. Choose one layer, and pool it over tokens: hidden_states[-1].mean(1)."
            )
    return np.asarray(values)


def as_states(states: Any) -> np.ndarray:
    matrix = _array(states)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"states has the shape {matrix.shape}, and needs [rows, features]. Pool over tokens, and pass "
            "one layer."
        )
    if matrix.dtype not in (np.float32, np.float64):
        matrix = matrix.astype(np.float32 if matrix.dtype.itemsize <= 2 else np.float64)
    if not (np.isfinite(matrix.min()) and np.isfinite(matrix.max())):
        raise ValueError("states holds NaN or infinity. Leave those rows out.")
    return matrix


def as_codes(name: str, values: Any, rows: int) -> np.ndarray:
    # Among strings, numpy would turn a NaN into "nan".
    array = np.asarray(values, dtype=object) if isinstance(values, list | tuple) else _array(values)
    if array.shape != (rows,):
        raise ValueError(
            f"{name} has the shape {array.shape}, and needs one value for each of the {rows} rows"
        )
    items = [value.item() if hasattr(value, "item") else value for value in array.tolist()]
    if any(value is None or (value == value) is not True for value in items):  # NaN, or pandas' NA
        raise ValueError(f"{name} has missing values. Leave those rows out.")
    try:
        names = sorted(set(items))
    except TypeError:  # such as the members of an Enum
        names = sorted(set(items), key=repr)
    codes = {value: code for code, value in enumerate(names)}
    return np.array([codes[value] for value in items], dtype=np.int64)
