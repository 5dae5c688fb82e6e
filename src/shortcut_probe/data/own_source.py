"""A user's labelled files as a source."""

import numpy as np
import polars as pl

from shortcut_probe.data.labels import match_labels
from shortcut_probe.data.reading.labelled import LabelledFile, require_same_shape
from shortcut_probe.errors import UserError


def own_rows(files: dict[str, LabelledFile], validation_share: float) -> pl.DataFrame:
    """The rows of `train` and `validation`, with `id` and `split`, and the first's spelling of each label."""
    train, tables = files["train"], []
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
    # By text, so that the pairs that share a first text stay on one side.
    groups, count = rows["text"].rank("dense").to_numpy() - 1, rows["text"].n_unique()
    aside = np.random.default_rng(0).permutation(count)[groups] < validation_share * count
    return pl.concat([rows.filter(~aside), rows.filter(aside).with_columns(split=pl.lit("validation"))])
