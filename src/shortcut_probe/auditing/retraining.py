"""The study that retrains a model whose head alone cannot be repaired."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.data.reading.classes import class_names, markers_of
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.discovery.links import most_enriched
from shortcut_probe.training import recipe
from shortcut_probe.training.registry import METHODS

MAX_PROBE = 200
HEADING = """\
# Retrains on your rows with each method, and compares them. In a folder from `shortcut-probe init`:
#     snakemake --configfile THIS_FILE
# Each run gets a new head. To start from the model as it was before fine-tuning, name that under `models`.
# A fifth of the rows is set aside for scoring. To use another file, add it to the source as `validation`.
"""


def retraining_study(
    checkpoint: str,
    width: int,
    options: ReadOptions,
    train: LabelledFile,
    cue: Cue,
    allow_pickle: bool = False,
) -> str:
    mask, is_edited = cue.detect(train.rows), isinstance(cue, EditableCue)
    label = most_enriched(mask, train.rows["label"])
    agrees = mask == (train.rows["label"] == label).to_numpy()
    ratio = round(float(agrees.mean()), 2)
    sizes = _sizes(train, label, agrees, ratio, is_edited)

    source = {key: value for key, value in vars(options).items() if value is not None and key != "classes"}
    # A study knows no model's classes, so it must be told that a class such as `none` is one.
    if class_names(train.labels, options, []).keys() != train.labels.keys():
        source["no_label"] = sorted(markers_of(replace(options, classes=[*train.labels])) - {""})
    source |= {"train": _absolute(train.name), "text": train.text_columns, "label": train.label_column}
    config = {
        "name": "retrain",
        "sources": {"mine": source},
        "source": "mine",
        "models": [_absolute(checkpoint)],
        **({"allow_pickle": True} if allow_pickle else {}),
        "cues": {"mine": {"cue": cue.spec(len(train.text_columns) > 1), "label": label, "edit": is_edited}},
        "shortcuts": ["mine"],
        "ratios": [ratio],
        "methods": [name for name, method in METHODS.items() if not method.refits],
        "sizes": sizes,
        "training": {
            "batch_size": recipe.BATCH_SIZE,
            "accumulation": 1,
            "learning_rate": recipe.learning_rate_for(width),
        },
        "cdre": {"warmup_steps": min(50, sizes["train"] // 64)},
    }
    return HEADING + yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _sizes(
    train: LabelledFile, label: str, agrees: np.ndarray, ratio: float, is_edited: bool
) -> dict[str, int]:
    """Well within what the rarest group allows. A cue that is written into the rows has no rare group."""
    if is_edited:
        texts = pl.concat_str("text", "text_pair", ignore_nulls=True).str.to_lowercase()
        rows = train.rows.unique(texts, keep="first")
        distinct, rarer = (
            len(rows),
            min(len(rows.filter(label=label)), len(rows.filter(pl.col("label") != label))),
        )
        # The pool and the probe rows take as many from the cue's label as from all the others.
        probe, size = min(len(agrees) // 24, rarer // 8), int(0.8 * distinct)
        size -= max(4 * _sized(probe), int(1.5 * _sized(probe) * len(agrees) / rarer) + 20)
    else:
        labels = train.rows["label"].to_numpy()
        agreeing, conflicting = (
            min(int((labels[rows] == name).sum()) for name in train.labels) for rows in (agrees, ~agrees)
        )
        probe = min(agreeing, conflicting) // 2
        size = int(
            0.35 * len(train.labels) * min(agreeing / max(ratio, 0.01), conflicting / max(1 - ratio, 0.01))
        )
    return {"train": max(64, size), "probe": _sized(probe), "pool": _sized(probe)}


def _sized(probe: int) -> int:
    return max(20, min(MAX_PROBE, probe) // 4 * 4)


def _absolute(name: str) -> str:
    return str(Path(name).expanduser().resolve()) if Path(name).expanduser().exists() else name
