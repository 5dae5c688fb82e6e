"""Auditing each member with no hint, and scoring that against the truth."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.zoo.members import Member
from benchmarks.zoo.production import in_production, production_rows
from benchmarks.zoo.tasks import TASKS
from benchmarks.zoo.training import answers, built
from shortcut_probe import AuditResult, audit
from shortcut_probe.cues.registry import parse_cue

FAIL_ABOVE, TOP, ROWS, SAME_ROWS = 10, 3, 150, 0.5
LISTED = ("learned", "sensitive", "for review")


def audited(member: Member, data_dir: Path, cache: Path) -> dict[str, Any]:
    """The model's answers stay in the audit's folder, so a second audit asks it little."""
    folder, found = cache / member.name, dict[str, Any]()
    model = built(member, data_dir, folder)
    run = partial(
        audit,
        model,
        folder / "data.csv",
        train=folder / "train.csv",
        out=folder / "audit",
        fail_above=FAIL_ABOVE,
        allow_pickle=True,
    )
    if member.seed:
        found["against_baseline"] = run(
            baseline=cache / member.name.removesuffix("_again") / "audit"
        ).exit_code()
    fair = member.fair_rows(data_dir)
    is_right = partial(_is_right, member, fair)
    if (production := production_rows(member, data_dir)) is not None:
        found["production"] = in_production(run, model, member.rows(data_dir)[1], production, is_right)
    result = run()  # last, since it is the baseline of the retrained model
    assert result.accuracy
    print(f"{member.name}: {result.sentence}", flush=True)
    right = [cue for cue in result.cues if is_right(cue)]
    shown = (right or result.cues)[0]
    if fair is not None:
        found["true_loss"] = round(
            result.accuracy.value - 100 * np.mean(answers(model, fair) == fair["label"].to_numpy()), 1
        )
    found |= said(result) if member.group == "natural" else {}
    return found | {
        "task": member.task,
        "kind": member.kind,
        "model": member.model,
        "accuracy": round(result.accuracy.value, 1),
        "true_gap": _true_gap(member, model, data_dir),
        "in_top_three": any(cue in result.cues[:TOP] and cue.status in LISTED for cue in right),
        "questions": len(result.questions),
        "other_doubts": len(result.doubts) - len(result.questions),
        "found": any(cue.status == "learned" and cue in result.cues[:TOP] for cue in right),
        "exit_code": result.exit_code(),
        "outcome": result.outcome,
        "cue": shown.name,
        "status": shown.status,
        "gap": shown.gap and round(shown.gap.value, 1),
        "cost": shown.cost and round(shown.cost.value, 1),
    }


def said(result: AuditResult) -> dict[str, Any]:
    return {
        "sentence": result.sentence,
        "listed": [
            {"name": cue.name, "status": cue.status}
            | {
                name: figure and round(figure.value)
                for name, figure in (("gap", cue.gap), ("cost", cue.cost))
            }
            for cue in result.cues[:TOP]
        ],
    }


def _is_right(member: Member, fair: pl.DataFrame | None, cue: Any) -> bool:
    """It marks much the same fair rows as the true cue does; or, but for a topic, it has the right name."""
    if fair is not None and fair["cue"].any():
        rows = fair if "text_pair" in fair else fair.with_columns(text_pair=pl.lit(None, pl.String))
        has = parse_cue(cue.cue, "text_pair" in fair).detect(rows)
        if 0 < has.sum() < len(has) and abs(np.corrcoef(has, fair["cue"])[0, 1]) > SAME_ROWS:
            return True
    name = " ".join([cue.name, *cue.terms[:5]])
    return bool(
        member.truth and not name.startswith("topic") and re.search(member.truth, name, re.IGNORECASE)
    )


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
