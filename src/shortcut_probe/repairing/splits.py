"""Splitting the rows of a repair into those that it trains on, chooses a model on, and proves that model on.

No text is in two of these parts, and two texts that differ only by a cue or by letter case count as one. A
*target* is a cue to repair. A row *conflicts* with it if it has the cue without the cue's label, or that
label without the cue. Such rows are rare, and both training and proof depend on them, so each part gets some.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from shortcut_probe.auditing.reading.inputs import Inputs
from shortcut_probe.auditing.reading.to_label import random_sample
from shortcut_probe.cues.cue import BOTH, EditableCue, texts_of
from shortcut_probe.cues.redrawing import cue_values, without_cues
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.effects.contrasts import MIN_CELL_ROWS, Target, editable_cues
from shortcut_probe.errors import UserError, counted
from shortcut_probe.probes.separability import assign_folds, family_folds
from shortcut_probe.stats import MIN_GROUP

MIN_ROWS = 2 * MIN_GROUP  # for validation, and again for the test


@dataclass(frozen=True)
class RepairRows:
    """The parts of a repair's rows. A row with a negative number in `row` is from --labelled."""

    train: pl.DataFrame
    validation: pl.DataFrame
    test: pl.DataFrame
    production: pl.DataFrame  # texts of --unlabelled, with null labels. It is empty without that file.
    moved: pl.DataFrame  # validation rows that were given to training. They are in `train` too.

    @property
    def tables(self) -> list[pl.DataFrame]:
        """The parts that have any rows. A repair's key depends on their order."""
        return [table for table in vars(self).values() if len(table)]


class _HeldOutRows(NamedTuple):
    validation: pl.DataFrame
    test: pl.DataFrame
    strata: np.ndarray  # for each validation row, a number for its combination of label and cues


