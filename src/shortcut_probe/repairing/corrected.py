"""Correcting the training rows so that the cues no longer predict the label, and writing them to files.

A cue that can be edited is *redrawn*: it is taken out of every row, and written into a random half of each
label's rows. The other cues sort the rows into *groups*, which are balanced by weighting or resampling them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from shortcut_probe.cues.redrawing import redrawn
from shortcut_probe.data.reading.labelled import LabelledFile, other_columns
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.effects.contrasts import Target, editable_cues
from shortcut_probe.repairing.groups import group_cues, group_numbers
from shortcut_probe.repairing.result import TRAIN, WEIGHTED
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.stats import systematic_sample, unbiasing_weights

MAX_GROWTH = 3  # resampling gives at most this many times as many rows
# This is shown to a user whose model the repair could not train.
CODE_FOR_WEIGHTED_ROWS = f"""\
import numpy as np, pandas as pd
rows = pd.read_csv("{WEIGHTED}", keep_default_na=False)
# Any model: weight each row's loss.
weights = rows["weight"].to_numpy()
# Better, for a network: add these to the logits, in training only.
# Their columns are the labels, in sorted order.
counts = pd.crosstab(rows["group"], rows["label"]) + 0.5
offsets = np.log(counts / counts.sum()).loc[rows["group"]].to_numpy()
# loss = cross_entropy(logits + offsets[batch], labels[batch])"""


def balancing_weights(rows: pl.DataFrame, targets: Sequence[Target]) -> np.ndarray:
    """Return a weight for each row, under which the groups are independent of the label."""
    return unbiasing_weights(rows["label"].to_numpy(), group_numbers(rows, targets))


def balanced_subsample(rows: pl.DataFrame, targets: Sequence[Target]) -> np.ndarray:
    """Return shuffled row numbers, none of them twice, among which the groups say little about the label."""
    weights = balancing_weights(rows, targets)
    return _shuffled_sample(weights, int(weights.sum() / weights.max()))


def oversampled(rows: pl.DataFrame, targets: Sequence[Target]) -> pl.DataFrame:
    """Repeat the rows of rare groups until the groups say little about the label. No text is edited."""
    if not group_cues(targets):
        return rows
    weights = balancing_weights(rows, targets)
    # At the first of these sizes, even the lightest row is drawn once.
    size = min(weights.sum() / weights.min(), MAX_GROWTH * len(rows))
    return rows[_shuffled_sample(weights, int(np.ceil(size)))]


def corrected_rows(rows: pl.DataFrame, targets: Sequence[Target]) -> pl.DataFrame:
    """Return rows in which no target predicts the label, by oversampling groups and redrawing other cues."""
    return redrawn(oversampled(rows, targets), editable_cues(targets))


def _shuffled_sample(weights: np.ndarray, size: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.permutation(systematic_sample(weights, size, rng))


def write_corrected_rows(
    rows: pl.DataFrame,
    targets: Sequence[Target],
    file: LabelledFile,
    users_labels: Mapping[str, str],
    folder: Path,
) -> None:
    """Write train.csv and weighted.csv, for users who train with their own code.

    train.csv has the corrected rows under the columns of the user's `file`. weighted.csv has each row once,
    with its group and its weight. `users_labels` maps the model's names for the labels back to the user's.
    """
    texts = TEXT_COLUMNS[: len(file.text_columns)]
    label = pl.col("label").replace(dict(users_labels))

    columns = dict(zip(file.text_columns, texts, strict=True))  # our name for each of the user's columns
    columns |= {file.label_column: "label"} | other_columns(rows)
    train = corrected_rows(rows, targets).with_columns(label)
    write_csv(train.select(pl.col(ours).alias(theirs) for theirs, ours in columns.items()), folder / TRAIN)

    weighted = redrawn(rows, editable_cues(targets)).select(
        *texts, label, group=group_numbers(rows, targets), weight=balancing_weights(rows, targets).round(4)
    )
    write_csv(weighted.cast(pl.String), folder / WEIGHTED)
