"""Checking the arrays that users pass to the probes, and converting them from lists, pandas or torch.

An error names the argument at fault, as the public functions call it.
"""

from typing import Any

import numpy as np


def as_states(states: Any) -> np.ndarray:
    """Return hidden states as a finite matrix [rows, features] of float32 or float64."""
    matrix = _as_array(states)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"states has the shape {matrix.shape}, and needs [rows, features]. Pool over tokens, and pass "
            "one layer."
        )
    if matrix.dtype not in (np.float32, np.float64):
        # float32 holds any number of one or two bytes exactly.
        matrix = matrix.astype(np.float32 if matrix.dtype.itemsize <= 2 else np.float64)
    if not (np.isfinite(matrix.min()) and np.isfinite(matrix.max())):
        raise ValueError("states holds NaN or infinity. Leave those rows out.")
    return matrix


def as_codes(name: str, values: Any, rows: int) -> np.ndarray:
    """Return one integer for each row, numbering the different values from 0 in their sorted order."""
    # A list is kept as objects, because among strings numpy would turn a NaN into "nan".
    array = np.asarray(values, dtype=object) if isinstance(values, list | tuple) else _as_array(values)
    if array.shape != (rows,):
        raise ValueError(
            f"{name} has the shape {array.shape}, and needs one value for each of the {rows} rows"
        )
    items = [value.item() if hasattr(value, "item") else value for value in array.tolist()]
    # Neither NaN nor pandas' NA is equal to itself.
    if any(value is None or (value == value) is not True for value in items):
        raise ValueError(f"{name} has missing values. Leave those rows out.")
    try:
        distinct = sorted(set(items))
    except TypeError:  # They have no order, as the members of an Enum have none.
        distinct = sorted(set(items), key=repr)
    codes = {value: code for code, value in enumerate(distinct)}
    return np.array([codes[value] for value in items], dtype=np.int64)


def binary_targets(
    concept: Any, shortcut: Any, rows: int, test_fraction: float = 0.2
) -> tuple[np.ndarray, np.ndarray]:
    """Return the concept (the task's label) and the shortcut as arrays [rows] of 0 and 1.

    They are refused unless the rows can be split with all four of their combinations on both sides.
    """
    concept = as_codes("concept", concept, rows)
    shortcut = as_codes("shortcut", shortcut, rows)
    for name, target in (("concept", concept), ("shortcut", shortcut)):
        if target.max() != 1:
            raise ValueError(
                f"{name} has {target.max() + 1} distinct values, and needs two. For more, pass {name} == "
                "one of them."
            )
    group_sizes = np.bincount(2 * concept + shortcut, minlength=4)
    if group_sizes.min() < 2 or rows * min(test_fraction, 1 - test_fraction) < 4:
        raise ValueError(
            f"the four combinations of concept and shortcut have {group_sizes.tolist()} rows. Each needs at "
            "least two, and the held-out split four in all. Use a balanced set: if concept and shortcut are "
            "correlated in the rows, their probes will be too."
        )
    return concept, shortcut


def _as_array(values: Any) -> np.ndarray:
    """Convert to numpy. Tensors are recognised by their methods, so that torch need not be imported."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        if tensor.is_floating_point() and tensor.element_size() < 4:  # numpy has no bfloat16
            tensor = tensor.float()
        return tensor.numpy()
    if isinstance(values, list | tuple) and any(hasattr(row, "detach") for row in values):
        values = [_as_array(row) for row in values]
        if values[0].ndim > 1:
            raise ValueError(
                f"states is a list of {len(values)} tensors of the shape {values[0].shape}, as a model's "
                "hidden_states are. Choose one layer, and pool it over tokens: hidden_states[-1].mean(1)."
            )
    return np.asarray(values)
