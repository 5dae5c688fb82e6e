"""Reading a source's splits from Parquet files or from a Hugging Face repository."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from shortcut_probe.data.rows import Split
from shortcut_probe.errors import UserError, first_line


def read_parquet(path: Path) -> Split:
    try:
        with path.open("rb") as file:  # polars would read * and [ in a path as a pattern
            table = pl.read_parquet(file)
            file.seek(0)
            metadata = pl.read_parquet_metadata(file)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise UserError(
            f"{path} is not a whole Parquet file ({first_line(error)}). Copy or export it again."
        ) from None
    # `datasets` records what its label ids mean.
    features = json.loads(metadata.get("huggingface", "{}")).get("info", {}).get("features", {})
    return Split(table, str(path), features.get("label", {}).get("names"))


def read_repository(
    repository: str,
    config: str | None,
    commit: str | None,
    required: Sequence[str],
    optional: Sequence[str],
    renamed: Mapping[str, str],
) -> dict[str, Split]:
    """`repository` is a hub id, or the folder of a copy.

    `renamed` has its names for our splits and columns.
    """
    import datasets  # slow to import, and needed by no other path

    subject = f"The data set {repository}" + (f" ({config})" if config else "")
    try:
        loaded = datasets.load_dataset(repository, config, revision=commit)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise UserError(
            f"{subject} could not be loaded: {first_line(error)}. "
            "Without internet, set data_dir to a folder of Parquet files."
        ) from None
    splits = {}
    for name in (*required, *optional):
        if (rows := loaded.get(renamed.get(name, name), loaded.get(name))) is not None:
            for ours, theirs in renamed.items():
                if theirs in rows.column_names:
                    rows = rows.remove_columns([ours] * (ours in rows.column_names)).rename_column(
                        theirs, ours
                    )
            names = getattr(rows.features.get("label"), "names", None)
            splits[name] = Split(
                pl.DataFrame(rows.with_format("arrow")[:]), f"{subject}, split {name},", names
            )
        elif name in required:
            raise UserError(
                f"{subject} has no split '{name}', only {', '.join(loaded)}. Correct the `hub` key."
            )
    return splits
