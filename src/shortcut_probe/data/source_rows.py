"""Bringing a study's source into the one form that its later stages read.

A *source* is a built-in data set (see `sources`) or the user's own labelled files. Either way, its rows get
the columns id, text, text_pair, label and split, and a label is a name and not a number.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.labels import match_labels
from shortcut_probe.data.reading.labelled import (
    OTHER_COLUMN_PREFIX,
    LabelledFile,
    label_table,
    require_same_shape,
)
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.tables import Table, read_table
from shortcut_probe.data.sources import Hub, Source
from shortcut_probe.errors import UserError, first_line

# If every text matches one of these patterns, the column was exported wrongly, with this fault.
TEXT_FAULTS = {r'^\[".*"\]$': "holds lists", "\N{REPLACEMENT CHARACTER}": "is not UTF-8"}


def read_split(split: str, table: pl.DataFrame, source: Source) -> LabelledFile:
    """Check one split of a built-in source, and return its labelled rows with the source's extra columns.

    `table` holds strings, and its labels may be ids or names. A row's id is "SPLIT:INDEX", counted from 0.
    """
    columns = (*source.text_columns, "label", *source.extra_columns)
    if missing := [column for column in columns if column not in table]:
        raise UserError(
            f"it has no column '{missing[0]}'. It needs {', '.join(columns)}, and has "
            f"{', '.join(table.columns)}. Rename the columns."
        )
    file = label_table(Table(table), ReadOptions(source.text_columns, "label", no_label=("-1", "-")))
    for pattern, fault in TEXT_FAULTS.items():
        if table[columns[0]].str.contains(pattern).all():
            raise UserError(f"'{columns[0]}' {fault}. Store one string a row.")
    name_of_id = {str(index): name for index, name in enumerate(source.labels)}
    names = match_labels(file.labels, source.labels, name_of_id)
    if unknown := [name for name in file.labels if name not in names]:
        known = ", ".join(f"{index} or {name}" for index, name in name_of_id.items())
        raise UserError(f"it has the label '{unknown[0]}'. Use {known}; or -1 for no label.")
    rows = file.rows.select(
        pl.format(f"{split}:{{}}", pl.col("row") - 1).alias("id"),
        "text",
        "text_pair",
        pl.col("label").replace(names),
        **{column: OTHER_COLUMN_PREFIX + column for column in source.extra_columns},
        split=pl.lit(split),
    )
    return replace(file, rows=rows)


def with_our_names(table: pl.DataFrame, hub: Hub) -> pl.DataFrame:
    """Copy each column that the hub's data set names differently to the name that we use."""
    return table.with_columns(**{ours: theirs for ours, theirs in hub.renamed.items() if theirs in table})


def repository_tables(
    repository: str, hub: Hub, commit: str | None, required: Sequence[str], optional: Sequence[str]
) -> dict[str, pl.DataFrame]:
    """Load the `required` splits, and those of the `optional` ones that exist, under our names.

    `repository` is the hub's id, or a copy of the data set, which may be a local folder.
    """
    import datasets  # slow to import

    subject = f"The data set {repository}"
    config = hub.config
    try:
        if config:
            subject += f" ({config})"
            # A copy may hold just the one configuration, without its name.
            is_copy = repository != hub.id
            if is_copy and datasets.get_dataset_config_names(repository, revision=commit) == ["default"]:
                config = None
        splits: Any = datasets.load_dataset(repository, config, revision=commit)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise UserError(
            f"{subject} could not be loaded: {first_line(error)}. "
            "Without internet, set data_dir to a folder of Parquet files."
        ) from None
    tables = {}
    for name in (*required, *optional):
        rows = splits.get(hub.renamed.get(name, name), splits.get(name))
        if rows is not None:
            tables[name] = with_our_names(read_table(rows, ReadOptions()).rows, hub)
        elif name in required:
            raise UserError(
                f"{subject} has no split '{name}', only {', '.join(splits)}. Correct the `hub` key."
            )
    return tables


def own_source_rows(files: dict[str, LabelledFile], validation_share: float) -> pl.DataFrame:
    """Join the user's "train" and "validation" files, with each label spelled as in the training file.

    Without a validation file, `validation_share` (from 0 to 1) of the different texts are set aside as one.
    A row's id is "SPLIT:NUMBER", by the file that it came from, counted from 1.
    """
    train = files["train"]
    tables = []
    for split, file in files.items():
        names = match_labels(file.labels, list(train.labels))
        if unknown := [name for name in file.labels if name not in names]:
            raise UserError(
                f"{file.name} has the label '{unknown[0]}', but the training file has "
                f"{', '.join(train.labels)}. Spell them alike."
            )
        require_same_shape(file, train)
        ids = pl.format(f"{split}:{{}}", "row")
        tables.append(file.rows.with_columns(pl.col("label").replace(names), id=ids, split=pl.lit(split)))
    rows = pl.concat(tables, how="diagonal").drop("row")
    if "validation" in files:
        return rows
    # Texts are drawn, and not rows, so that the pairs that share a first text stay in one split.
    text_of_row = rows["text"].rank("dense").to_numpy() - 1
    text_count = rows["text"].n_unique()
    is_aside = np.random.default_rng(0).permutation(text_count)[text_of_row] < validation_share * text_count
    validation = rows.filter(is_aside).with_columns(split=pl.lit("validation"))
    return pl.concat([rows.filter(~is_aside), validation])
