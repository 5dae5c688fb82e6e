"""A file with one label a row. Of a multi-label file, that is one target against its absence."""

import re
from dataclasses import replace
from typing import Any

import polars as pl

from shortcut_probe.data.labels import YES, canonical, no_and_yes
from shortcut_probe.data.reading.labelled import (
    ONE_CLASS_WILL_DO,
    LabelledFile,
    other_columns,
    read_any_labels,
)
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import UserError, listed


def read_labelled(
    source: Any, options: ReadOptions, revision: str | None = None, role: str = "data"
) -> LabelledFile:
    file = read_any_labels(source, options, revision, role)
    if file.lists and not options.target:
        raise UserError(
            f"{file.name}: it is multi-label, with the labels {listed(file.labels)}. Name one as `target`, "
            "to set it against its absence."
        )
    return for_target(file, options.target, role not in ONE_CLASS_WILL_DO) if options.target else file


def for_target(file: LabelledFile, target: str, needs_both: bool = True) -> LabelledFile:
    """The label is a yes-or-no column, or else a column whose cells name or list classes."""
    cells = file.rows["label"].unique().to_list()
    lists = file.lists or {cell: [cell, *re.split("[,;|#]", cell)] for cell in cells}
    has = [cell for cell in cells if canonical(target) in map(canonical, lists[cell])] or no_and_yes(cells)[
        1:
    ]
    if len(cells) == 1 and re.fullmatch(YES, canonical(cells[0])):
        has = cells
    if needs_both and (not has or len(has) == len(cells)):
        raise UserError(
            f"{file.name} needs rows with and without the `target` '{target}', in a column of that name or "
            f"in the `label` column, which has {listed(file.labels)}."
        )
    # The file's other labels go with this one, but the model never sees them.
    labels = [
        name for name in other_columns(file.rows).values() if no_and_yes(file.rows[name].unique().head(3))
    ]
    label = pl.when(pl.col("label").is_in(has)).then(pl.lit(target)).otherwise(pl.lit(f"not {target}"))
    return replace(file, rows=file.rows.drop(labels).with_columns(label=label), lists=None)
