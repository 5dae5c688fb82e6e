"""The rows that a repair fits on, chooses on and is scored on. They share no text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.cues.cue import BOTH, texts_of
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
    cues = editable(targets)

    def plain(rows: pl.DataFrame) -> pl.DataFrame:
        """Two texts that differ only by a cue are one."""
        return without_cues(rows, cues).with_columns(pl.col("text", "text_pair").str.to_lowercase())

    data, train, has_train = inputs.data, inputs.train.rows, "train" in inputs.files
    labelled = _labelled(inputs)
    # They teach more than they prove, so they are held out only if no model could be judged without them.
    if any(not t.is_edited and t.fewest_in(data) < FEWEST for t in targets):
        data = pl.concat([data, labelled[::2]], how="diagonal_relaxed").select(data.columns)
    data = data.with_columns(split_group=plain(data)["text"].rank("dense").cast(pl.Int64))
    # Without --train, at least half of the file is left to train on.
    parts = 2 if has_train or len(train) >= 2 * len(data) else 4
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

    def unseen(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(~texts_of(plain(rows), BOTH).is_in(texts_of(held, BOTH).implode()))

    train, production = train.filter(~is_held), data.clear()
    if inputs.production is not None:
        production = unseen(inputs.production.filter(stands_for=0).drop("stands_for"))
    if len(labelled := unseen(labelled)):
        train = pl.concat([train, labelled], how="diagonal_relaxed").select(train.columns)
        inputs.notes.append(f"{counted(len(labelled), 'row')} of --labelled went into the training rows.")
    production = production.join(train, TEXTS, "anti", nulls_equal=True, maintain_order="left")
    is_moved = np.zeros(len(validation), dtype=bool)
    if has_train and any(_can_spare(validation, train, target) for target in targets):
        is_moved = family_folds(families[folds == 0], strata[folds == 0], 2, seed) == 0
        train = pl.concat([train, validation.filter(is_moved)], how="diagonal_relaxed").select(train.columns)
        inputs.notes.append(
            f"{is_moved.sum():,} rows of --data went into the training rows, which have few that conflict."
        )
    train = train.with_columns(split_group=np.asarray(train["text"].rank("dense"), np.int64))
    production = production.with_columns(label=pl.lit(None, pl.String))
    return RepairRows(train, validation.filter(~is_moved), test, production, validation.filter(is_moved))


def _can_spare(validation: pl.DataFrame, train: pl.DataFrame, target: Target) -> bool:
    """Would half of its conflicting rows add much to those of `train`, and leave enough to choose on?"""
    if target.is_edited or not target.cue.can_detect(train):
        return False
    own, theirs = map(target.conflicts_in, (validation, train))
    return any(own[has] >= max(MIN_ROWS, theirs[has]) for has in own)


def _labelled(inputs: Inputs) -> pl.DataFrame:
    """With any other columns of --unlabelled. Their numbers are negative, to tell them from --data's."""
    if "labelled" not in inputs.files:
        return inputs.data.clear()
    rows = inputs.files["labelled"].rows.select(-pl.col("row").cast(pl.Int64), *TEXTS, "label")
    cells = inputs.files["unlabelled"].rows.drop("row", "label").unique(TEXTS, keep="first")
    return rows.join(cells, TEXTS, "left", nulls_equal=True, maintain_order="left")
