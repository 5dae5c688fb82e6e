"""Writing the config of a study that retrains a model whose head alone cannot be repaired.

The study trains on the user's own rows with each method, and compares the methods. Its training set has the
same bias as those rows. A row *agrees* with the cue if it has both the cue and the cue's label, or neither,
and the study's *ratio* is the share of rows that agree. Besides its training set, a study draws two small
balanced sets: the *probe* rows, and the *pool* that some methods use.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import yaml

from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.data.reading.label_cells import class_names, no_label_keys
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.discovery.links import most_enriched
from shortcut_probe.training import recipe
from shortcut_probe.training.registry import METHODS

MIN_TRAIN_ROWS = 64
MIN_PROBE_ROWS = 20
MAX_PROBE_ROWS = 200
TRAINABLE_SHARE = 0.8  # of the rows; the study sets the rest aside for scoring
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
    """Return the study's config as YAML. `width` is the model's hidden size, which sets the learning rate."""
    has_cue = cue.detect(train.rows)
    label = most_enriched(has_cue, train.rows["label"])
    agrees = has_cue == (train.rows["label"] == label).to_numpy()
    ratio = round(float(agrees.mean()), 2)
    is_edited = isinstance(cue, EditableCue)
    if is_edited:
        train_rows, probe_rows = _sizes_for_edits(train, label)
    else:
        train_rows, probe_rows = _sizes_for_real_rows(train, agrees, ratio)
    train_rows = max(MIN_TRAIN_ROWS, train_rows)

    config: dict[str, Any] = {
        "name": "retrain",
        "sources": {"mine": _source(train, options)},
        "source": "mine",
        "models": [_absolute(checkpoint)],
    }
    if allow_pickle:
        config["allow_pickle"] = True
    config |= {
        "cues": {"mine": {"cue": cue.spec(len(train.text_columns) > 1), "label": label, "edit": is_edited}},
        "shortcuts": ["mine"],
        "ratios": [ratio],
        "methods": [name for name, method in METHODS.items() if not method.refits],
        "sizes": {"train": train_rows, "probe": probe_rows, "pool": probe_rows},
        "training": {
            "batch_size": recipe.BATCH_SIZE,
            "accumulation": 1,
            "learning_rate": recipe.learning_rate_for(width),
        },
        "cdre": {"warmup_steps": min(50, train_rows // 64)},
    }
    return HEADING + yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _source(train: LabelledFile, options: ReadOptions) -> dict[str, Any]:
    """Return the entry under `sources` with which the study reads the file as the audit did."""
    source = {key: value for key, value in vars(options).items() if value is not None and key != "classes"}
    # A study knows no model's classes, so it must be told that a class such as `none` is one.
    if class_names(train.labels, options, []).keys() != train.labels.keys():
        markers = no_label_keys(replace(options, classes=[*train.labels]))
        source["no_label"] = sorted(markers - {""})
    return source | {"train": _absolute(train.name), "text": train.text_columns, "label": train.label_column}


def _sizes_for_edits(train: LabelledFile, label: str) -> tuple[int, int]:
    """Return the numbers of training and probe rows, for a cue that the study writes into the texts.

    Any row can then agree or conflict, so only the rarer of the cue's label and all the others sets a limit.
    The sizes stay well within it.
    """
    texts = pl.concat_str("text", "text_pair", ignore_nulls=True).str.to_lowercase()
    distinct = train.rows.unique(texts, keep="first")
    with_label = len(distinct.filter(label=label))
    rarer = min(with_label, len(distinct) - with_label)
    probe_rows = _valid_probe_size(min(len(train.rows) // 24, rarer // 8))
    # The pool and the probe rows take as many from the cue's label as from all the others, so the rarer
    # those are, the more rows must be kept back.
    kept_back = max(4 * probe_rows, int(1.5 * probe_rows * len(train.rows) / rarer) + 20)
    return int(TRAINABLE_SHARE * len(distinct)) - kept_back, probe_rows


def _sizes_for_real_rows(train: LabelledFile, agrees: np.ndarray, ratio: float) -> tuple[int, int]:
    """Return the numbers of training and probe rows, for a cue that the study can only select rows by.

    The sizes stay well within what the label with the fewest agreeing or conflicting rows allows.
    """
    labels = train.rows["label"].to_numpy()
    agreeing = min(int(np.sum(labels[agrees] == label)) for label in train.labels)
    conflicting = min(int(np.sum(labels[~agrees] == label)) for label in train.labels)
    most_of_each_label = min(agreeing / max(ratio, 0.01), conflicting / max(1 - ratio, 0.01))
    train_rows = int(0.35 * len(train.labels) * most_of_each_label)
    return train_rows, _valid_probe_size(min(agreeing, conflicting) // 2)


def _valid_probe_size(rows: int) -> int:
    """Bring a size within the limits, as a multiple of the four combinations of label and cue."""
    return max(MIN_PROBE_ROWS, min(MAX_PROBE_ROWS, rows) // 4 * 4)


def _absolute(name: str) -> str:
    """Return a path that works from any folder. A name that is no path, such as a hub id, stays as it is."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name
