"""The corrected training rows, and the file that holds them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from shortcut_probe.cues.redrawing import redrawn
from shortcut_probe.data.reading.labelled import LabelledFile, other_columns
from shortcut_probe.data.repeats import TEXTS
from shortcut_probe.effects.contrasts import Target, editable
from shortcut_probe.repairing.folder import TRAIN, WEIGHTED
from shortcut_probe.repairing.grouping import group_cues, group_numbers
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.stats import resampled, unbiasing_weights

MAX_GROWTH = 3
HOW_TO_USE = f"""\
import numpy as np, pandas as pd
rows = pd.read_csv("{WEIGHTED}", keep_default_na=False)
# Any model: weight each row's loss.
weights = rows["weight"].to_numpy()
# Better, for a network: add these to the logits, in training only.
# Their columns are the labels, in sorted order.
counts = pd.crosstab(rows["group"], rows["label"]) + 0.5
offsets = np.log(counts / counts.sum()).loc[rows["group"]].to_numpy()
# loss = cross_entropy(logits + offsets[batch], labels[batch])"""


def groups_of(rows: pl.DataFrame, targets: Sequence[Target]) -> np.ndarray:
    cues = group_cues(targets)
    return group_numbers(rows, cues) if cues else np.zeros(len(rows), dtype=int)


def weights_of(rows: pl.DataFrame, targets: Sequence[Target]) -> np.ndarray:
    return unbiasing_weights(rows["label"].to_numpy(), groups_of(rows, targets))


def subsampled(rows: pl.DataFrame, targets: Sequence[Target]) -> np.ndarray:
    """Row numbers, none of them twice, among which the groups say little about the label."""
    weights, rng = weights_of(rows, targets), np.random.default_rng(0)
    return rng.permutation(resampled(weights, int(weights.sum() / weights.max()), rng))


def corrected(rows: pl.DataFrame, targets: Sequence[Target]) -> pl.DataFrame:
    """Editable cues are redrawn. For the others, the rows that conflict with them are repeated."""
    if group_cues(targets):
        weights, rng = weights_of(rows, targets), np.random.default_rng(0)
        size = int(np.ceil(min(weights.sum() / weights.min(), MAX_GROWTH * len(rows))))
        rows = rows[rng.permutation(resampled(weights, size, rng))]
    return redrawn(rows, editable(targets))


def write_rows(
    rows: pl.DataFrame, targets: Sequence[Target], file: LabelledFile, labels: Mapping[str, str], folder: Path
) -> None:
    """Both files have the user's names for the labels, by `labels`. The first has their columns too."""
    texts, as_theirs = TEXTS[: len(file.text_columns)], pl.col("label").replace(dict(labels))
    columns = (
        dict(zip(file.text_columns, texts, strict=True)) | {file.label_column: "label"} | other_columns(rows)
    )
    table = corrected(rows, targets).with_columns(as_theirs)
    write_csv(table.select(pl.col(ours).alias(name) for name, ours in columns.items()), folder / TRAIN)
    extra = {"group": groups_of(rows, targets), "weight": weights_of(rows, targets).round(4)}
    table = redrawn(rows, editable(targets)).select(*texts, as_theirs, **extra)
    write_csv(table.cast(pl.String), folder / WEIGHTED)
