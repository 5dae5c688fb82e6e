"""The rows that a repair fits on, chooses on and is scored on. They share no text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.cues.cue import BOTH, EditableCue, texts_of
from shortcut_probe.cues.redrawing import without_cues
from shortcut_probe.errors import UserError, counted
from shortcut_probe.probes.separability import assign_folds
from shortcut_probe.stats import MIN_GROUP

MIN_ROWS = 2 * MIN_GROUP


@dataclass(frozen=True)
class RepairRows:
    train: pl.DataFrame
    validation: pl.DataFrame
    test: pl.DataFrame


def split_rows(inputs: Inputs, cues: Sequence[EditableCue], seed: int) -> RepairRows:
    def plain(rows: pl.DataFrame) -> pl.DataFrame:
        """Two texts that differ only by a cue are one."""
        return without_cues(rows, cues).with_columns(pl.col("text", "text_pair").str.to_lowercase())

    data, train, has_train = inputs.data, inputs.train.rows, "train" in inputs.files
    data = data.with_columns(split_group=plain(data)["text"].rank("dense").cast(pl.Int64))
    # Without --train, at least half of the file is left to train on.
    parts = 2 if has_train or len(train) >= 2 * len(data) else 4
    folds = assign_folds(data["split_group"].to_numpy(), parts, seed)
    validation, test = data.filter(folds == 0), data.filter(folds == 1)
    if min(len(validation), len(test)) < MIN_ROWS:
        raise UserError(
            f"{inputs.files['data'].name} has {len(data):,} usable rows, but a repair needs "
            f"{parts * MIN_ROWS} with different texts: {MIN_ROWS} to choose a model on, and {MIN_ROWS} to "
            "score it. Give more."
        )
    held, own = plain(pl.concat([validation, test])), plain(train)
    # Pairs of one file that share a first text stay together. Between files, that was the user's choice.
    is_held = texts_of(own, BOTH if has_train else "text").is_in(
        texts_of(held, BOTH if has_train else "text").implode()
    )
    if has_train and is_held.any():
        if is_held.sum() > len(train) / 2:
            raise UserError(
                f"Most rows of {inputs.train.name} are also in {inputs.files['data'].name}, so a repair "
                "could not be proved. Give as --data rows that the model was not trained on."
            )
        shared = counted(int(is_held.sum()), "row of --train is", "rows of --train are")
        inputs.notes.append(f"{shared} also in --data. Such rows were not trained on.")
    train = train.filter(~is_held)
    return RepairRows(
        train.with_columns(split_group=np.asarray(train["text"].rank("dense"), np.int64)), validation, test
    )
