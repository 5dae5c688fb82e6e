"""A user's labelled files as a source."""

from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.labels import match_labels
from shortcut_probe.data.reading.labelled import LabelledFile, read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import UserError


def read_own_source(
    paths: dict[str, str], options: dict[str, Any], commits: dict[str, str]
) -> tuple[pl.DataFrame, dict[str, LabelledFile]]:
    """Rows with `id` and `split`, and each file as it was read."""
    shared: dict[str, Any] = {key: options[key] for key in ("label", "no_label", "encoding")} | {
        "text": options["text"] or ()
    }
    parts = {"train": options["part"], "validation": options["validation_part"]}
    files = {
        split: read_labelled(path, ReadOptions(**shared, part=parts[split]), commits.get(split))
        for split, path in paths.items()
    }
    train = files["train"]
    tables = {
        split: file.rows.with_columns(id=pl.format(f"{split}:{{}}", "row")).drop("row")
        for split, file in files.items()
    }
    if "validation" in files:
        tables["validation"] = in_terms_of(
            train, files["validation"], paths["validation"], tables["validation"]
        )
    else:
        # By text, so that the pairs that share a first text stay on one side.
        groups = tables["train"]["text"].rank("dense").to_numpy() - 1
        aside = np.random.default_rng(0).permutation(groups.max() + 1)[groups] < options[
            "validation_share"
        ] * (groups.max() + 1)
        tables = {"train": tables["train"].filter(~aside), "validation": tables["train"].filter(aside)}
    return pl.concat(
        [rows.with_columns(split=pl.lit(split)) for split, rows in tables.items()], how="diagonal"
    ), files


def in_terms_of(train: LabelledFile, other: LabelledFile, path: str, rows: pl.DataFrame) -> pl.DataFrame:
    """The other file's rows, with the training file's spelling of each label."""
    if len(other.text_columns) != len(train.text_columns):
        raise UserError(
            f"{path} has {len(other.text_columns)} text columns, and the training file "
            f"{len(train.text_columns)}. Name the `text` columns."
        )
    names = match_labels(other.labels, list(train.labels))
    if unknown := [name for name in other.labels if name not in names]:
        raise UserError(
            f"{path} has the label '{unknown[0]}', but the training file has {', '.join(train.labels)}. "
            "Spell them alike."
        )
    return rows.with_columns(pl.col("label").replace(names))
