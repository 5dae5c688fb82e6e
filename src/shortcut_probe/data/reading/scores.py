"""A label that is a score, such as the share of annotators who said yes."""

import math
from collections.abc import Callable

import polars as pl

from shortcut_probe.errors import UserError, shortened

MAX_LEVELS = 10  # a score with no more values than this may be meant as classes


def as_number(cell: str) -> float | None:
    try:
        number = float(cell.strip('[]"% ').replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def thresholded(column: pl.Series, threshold: float, is_marker: Callable[[str], bool]) -> pl.Series:
    """1 from the threshold on, and 0 below it. A cell that means "no label" stays."""
    classes = {}
    for cell in column.unique():
        number = None if is_marker(cell) else as_number(cell)
        if number is None and not is_marker(cell):
            raise UserError(
                f"`threshold` needs numbers, but the column '{column.name}' holds '{shortened(cell)}'. Name "
                "the column of scores as `label`, or that value as `no_label`."
            )
        classes[cell] = cell if number is None else str(int(number >= threshold))
    return column.replace_strict(classes)


def refuse_scores(name: str, cells: list[str], notes: list[str]) -> None:
    """`cells` are the column's different labels."""
    numbers = {number for number in map(as_number, cells) if number is not None}
    if len(numbers) < 0.9 * len(cells) and not all(as_number(cell) is not None for cell in cells):
        return
    if len(numbers) < 3 or all(number.is_integer() for number in numbers):
        return
    low, high = min(numbers), max(numbers)
    middle = 0.5 if low >= 0 and high <= 1 else (low + high) / 2
    message = (
        f"'{name}' is a score, with {len(numbers):,} values from {low:g} to {high:g}. To make two classes "
        f"of it, give a `threshold`, such as {middle:.3g}."
    )
    if len(numbers) > MAX_LEVELS:
        raise UserError(f"the label {message}")
    notes.append(f"Each value was read as a class, but {message}")
