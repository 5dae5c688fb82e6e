"""Auditing each model of the zoo with no hint, and scoring the audit against what is known of that model.

A member's *fair rows* are held-out rows in which its true cue says nothing about the label.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.zoo.members import Member
from benchmarks.zoo.production import audit_in_production, production_rows
from benchmarks.zoo.tasks import TASKS
from benchmarks.zoo.training import build_member, predict_labels
from shortcut_probe import AuditResult, audit
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.stats import Estimate

FAIL_ABOVE = 10  # points of gap
TOP = 3  # the true cue counts as found only among this many of an audit's first cues
TRUE_GAP_ROWS = 150  # of the cue's label, and as many of the others
SAME_ROWS = 0.5  # the correlation from which two cues mark much the same rows
FINDING_STATUSES = ("learned", "sensitive", "for review")


def audit_member(member: Member, data_dir: Path, cache: Path) -> dict[str, Any]:
    """Audit one member, and return its row of the benchmark's results.

    The model's answers stay in the audit's folder, so a second audit asks it little.
    """
    folder = cache / member.name
    model = build_member(member, data_dir, folder)
    run_audit = partial(
        audit,
        model,
        folder / "data.csv",
        train=folder / "train.csv",
        out=folder / "audit",
        fail_above=FAIL_ABOVE,
        allow_pickle=True,
    )
    scores: dict[str, Any] = {}
    if member.seed:  # it is another member, trained again
        baseline = cache / member.name.removesuffix("_again") / "audit"
        scores["against_baseline"] = run_audit(baseline=baseline).exit_code()
    fair = member.fair_rows(data_dir)
    is_true_cue = partial(_is_true_cue, member, fair)
    production = production_rows(member, data_dir)
    if production is not None:
        _, data = member.rows(data_dir)
        scores["production"] = audit_in_production(run_audit, model, data, production, is_true_cue)

    result = run_audit()  # last, since its folder is the baseline of the retrained model
    assert result.accuracy
    print(f"{member.name}: {result.sentence}", flush=True)
    true_cues = [cue for cue in result.cues if is_true_cue(cue)]
    true_statuses = [cue.status for cue in true_cues if cue in result.cues[:TOP]]
    shown = (true_cues or result.cues)[0]
    if fair is not None:
        scores["true_loss"] = round(result.accuracy.value - 100 * _accuracy(model, fair), 1)
    if member.group == "natural":
        scores |= headline_and_top_cues(result)
    return scores | {
        "task": member.task,
        "kind": member.kind,
        "model": member.model,
        "accuracy": round(result.accuracy.value, 1),
        "true_gap": _true_gap(member, model, data_dir),
        "in_top_three": any(status in FINDING_STATUSES for status in true_statuses),
        "questions": len(result.questions),
        "other_doubts": len(result.other_doubts),
        "found": "learned" in true_statuses,
        "exit_code": result.exit_code(),
        "outcome": result.outcome,
        "cue": shown.name,
        "status": shown.status,
        "gap": _rounded(shown.gap, 1),
        "cost": _rounded(shown.cost, 1),
    }


def headline_and_top_cues(result: AuditResult) -> dict[str, Any]:
    top_cues = [
        {"name": cue.name, "status": cue.status, "gap": _rounded(cue.gap), "cost": _rounded(cue.cost)}
        for cue in result.cues[:TOP]
    ]
    return {"sentence": result.sentence, "listed": top_cues}


def _rounded(figure: Estimate | None, digits: int | None = None) -> float | None:
    return round(figure.value, digits) if figure else None


def _accuracy(model: str, rows: pl.DataFrame) -> float:
    """Return the share of the rows, from 0 to 1, on which the model is right."""
    return np.mean(predict_labels(model, rows) == rows["label"].to_numpy())


def _is_true_cue(member: Member, fair: pl.DataFrame | None, cue: Any) -> bool:
    """Return whether a cue that the audit reported is the member's true one.

    It must mark much the same fair rows as the true cue does or, unless it is a topic, have the right name.
    """
    if fair is not None and fair["cue"].any():
        rows = fair if "text_pair" in fair else fair.with_columns(text_pair=pl.lit(None, pl.String))
        has_cue = parse_cue(cue.cue, "text_pair" in fair).detect(rows)
        if 0 < has_cue.sum() < len(has_cue) and abs(np.corrcoef(has_cue, fair["cue"])[0, 1]) > SAME_ROWS:
            return True
    if not member.truth or cue.name.startswith("topic"):
        return False
    return bool(re.search(member.truth, " ".join([cue.name, *cue.terms[:5]]), re.IGNORECASE))


def _true_gap(member: Member, model: str, data_dir: Path) -> float | None:
    """Return the gap in points that the zoo's own edit gives, or None if nothing was planted.

    It is measured because a model may fail to learn what was planted.
    """
    plant = member.plant
    if not plant:
        return None
    _, rows = TASKS[member.task](data_dir)
    gaps = []
    for has_label in (True, False):
        part = rows.filter((rows["label"] == plant.label) == has_label).head(TRUE_GAP_ROWS)
        with_cue = _accuracy(model, plant.edit_rows(part, np.full(len(part), True)))
        without_cue = _accuracy(model, plant.edit_rows(part, np.full(len(part), False)))
        gaps.append(with_cue - without_cue if has_label else without_cue - with_cue)
    return round(100 * float(np.mean(gaps)), 1)
