"""The study that retrains a model whose head alone cannot be repaired."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.suspects import most_enriched
from shortcut_probe.cues.cue import NEGATION, Cue
from shortcut_probe.cues.edits import phrase_pattern
from shortcut_probe.data.reading.labelled import OTHER, LabelledFile
from shortcut_probe.repairs.registry import METHODS

TINY = 1e-6  # between "at least" and a study's "above"
MAX_TRAIN, MAX_PROBE = 10_000, 200
HEADING = """\
# Retrains on your rows with each method, and compares them. In a folder from `shortcut-probe init`:
#     snakemake --configfile THIS_FILE
# Each run gets a new head. To start from the model as it was before fine-tuning, name that under `models`.
# A fifth of the rows is set aside for scoring. To use another file, add it to the source as `validation`.
"""


def retraining_study(request: Request, train: LabelledFile, cue: Cue) -> str:
    if cue.type == "overlap" and cue.value[0] == "at most":
        cue = Cue("overlap", ("at least", cue.value[1] + TINY))
    is_injected = cue.type == "case" and cue.value != "capital"
    cue = Cue("case", "upper") if is_injected else cue
    marks = cue.marks(train.rows)
    label = most_enriched(marks, train.rows["label"])
    agrees = marks == (train.rows["label"] == label).to_numpy()
    ratio = round(float(agrees.mean()), 2)
    sizes = _sizes(train, agrees, ratio, is_injected)

    source: dict[str, Any] = {
        "train": _absolute(request.train or request.data),
        "text": train.text_columns,
        "label": train.label_column,
    }
    source |= {
        key: value
        for key in ("no_label", "encoding", "part")
        if (value := getattr(request.options, key)) is not None
    }
    if is_injected:
        shortcut: dict[str, Any] = {"shortcuts": ["capitalization"], "capitalization": {"label": label}}
    elif cue.type == "overlap":
        shortcut = {
            "shortcuts": ["lexical_overlap"],
            "lexical_overlap": {"label": label, "threshold": round(cue.value[1] - TINY, 6)},
        }
    else:
        shortcut = {"shortcuts": ["mine"], "cues": {"mine": _as_config(cue) | {"label": label}}}
    config = {
        "name": "retrain",
        "sources": {"mine": source},
        "source": "mine",
        "models": [_absolute(request.model)],
        **shortcut,
        "ratios": [ratio],
        "methods": [name for name, method in METHODS.items() if not method.refits],
        "sizes": sizes,
        "cdre": {"warmup_steps": min(50, sizes["train"] // 64)},
    }
    return HEADING + yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _sizes(train: LabelledFile, agrees: np.ndarray, ratio: float, is_injected: bool) -> dict[str, int]:
    """Well within what the rarest group allows. A cue that is written into the rows has no rare group."""
    probe, size = len(agrees) // 24, len(agrees) // 2
    if not is_injected:
        labels = train.rows["label"].to_numpy()
        agreeing, conflicting = (
            min(int((labels[rows] == name).sum()) for name in train.labels) for rows in (agrees, ~agrees)
        )
        probe = min(agreeing, conflicting) // 2
        size = int(
            0.35 * len(train.labels) * min(agreeing / max(ratio, 0.01), conflicting / max(1 - ratio, 0.01))
        )
    probe = max(20, min(MAX_PROBE, probe) // 4 * 4)
    return {"train": max(64, min(MAX_TRAIN, size)), "probe": probe, "pool": probe}


def _absolute(name: str) -> str:
    return str(Path(name).expanduser().resolve()) if Path(name).expanduser().exists() else name


def _as_config(cue: Cue) -> dict[str, str]:
    """A study's regex sees both texts of a pair, with a line break between them."""
    if cue.type == "column":
        return {"column": cue.field.removeprefix(OTHER), "value": cue.value}
    if cue.type in ("function", "regex"):
        return {cue.type: cue.value}
    start = r"\n" if cue.field == "text_pair" else r"\A"
    if cue.type == "case":
        return {"regex": start + r"[\W\d_]*[A-Z].*[a-z]"}
    if cue.type == "length":
        side, words = cue.value
        longer = rf"(?:[^\w\n]*\w\S*(?!\S)){{{words + (side == 'at most')}}}"
        return {"regex": start + (longer if side == "at least" else f"(?!{longer})")}
    pattern = (
        NEGATION.removeprefix("(?i)") if cue.type == "negation" else re.sub(r"^\^", "", phrase_pattern(cue))
    )
    return {"regex": f"(?im){start}{'' if cue.type == 'opening' else '.*'}(?:{pattern})"}
