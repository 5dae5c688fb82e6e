"""The rows that a repair fits on, chooses on and is scored on. They share no text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.to_label import sample_of
from shortcut_probe.cues.cue import BOTH, EditableCue, texts_of
from shortcut_probe.cues.redrawing import cue_values, without_cues
from shortcut_probe.data.repeats import TEXTS
from shortcut_probe.effects.contrasts import FEWEST, Target, editable
from shortcut_probe.errors import UserError, counted
from shortcut_probe.probes.separability import assign_folds, family_folds
from shortcut_probe.stats import MIN_GROUP

MIN_ROWS = 2 * MIN_GROUP


@dataclass(frozen=True)
class RepairRows:
    train: pl.DataFrame
    validation: pl.DataFrame
    test: pl.DataFrame
    production: pl.DataFrame  # with no labels, and perhaps no rows
    moved: pl.DataFrame  # from the validation rows to the training rows


def split_rows(inputs: Inputs, targets: Sequence[Target], seed: int) -> RepairRows:
    cues, labelled = editable(targets), _labelled(inputs)
    validation, test, strata = _held_out(inputs, targets, labelled, seed)
    held = _plain(pl.concat([validation, test]), cues)

    def unseen(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(~_is_among(_plain(rows, cues), held, BOTH))

    train, production = _training_rows(inputs, held, cues), test.clear()
    if inputs.production is not None:
        production = unseen(inputs.production.filter(stands_for=0).drop("stands_for", "repeats"))
    if inputs.labels:
        inputs.notes.append("The rows of --labelled that were drawn at random only test the new model.")
    if len(labelled := unseen(labelled)):
        train = _joined(train, labelled)
        inputs.notes.append(f"{counted(len(labelled), 'row')} of --labelled went into the training rows.")
    production = production.join(train, TEXTS, "anti", nulls_equal=True, maintain_order="left")
    is_moved = np.zeros(len(validation), dtype=bool)
    if "train" in inputs.files and any(_can_spare(validation, train, target) for target in targets):
        is_moved = family_folds(validation["split_group"].to_numpy(), strata, 2, seed) == 0
        train = _joined(train, validation.filter(is_moved))
        inputs.notes.append(
            f"{is_moved.sum():,} rows of --data went into the training rows, which have few that conflict."
        )
    train = train.with_columns(split_group=np.asarray(train["text"].rank("dense"), np.int64))
    production = production.with_columns(label=pl.lit(None, pl.String))
    return RepairRows(train, validation.filter(~is_moved), test, production, validation.filter(is_moved))


def _held_out(
    inputs: Inputs, targets: Sequence[Target], labelled: pl.DataFrame, seed: int
) -> tuple[pl.DataFrame, pl.DataFrame, np.ndarray]:
    """The validation rows, the test rows, and the strata of the first."""
    data, cues = inputs.data, editable(targets)
    # They teach more than they prove, so they are held out only if no model could be judged without them.
    if any(not t.is_edited and t.fewest_in(data) < FEWEST for t in targets):
        data = _joined(data, labelled[::2])
    data = data.with_columns(split_group=_plain(data, cues)["text"].rank("dense").cast(pl.Int64))
    # Without --train, at least half of the file is left to train on.
    parts = 2 if "train" in inputs.files or len(inputs.train.rows) >= 2 * len(data) else 4
    # Rows that conflict are few, so each part gets its share of them.
    strata = cue_values(data, [t.cue for t in targets]) * len(data) + data["label"].rank("dense").to_numpy()
    families, needs_real_rows = data["split_group"].to_numpy(), len(cues) < len(targets)
    folds = (
        family_folds(families, strata, parts, seed)
        if needs_real_rows
        else assign_folds(families, parts, seed)
    )
    validation, test = data.filter(folds == 0), data.filter(folds == 1)
    if min(len(validation), len(test)) < MIN_ROWS:
        raise UserError(
            f"{inputs.files['data'].name} has {len(data):,} usable rows, but a repair needs "
            f"{parts * MIN_ROWS} with different texts: {MIN_ROWS} to choose a model on, and {MIN_ROWS} to "
            "score it. Give more."
        )
    return validation, test, strata[folds == 0]


def _training_rows(inputs: Inputs, held: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    train, has_train = inputs.train.rows, "train" in inputs.files
    # Pairs of one file that share a first text stay together. Between files, that was the user's choice.
    is_held = _is_among(_plain(train, cues), held, BOTH if has_train else "text")
    if has_train and is_held.any():
        if is_held.sum() > len(train) / 2:
            raise UserError(
                f"Most rows of {inputs.train.name} are also in {inputs.files['data'].name}, so a repair "
                "could not be proved. Give as --data rows that the model was not trained on."
            )
        shared = counted(int(is_held.sum()), "row of --train is", "rows of --train are")
        inputs.notes.append(f"{shared} also in --data. Such rows were not trained on.")
    return train.filter(~is_held)


def _plain(rows: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """Two texts that differ only by a cue are one."""
    return without_cues(rows, cues).with_columns(pl.col("text", "text_pair").str.to_lowercase())


def _is_among(rows: pl.DataFrame, others: pl.DataFrame, field: str) -> pl.Series:
    return texts_of(rows, field).is_in(texts_of(others, field).implode())


def _joined(rows: pl.DataFrame, more: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([rows, more], how="diagonal_relaxed").select(rows.columns)


def _can_spare(validation: pl.DataFrame, train: pl.DataFrame, target: Target) -> bool:
    """Would half of its conflicting rows add much to those of `train`, and leave enough to choose on?"""
    if target.is_edited or not target.cue.can_detect(train):
        return False
    own, theirs = map(target.conflicts_in, (validation, train))
    return any(own[has] >= max(MIN_ROWS, theirs[has]) for has in own)


def _labelled(inputs: Inputs) -> pl.DataFrame:
    """Return the rows of --labelled that may be trained on, with any other columns of --unlabelled.

    Those of a random sample are left out, since they test the new model. The rows' numbers are negative, to
    tell them from --data's.
    """
    if "labelled" not in inputs.files:
        return inputs.data.clear()
    file = inputs.files["labelled"]
    rows = file.rows.join(sample_of(file), TEXTS, "anti", nulls_equal=True, maintain_order="left")
    rows = rows.select(-pl.col("row").cast(pl.Int64), *TEXTS, "label")
    cells = inputs.files["unlabelled"].rows.drop("row", "label").unique(TEXTS, keep="first")
    return rows.join(cells, TEXTS, "left", nulls_equal=True, maintain_order="left")
