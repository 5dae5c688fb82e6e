"""Reading a source's splits from Parquet files or from a Hugging Face repository."""

import json
from collections.abc import Sequence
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
    repository: str, config: str, commit: str | None, splits: Sequence[str]
) -> dict[str, Split]:
    """`repository` is a hub id, or the folder of a copy. Only the first two splits are required."""
    import datasets  # slow to import, and needed by no other path

    try:
        loaded = datasets.load_dataset(repository, config, revision=commit)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise UserError(
            f"The data set {repository} ({config}) could not be loaded: {first_line(error)}. "
            "Without internet, set data_dir to a folder of Parquet files."
        ) from None
    if missing := [split for split in splits[:2] if split not in loaded]:
        raise UserError(
            f"The data set {repository} ({config}) has no split '{missing[0]}', only {', '.join(loaded)}. "
            "Correct the `hub` key."
        )
    return {
        split: Split(
            pl.DataFrame(loaded[split].with_format("arrow")[:]),
            f"{repository} ({config}, {split})",
            getattr(loaded[split].features.get("label"), "names", None),
        )
        for split in splits
        if split in loaded
    }
