"""Auditing each member with no hint, and scoring that against the truth."""

import re
import time
from pathlib import Path
from typing import Any

from benchmarks.zoo.members import Member
from benchmarks.zoo.training import built
from shortcut_probe import audit

FAIL_ABOVE, TOP = 10, 3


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
        "accuracy": round(result.accuracy.value, 1),
        "found": any(cue.status == "learned" and cue in result.cues[:TOP] for cue in right),
        "exit_code": result.exit_code(FAIL_ABOVE),
        "outcome": result.outcome,
        "cue": shown.name,
        "status": shown.status,
        "gap": shown.gap and round(shown.gap.value, 1),
    }
