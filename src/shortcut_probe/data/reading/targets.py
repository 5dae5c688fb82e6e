"""One label of a multi-label file, as a choice between two."""

import re
from dataclasses import replace
from typing import Any

import polars as pl

from shortcut_probe.data.labels import canonical, no_and_yes
from shortcut_probe.data.reading.formats import read_table
from shortcut_probe.data.reading.labelled import LabelledFile, other_columns, read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import UserError, about


def read_for_target(source: Any, options: ReadOptions, target: str, role: str) -> LabelledFile:
    """The label is a yes-or-no column called `target`, or else a column whose cells name or list classes."""
    with about(source if isinstance(source, str) else f"the {role} table"):
        columns = read_table(source, options, []).columns
    column = next((name for name in columns if canonical(name) == canonical(target)), None)
    file = read_labelled(source, replace(options, label=options.label or column), role=role)
    has = [
        name for name in file.labels if canonical(target) in map(canonical, re.split(r"""[][,;|"']""", name))
    ]
    has = has or no_and_yes(file.labels)[1:]
    if not has or len(has) == len(file.labels):
        raise UserError(
            f"{file.name} needs rows with and without the --target '{target}', in a column of that name or "
            "in the `label` column."
        )
    # The file's other labels go with this one, but the model never sees them.
    labels = [
        name for name in other_columns(file.rows).values() if no_and_yes(file.rows[name].unique().head(3))
    ]
    label = pl.when(pl.col("label").is_in(has)).then(pl.lit(target)).otherwise(pl.lit(f"not {target}"))
    return replace(file, rows=file.rows.drop(labels).with_columns(label=label))
