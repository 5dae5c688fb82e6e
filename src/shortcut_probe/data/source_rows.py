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


def _plain(text: pl.Expr) -> pl.Expr:
    """Return a text in lower case, with one space for each run of white space."""
    return text.str.to_lowercase().str.replace_all(r"\s+", " ")


# Two rows have the same key if their texts differ at most in letter case and spacing.
TEXT_KEY = _plain(pl.concat_str("text", "text_pair", separator="\0", ignore_nulls=True))


def has_text_like(others: pl.DataFrame) -> pl.Expr:
    """Return whether a row's texts are also among the other rows, in any letter case and spacing."""
    return TEXT_KEY.is_in(others.select(TEXT_KEY).to_series().implode())


def without_texts_like(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows whose texts are also among the other rows, in any letter case and spacing."""
    return rows if others.is_empty() else rows.filter(~has_text_like(others))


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
    """Join the user's files, which are given by split, with each label spelled as in the training file.

    Without a validation file, `validation_share` (from 0 to 1) of the training file's different texts are set
    aside as one. A row's id is "SPLIT:NUMBER", by the file that it came from, counted from 1.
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
    training = rows.filter(split="train")
    is_aside = _draw_texts(training["text"], validation_share)
    validation = training.filter(is_aside).with_columns(split=pl.lit("validation"))
    return pl.concat([training.filter(~is_aside), validation, rows.filter(pl.col("split") != "train")])


def separate_pool(rows: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Give half of the texts that the pool shares with the validation or probe rows to each side.

    Methods are fitted on the pool, so none of its rows may be scored or probed. Return the source's remaining
    rows, and how many rows the pool shared.
    """
    is_pool = pl.col("split") == "pool"
    is_measured = pl.col("split").is_in(["validation", "probe"])
    pool = rows.filter(is_pool)
    if pool.is_empty():
        return rows, 0
    shared = pool.filter(has_text_like(rows.filter(is_measured)))
    first_texts = shared.select(_plain(pl.col("text"))).to_series()
    stays_in_pool = _draw_texts(first_texts, 0.5)
    leaves_pool = is_pool & has_text_like(shared.filter(~stays_in_pool))
    leaves_measured = is_measured & has_text_like(shared.filter(stays_in_pool))
    remaining = rows.filter(~leaves_pool, ~leaves_measured)
    if emptied := sorted(set(rows["split"].unique()) - set(remaining["split"].unique())):
        raise UserError(
            f"`pool` shares its texts with the rows that are measured, and dividing them leaves no "
            f"{emptied[0]} row. Name a file with other rows as `pool`."
        )
    return remaining, len(shared)


def _draw_texts(first_texts: pl.Series, share: float) -> np.ndarray:
    """Return for each row whether its first text is among a random share of them, which is always the same.

    Texts are drawn, and not rows, so that the pairs that share a first text stay together.
    """
    text_of_row = first_texts.rank("dense").cast(pl.Int64).to_numpy() - 1
    text_count = first_texts.n_unique()
    return np.random.default_rng(0).permutation(text_count)[text_of_row] < share * text_count
