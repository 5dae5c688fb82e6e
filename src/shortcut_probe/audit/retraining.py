"""The study that retrains a model whose head alone cannot be repaired."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import yaml

from shortcut_probe.audit.request import Request
from shortcut_probe.audit.suspects import Suspect
from shortcut_probe.cues.cue import NEGATION, Cue
from shortcut_probe.cues.edits import phrase_pattern
from shortcut_probe.data.reading.labelled import OTHER, LabelledFile
from shortcut_probe.study.registry import METHODS

MAX_TRAIN, MAX_PROBE = 10_000, 200
HEADING = """\
# Retrains on your rows with each method, and compares them. In a folder from `shortcut-probe init`:
#     snakemake --configfile THIS_FILE
# Each run gets a new head. To start from the model as it was before fine-tuning, name that under `models`.
"""


def retraining_study(request: Request, train: LabelledFile, suspect: Suspect, label: str) -> str:
    """`label` is the one that the cue points at, as `train` spells it."""
    cue, rows = suspect.cue, train.rows
    groups = rows.select("label", cue=pl.Series(cue.marks(rows))).group_by("label", "cue").len()
    agreeing = groups.filter((pl.col("label") == label) == pl.col("cue"))["len"]
    ratio = round(int(agreeing.sum()) / len(rows), 2)
    if cue.type == "case":  # written into the rows, so no group can run short
        probe, size = len(rows) // 12, len(rows) // 2
    else:
        conflicting = groups.filter((pl.col("label") == label) != pl.col("cue"))["len"]
        counts = [int(np.min(part.to_list() or [0])) for part in (agreeing, conflicting)]
        probe = min(counts)
        size = int(
            0.35 * len(train.labels) * min(counts[0] / max(ratio, 0.01), counts[1] / max(1 - ratio, 0.01))
        )
    probe, size = max(20, min(MAX_PROBE, probe // 2) // 4 * 4), max(64, min(MAX_TRAIN, size))
    source = {
        "train": _absolute(request.train or request.data),
        "text": train.text_columns,
        "label": train.label_column,
    }
    source |= {
        key: value
        for key in ("no_label", "encoding", "part")
        if (value := getattr(request.options, key)) is not None
    }
    built_in = {"case": "capitalization", "overlap": "lexical_overlap"}.get(cue.type)
    config: dict[str, Any] = {
        "name": "retrain",
        "sources": {"mine": source},
        "source": "mine",
        "models": [_absolute(request.model)],
        **({} if built_in else {"cues": {"mine": _as_config(cue) | {"label": label}}}),
        "shortcuts": [built_in or "mine"],
        "ratios": [ratio],
        "methods": list(METHODS),
        "sizes": {"train": size, "probe": probe, "pool": probe},
        "cdre": {"warmup_steps": min(50, size // 64)},
    }
    return HEADING + yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _absolute(name: str) -> str:
    return str(Path(name).expanduser().resolve()) if Path(name).expanduser().exists() else name


def _as_config(cue: Cue) -> dict[str, str]:
    """A study's regex sees both texts of a pair, with a line break between them."""
    if cue.type == "column":
        return {"column": cue.field.removeprefix(OTHER), "value": cue.value}
    if cue.type in ("function", "regex"):
        return {cue.type: cue.value}
    start = r"\n" if cue.field == "text_pair" else r"\A"
    if cue.type == "length":
        side, words = cue.value
        longer = rf"(?:[^\w\n]*\w\S*(?!\S)){{{words + (side == 'at most')}}}"
        return {"regex": start + (longer if side == "at least" else f"(?!{longer})")}
    pattern = (
        NEGATION.removeprefix("(?i)") if cue.type == "negation" else re.sub(r"^\^", "", phrase_pattern(cue))
    )
    return {"regex": f"(?im){start}{'' if cue.type == 'opening' else '.*'}(?:{pattern})"}
