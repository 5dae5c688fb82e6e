"""The rows of a built-in source, from a folder of Parquet files or from a Hugging Face repository."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from shortcut_probe.data.labels import match_labels
from shortcut_probe.data.reading.labelled import OTHER, LabelledFile, labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.tables import Table, read_table
from shortcut_probe.data.sources import Hub, Source
from shortcut_probe.errors import UserError, first_line

NOT_TEXT = {r'^\[".*"\]$': "holds lists", "\N{REPLACEMENT CHARACTER}": "is not UTF-8"}


def read_split(split: str, table: pl.DataFrame, source: Source) -> LabelledFile:
    """With the columns id, text, text_pair, label, the source's extra ones, and split. Labels are names."""
    columns = (*source.text_columns, "label", *source.extra_columns)
    if missing := [column for column in columns if column not in table]:
        raise UserError(
            f"it has no column '{missing[0]}'. It needs {', '.join(columns)}, and has "
            f"{', '.join(table.columns)}. Rename the columns."
        )
    file = labelled(Table(table), ReadOptions(source.text_columns, "label", no_label=("-1", "-")))
    for pattern, fault in NOT_TEXT.items():
        if table[columns[0]].str.contains(pattern).all():
            raise UserError(f"'{columns[0]}' {fault}. Store one string a row.")
    ids = {str(index): name for index, name in enumerate(source.labels)}
    names = match_labels(file.labels, source.labels, ids)
    if unknown := [name for name in file.labels if name not in names]:
        known = ", ".join(f"{index} or {name}" for index, name in ids.items())
        raise UserError(f"it has the label '{unknown[0]}'. Use {known}; or -1 for no label.")
    rows = file.rows.select(
        pl.format(f"{split}:{{}}", pl.col("row") - 1).alias("id"),
        "text",
        "text_pair",
        pl.col("label").replace(names),
        **{column: OTHER + column for column in source.extra_columns},
        split=pl.lit(split),
    )
    return replace(file, rows=rows)


def with_our_names(table: pl.DataFrame, hub: Hub) -> pl.DataFrame:
    return table.with_columns(**{ours: theirs for ours, theirs in hub.renamed.items() if theirs in table})


def repository_tables(
    repository: str, hub: Hub, commit: str | None, required: Sequence[str], optional: Sequence[str]
) -> dict[str, pl.DataFrame]:
    """Each split, under our names for it and its columns. `repository` may be the folder of a copy."""
    import datasets  # slow to import

    subject = f"The data set {repository}" + (f" ({hub.config})" if hub.config else "")
    try:
        is_copy = hub.config and repository != hub.id
        has_none = is_copy and datasets.get_dataset_config_names(repository, revision=commit) == ["default"]
        loaded: Any = datasets.load_dataset(repository, None if has_none else hub.config, revision=commit)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise UserError(
            f"{subject} could not be loaded: {first_line(error)}. "
            "Without internet, set data_dir to a folder of Parquet files."
        ) from None
    tables = {}
    for name in (*required, *optional):
        if (rows := loaded.get(hub.renamed.get(name, name), loaded.get(name))) is not None:
            tables[name] = with_our_names(read_table(rows, ReadOptions()).rows, hub)
        elif name in required:
            raise UserError(
                f"{subject} has no split '{name}', only {', '.join(loaded)}. Correct the `hub` key."
            )
    return tables
