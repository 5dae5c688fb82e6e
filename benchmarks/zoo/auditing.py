"""Auditing each member with no hint, and scoring that against the truth."""

import re
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.zoo.members import Member
from benchmarks.zoo.tasks import TASKS
from benchmarks.zoo.training import answers, built
from shortcut_probe import audit

FAIL_ABOVE, TOP, ROWS = 10, 3, 150


def audited(member: Member, data_dir: Path, cache: Path) -> dict[str, Any]:
    folder = cache / member.name
    model, started = built(member, data_dir, folder), time.monotonic()
    result = audit(
        model, folder / "data.csv", train=folder / "train.csv", out=folder / "audit", allow_pickle=True
    )
    print(f"{member.name} ({time.monotonic() - started:.0f} s): {result!r}", flush=True)
    right = [
        cue
        for cue in result.cues
        if member.truth and re.search(member.truth, " ".join([cue.name, *cue.terms[:5]]), re.IGNORECASE)
    ]
    shown = (right or result.cues)[0]
    return {
        "name": member.name,
        "task": member.task,
        "kind": member.kind,
        "accuracy": result.accuracy and round(result.accuracy.value, 1),
        "true_gap": _true_gap(member, model, data_dir),
        "found": any(cue.status == "learned" and cue in result.cues[:TOP] for cue in right),
        "exit_code": result.exit_code(FAIL_ABOVE),
        "outcome": result.outcome,
        "cue": shown.name,
        "status": shown.status,
        "gap": shown.gap and round(shown.gap.value, 1),
    }


def _true_gap(member: Member, model: str, data_dir: Path) -> float | None:
    """With the zoo's own edit. A model may fail to learn what was planted."""
    if not (plant := member.plant):
        return None
    rows, changes = TASKS[member.task](data_dir)[1], []
    for is_label in (True, False):
        part = rows.filter((rows["label"] == plant.label) == is_label).head(ROWS)
        with_cue, without = (
            np.mean(answers(model, plant.written(part, np.full(len(part), has))) == part["label"].to_numpy())
            for has in (True, False)
        )
        changes.append(with_cue - without if is_label else without - with_cue)
    return round(100 * float(np.mean(changes)), 1)
