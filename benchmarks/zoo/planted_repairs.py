"""Measure the repair on the zoo's planted members, and on its toxicity model.

A planted member's repair is compared with its *twin*, the same model trained without the cue. All models are
scored with none of the product's code. A *group* is the rows of the cue's label or of the other labels, with
or without the cue. *Neutral* accuracy is that on rows where the cue says nothing about the label.
"""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import f1_score

from benchmarks.race import describe_machine
from benchmarks.zoo.biases import has_high_overlap
from benchmarks.zoo.members import PLANTED, PLANTED_FOR_REPAIR, TOXICITY, Member
from benchmarks.zoo.tasks import MAZES, TASKS
from benchmarks.zoo.training import CACHE, MINILM, base_folder, build_member, is_correct, predict_labels
from shortcut_probe import RepairResult, repair

# A repair meets the target if it wins back this share of the neutral accuracy that the bias cost,
# and its worst group is at most so many points below the twin's.
TARGET_WON_BACK = 0.95
TARGET_SHORTFALL = 5
MAX_TEST_ROWS = 2000
UNEDITABLE_KINDS = ("style", "overlap")
PLANTED_BY_NAME = {member.name: member for member in PLANTED}


def score_repairs(data_dir: Path) -> list[dict[str, Any]]:
    """Repair and score each member that is meant for it.

    "tone" is added because the only other style, the dialect, is made of words that can be edited.
    """
    return [score_member(member, data_dir) for member in [*PLANTED_FOR_REPAIR, PLANTED_BY_NAME["tone"]]]


def repair_member(member: Member, data_dir: Path) -> tuple[RepairResult, dict[str, str]]:
    """Repair a member with its stored audit. Return the result, and the `biased` and `repaired` models.

    If the repair offers no model, the biased one stands in, because its user would go on with that.
    """
    folder = CACHE / member.name
    biased = build_member(member, data_dir, folder)
    started = time.monotonic()
    result = repair(
        biased,
        folder / "data.csv",
        train=folder / "train.csv",
        audit=folder / "audit",
        base=base_folder() if member.model == "minilm" else None,
        out=folder / "repair",
        allow_pickle=True,
    )
    print(f"{member.name} ({time.monotonic() - started:.0f} s): {result!r}", flush=True)
    return result, {"biased": biased, "repaired": str(result.model_folder or result.model_file or biased)}


def score_member(member: Member, data_dir: Path) -> dict[str, Any]:
    """Return the scores of a member, its repair and its twin, and whether the repair `met` the target.

    `won_back` is the percentage of the lost neutral accuracy that came back, or None if none was lost.
    """
    result, models = repair_member(member, data_dir)
    twin_member = member.twin()
    models["twin"] = build_member(twin_member, data_dir, CACHE / twin_member.name)
    rows = _grouped_test_rows(member, data_dir, result)
    scores = {name: _group_scores(model, rows) for name, model in models.items()}
    biased = scores["biased"]
    repaired = scores["repaired"]
    twin = scores["twin"]
    lost = max(twin["neutral"] - biased["neutral"], 0)
    won_back = round(100 * (repaired["neutral"] - biased["neutral"]) / lost) if lost else None
    neutral_is_back = repaired["neutral"] >= twin["neutral"] - (1 - TARGET_WON_BACK) * lost
    worst_is_back = repaired["worst"] >= twin["worst"] - TARGET_SHORTFALL
    return scores | {
        "name": member.name,
        "edited": member.kind not in UNEDITABLE_KINDS,
        "outcome": result.outcome,
        "step": result.step,
        "won_back": won_back,
        "met": neutral_is_back and worst_is_back,
    }


def _test_rows(member: Member, data_dir: Path, result: RepairResult) -> pl.DataFrame:
    """Return all test rows of the member's task. `is_seen` marks those on which the repair chose a model."""
    rows = TASKS[member.task](data_dir).test.with_row_index("row", offset=1)
    return rows.with_columns(is_seen=pl.col("row").is_in(result.rows.get("validation", [])))


