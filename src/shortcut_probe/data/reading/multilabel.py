"""Cells that list a row's labels, and tables with a column for each label."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from shortcut_probe.data.labels import NO, YES, canonical
from shortcut_probe.data.reading.scores import as_number
from shortcut_probe.errors import UserError, shortened

JOINERS = "#|;,"


def as_lists(columns: Sequence[pl.Series]) -> pl.Series:
    """One column of JSON lists. A blank cell means no, unless the whole row is blank."""
    parts = []
    for column in columns:
        is_set = {cell: bool(re.fullmatch(f"{YES}|x|y", canonical(cell))) for cell in column.unique()}
        for cell, found in is_set.items():
            if cell and not found and not re.fullmatch(f"{NO}|n", canonical(cell)):
                fix = (
                    "Name one `label` column" if as_number(cell) is None else "For scores, give a `threshold`"
                )
                raise UserError(
                    f"the column '{column.name}' holds '{shortened(cell)}', and not yes or no. {fix}."
                )
        name = json.dumps(column.name.rpartition(".")[2].strip(), ensure_ascii=False)
        parts.append(pl.when(column.replace_strict(is_set)).then(pl.lit(name)))
    is_known = pl.any_horizontal((column != "") & (column != "-1") for column in columns)
    lists = pl.format("[{}]", pl.concat_str(parts, separator=", ", ignore_nulls=True))
    return pl.select(pl.when(is_known).then(lists).otherwise(pl.lit(""))).to_series()


def label_lists(cells: Collection[str]) -> dict[str, list[str]] | None:
    """The labels that each of a column's different cells lists; None if they are plain labels."""
    parsed = {cell: _bracketed(cell) for cell in cells}
    if any(names is not None for names in parsed.values()):
        lists = {cell: [cell] if names is None else names for cell, names in parsed.items()}
        lengths, names = {*map(len, lists.values())}, {name for names in lists.values() for name in names}
        if len(lengths) == 1 and min(lengths) > 1 and names == {"0", "1"}:  # a flag for each label
            return {
                cell: [str(n) for n, flag in enumerate(flags) if flag == "1"] for cell, flags in lists.items()
            }
        return lists
    if all(as_number(cell) is not None for cell in cells):  # a comma may be a decimal mark
        return None
    for joiner in JOINERS:
        lists = {cell: [name.strip() for name in cell.split(joiner) if name.strip()] for cell in cells}
        joined = {name for names in lists.values() if len(names) > 1 for name in names}
        # "Hotels, cafés" is one class unless its parts also stand alone.
        if joined and len(joined.intersection(cells)) > len(joined) / 2:
            return lists
    return None


def _bracketed(cell: str) -> list[str] | None:
    if not re.fullmatch(r"\[.*\]|\{.*\}", cell, re.DOTALL):
        return None
    value: Any = None
    with suppress(ValueError, RecursionError):
        value = json.loads(cell)
    if value is None and not re.search(r"' +'", cell):  # numpy prints no commas
        with suppress(ValueError, SyntaxError, RecursionError, TypeError, MemoryError):
            value = ast.literal_eval(cell)
    if value is None:
        inside = cell[1:-1]
        return re.findall("'([^']*)'", inside) or [
            name.strip() for name in re.split(",|(?<=\\d) +", inside) if name.strip()
        ]
    if isinstance(value, dict) and len(value) == 1:  # {"choices": [...]}, or a model's {"label": "spam"}
        (value,) = value.values()
    names = list(value) if isinstance(value, list | set) else [value]
    if any(isinstance(name, dict | list | tuple) for name in names):
        raise UserError(
            f"a label is {shortened(cell)}, which is not a class or a list of classes. Name a `label` "
            "column of classes, or a dotted path to one, such as votes.0.label."
        )
    return [
        str(int(name)) if isinstance(name, float) and name.is_integer() else str(name)
        for name in names
        if name is not None
    ]