def split_rows(inputs: Inputs, targets: Sequence[Target], seed: int) -> RepairRows:
    """Split the rows, and add a note to `inputs` wherever some go where the user might not expect."""
    cues = editable_cues(targets)
    labelled = _trainable_labelled_rows(inputs)
    validation, test, strata = _hold_out(inputs, targets, labelled, seed)
    held_out = _normalised(pl.concat([validation, test]), cues)

    def not_held_out(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(~_is_among(_normalised(rows, cues), held_out, BOTH))

    train = _training_rows(inputs, held_out, cues)
    production = test.clear()
    if inputs.production is not None:
        # A row that stands for others is in the audit's random sample, which `adapting` has to itself.
        production = not_held_out(inputs.production.filter(stands_for=0).drop("stands_for", "repeats"))
    labelled = not_held_out(labelled)
    if len(labelled):
        train = _appended(train, labelled)
        inputs.notes.append(f"{counted(len(labelled), 'row')} of --labelled went into the training rows.")
    production = production.join(train, TEXT_COLUMNS, "anti", nulls_equal=True, maintain_order="left")

    is_moved = np.zeros(len(validation), dtype=bool)
    if "train" in inputs.files and any(_can_spare_conflicts(validation, train, target) for target in targets):
        is_moved = family_folds(validation["split_group"].to_numpy(), strata, 2, seed) == 0
        train = _appended(train, validation.filter(is_moved))
        inputs.notes.append(
            f"{is_moved.sum():,} rows of --data went into the training rows, since few of those conflict "
            "with the cue."
        )
    return RepairRows(
        train=train.with_columns(split_group=np.asarray(train["text"].rank("dense"), np.int64)),
        validation=validation.filter(~is_moved),
        test=test,
        production=production.with_columns(label=pl.lit(None, pl.String)),
        moved=validation.filter(is_moved),
    )


def _hold_out(inputs: Inputs, targets: Sequence[Target], labelled: pl.DataFrame, seed: int) -> _HeldOutRows:
    """Take the validation and test rows from --data. Rows with one first text stay together."""
    data = inputs.data
    cues = editable_cues(targets)
    # The rows of --labelled teach more than they prove, so half of them are held out only if no model could
    # be judged without them.
    if any(not target.is_edited and target.fewest_in(data) < MIN_CELL_ROWS for target in targets):
        data = _appended(data, labelled[::2])
    data = data.with_columns(split_group=_normalised(data, cues)["text"].rank("dense").cast(pl.Int64))
    split_groups = data["split_group"].to_numpy()
    # Without --train, at least half of the file is left to train on.
    parts = 2 if "train" in inputs.files or len(inputs.train.rows) >= 2 * len(data) else 4
    label_numbers = data["label"].rank("dense").to_numpy()
    strata = cue_values(data, [target.cue for target in targets]) * len(data) + label_numbers
    if len(cues) < len(targets):  # a cue cannot be edited, so each part needs its share of real conflicts
        folds = family_folds(split_groups, strata, parts, seed)
    else:
        folds = assign_folds(split_groups, parts, seed)
    validation = data.filter(folds == 0)
    test = data.filter(folds == 1)
    if min(len(validation), len(test)) < MIN_ROWS:
        raise UserError(
            f"{inputs.files['data'].name} has {len(data):,} usable rows, but a repair needs "
            f"{parts * MIN_ROWS} with different texts: {MIN_ROWS} to choose a model on, and {MIN_ROWS} to "
            "score it. Give more."
        )
    return _HeldOutRows(validation, test, strata[folds == 0])


def _training_rows(inputs: Inputs, held_out: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """Return the rows of --train, or else of --data, that are not among the normalised `held_out` rows."""
    train = inputs.train.rows
    has_train_file = "train" in inputs.files
    # Pairs of one file that share a first text stay together. Between files, that was the user's choice.
    is_held_out = _is_among(_normalised(train, cues), held_out, BOTH if has_train_file else "text")
    shared = int(is_held_out.sum())
    if has_train_file and shared:
        if shared > len(train) / 2:
            raise UserError(
                f"Most rows of {inputs.train.name} are also in {inputs.files['data'].name}, so a repair "
                "could not be proved. Give as --data rows that the model was not trained on."
            )
        subject = counted(shared, "row of --train is", "rows of --train are")
        inputs.notes.append(f"{subject} also in --data. Such rows were not trained on.")
    return train.filter(~is_held_out)


def _normalised(rows: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """Remove the cues and the letter case, so that two texts which differ only by those become equal."""
    return without_cues(rows, cues).with_columns(pl.col("text", "text_pair").str.to_lowercase())


def _is_among(rows: pl.DataFrame, others: pl.DataFrame, field: str) -> pl.Series:
    """Return a mask of the rows whose text is also in `others`. `field` says which text of a pair counts."""
    return texts_of(rows, field).is_in(texts_of(others, field).implode())


def _appended(rows: pl.DataFrame, more: pl.DataFrame) -> pl.DataFrame:
    """Return both tables as one, with the columns of the first."""
    return pl.concat([rows, more], how="diagonal_relaxed").select(rows.columns)


def _can_spare_conflicts(validation: pl.DataFrame, train: pl.DataFrame, target: Target) -> bool:
    """Return whether half of the conflicting validation rows would help training, and leave enough."""
    if target.is_edited or not target.cue.can_detect(train):
        return False
    in_validation = target.conflicts_in(validation)
    in_train = target.conflicts_in(train)
    return any(count >= max(MIN_ROWS, in_train[has_cue]) for has_cue, count in in_validation.items())


def _trainable_labelled_rows(inputs: Inputs) -> pl.DataFrame:
    """Return the rows of --labelled that may be trained on, with any other columns of --unlabelled.

    Those of a random sample are left out, since they score the new model. The rows' numbers are negative, to
    tell them from --data's.
    """
    if "labelled" not in inputs.files:
        return inputs.data.clear()
    file = inputs.files["labelled"]
    rows = file.rows.join(random_sample(file), TEXT_COLUMNS, "anti", nulls_equal=True, maintain_order="left")
    rows = rows.select(-pl.col("row").cast(pl.Int64), *TEXT_COLUMNS, "label")
    other_cells = inputs.files["unlabelled"].rows.drop("row", "label").unique(TEXT_COLUMNS, keep="first")
    return rows.join(other_cells, TEXT_COLUMNS, "left", nulls_equal=True, maintain_order="left")