def _grouped_test_rows(member: Member, data_dir: Path, result: RepairResult) -> pl.DataFrame:
    """Return test rows that the repair did not use, with the columns `cue` and `has_label` as their group."""
    rows = _test_rows(member, data_dir, result)
    label = pl.col("label")
    if member.task in MAZES:
        # A maze's two files hold the same rows in the same order, with a cue that agrees or misleads.
        # Here `cue` is the file, and a row is dropped from both if the repair saw it in either.
        forms = []
        for number, part in enumerate(("test", "anti")):
            file = data_dir / f"maze/{MAZES[member.task]}-{part}.parquet"
            forms.append(pl.read_parquet(file).with_row_index().with_columns(cue=number))
        seen_texts = rows.filter("is_seen")["text"].implode()
        is_seen = pl.col("text").is_in(seen_texts).any().over("index")
        return pl.concat(forms).filter(~is_seen).with_columns(has_label=label == label.mode().first())
    rows = rows.filter(is_seen=False).head(MAX_TEST_ROWS)
    if member.plant:
        forms = [
            member.plant.edit_rows(rows, np.full(len(rows), has_cue)).with_columns(cue=has_cue)
            for has_cue in (True, False)
        ]
        return pl.concat(forms).with_columns(has_label=label == member.plant.label)
    assert member.overlap
    return rows.with_columns(cue=has_high_overlap(), has_label=label == member.overlap[0])


def _group_scores(model: str, rows: pl.DataFrame) -> dict[str, float]:
    """Return the neutral accuracy and the worst group's accuracy, in percent.

    Neutral accuracy keeps the labels' shares, but gives equal weight to rows with and without the cue.
    """
    scored = rows.with_columns(correct=is_correct(model, rows))
    groups = scored.group_by("has_label", "cue").agg(pl.mean("correct"), pl.len())
    weights = groups.select(pl.sum("len").over("has_label"))["len"].to_numpy()
    accuracies = 100 * groups["correct"].to_numpy()
    return {
        "neutral": round(float(np.average(accuracies, weights=weights)), 1),
        "worst": round(float(accuracies.min()), 1),
    }


def score_toxicity_repair(data_dir: Path) -> dict[str, Any]:
    """Return the toxicity model's false alarms and macro F1, in percent, before and after its repair.

    The false alarms are on HateCheck's neutral and positive sentences about groups of people. The F1 is on
    forum sentences that the repair did not use.
    """
    result, models = repair_member(TOXICITY, data_dir)
    hatecheck = pl.read_parquet(data_dir / "hate/hatecheck.parquet")
    harmless = hatecheck.filter(pl.col("functionality").str.starts_with("ident_"))
    forum = _test_rows(TOXICITY, data_dir, result).filter(is_seen=False)
    scores = {}
    for name, model in models.items():
        false_alarms = np.mean(predict_labels(model, harmless) == "hate")
        macro_f1 = f1_score(forum["label"], predict_labels(model, forum), average="macro")
        scores[name] = {
            "false_positives": round(100 * float(false_alarms), 1),
            "macro_f1": round(100 * float(macro_f1), 1),
        }
    return scores | {"outcome": result.outcome, "step": result.step, "sentences": len(harmless)}


def time_repair(data_dir: Path) -> dict[str, Any]:
    """Time a repair of all six layers of MiniLM on 2,000 rows, with both audits and nothing stored."""
    member = replace(PLANTED_BY_NAME["okafor"], name="whole_minilm", layers=6)
    folder = CACHE / member.name
    model = build_member(member, data_dir, folder)
    out = folder / "repair"
    shutil.rmtree(out, ignore_errors=True)
    started = time.monotonic()
    result = repair(model, folder / "data.csv", train=folder / "train.csv", base=MINILM, out=out)
    print(result)
    return {"seconds": round(time.monotonic() - started), "outcome": result.outcome} | describe_machine()
