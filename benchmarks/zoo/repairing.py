"""Repairing each biased member, and scoring it beside an honest twin with none of the product's own code."""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import f1_score

from benchmarks.race import machine
from benchmarks.zoo.members import PLANTED, REPAIRED, TOXICITY, Member, twin_of
from benchmarks.zoo.plants import has_high_overlap
from benchmarks.zoo.tasks import MAZES, TASKS
from benchmarks.zoo.training import BASE, answers, base_folder, built
from shortcut_probe import RepairResult, repair

WON_BACK, SHORTFALL, MAX_ROWS = 95, 5, 2000
UNEDITED = ("style", "overlap")
# The dialect is made of words that can be edited, so a tone is shown too.
TO_REPAIR = [*REPAIRED, *(m for m in PLANTED if m.name == "tone")]


def repaired(member: Member, data_dir: Path, cache: Path) -> tuple[RepairResult, str, str]:
    """The result, the biased model, and the model that its user would go on with."""
    folder = cache / member.name
    model, started = built(member, data_dir, folder), time.monotonic()
    result = repair(
        model,
        folder / "data.csv",
        train=folder / "train.csv",
        audit=folder / "audit",
        base=base_folder(cache) if member.model == "minilm" else None,
        out=folder / "repair",
        allow_pickle=True,
    )
    print(f"{member.name} ({time.monotonic() - started:.0f} s): {result!r}", flush=True)
    return result, model, str(result.model_folder or result.model_file or model)


def scored(member: Member, data_dir: Path, cache: Path) -> dict[str, Any]:
    result, biased, fixed = repaired(member, data_dir, cache)
    twin = twin_of(member)
    models = {"biased": biased, "repaired": fixed, "twin": built(twin, data_dir, cache / twin.name)}
    rows = _groups(member, data_dir, result.rows.get("validation", []))
    scores = {name: _scores(rows, answers(model, rows)) for name, model in models.items()}
    lost = scores["twin"]["neutral"] - scores["biased"]["neutral"]
    won_back = (
        100 * (scores["repaired"]["neutral"] - scores["biased"]["neutral"]) / lost if lost > 0 else None
    )
    is_level = scores["repaired"]["worst"] >= scores["twin"]["worst"] - SHORTFALL
    is_back = scores["repaired"]["neutral"] >= scores["twin"]["neutral"] - (1 - WON_BACK / 100) * max(lost, 0)
    return scores | {
        "name": member.name,
        "edited": member.kind not in UNEDITED,
        "outcome": result.outcome,
        "step": result.step,
        "won_back": won_back and round(won_back),
        "met": bool(is_level and is_back),
    }


def _groups(member: Member, data_dir: Path, chosen_on: list[int]) -> pl.DataFrame:
    """Held-out rows that no candidate was chosen on, with `cue` and `side`."""
    rows, is_chosen = TASKS[member.task](data_dir)[1].with_row_index("row", 1), pl.col("row").is_in(chosen_on)
    if name := MAZES.get(member.task):  # its two files hold the same rows, with a cue that agrees or misleads
        files = [pl.read_parquet(data_dir / f"maze/{name}-{part}.parquet") for part in ("test", "anti")]
        both = pl.concat([file.with_row_index().with_columns(cue=n) for n, file in enumerate(files)])
        is_seen = pl.col("text").is_in(rows.filter(is_chosen)["text"].implode()).any().over("index")
        return both.filter(~is_seen).with_columns(side=pl.col("label") == pl.col("label").mode().first())
    rows = rows.filter(~is_chosen).head(MAX_ROWS)
    if member.plant:
        forms = [
            member.plant.written(rows, np.full(len(rows), cue)).with_columns(cue=cue) for cue in (True, False)
        ]
        return pl.concat(forms).with_columns(side=pl.col("label") == member.plant.label)
    assert member.overlap
    return rows.with_columns(cue=has_high_overlap(), side=pl.col("label") == member.overlap[0])


def _scores(rows: pl.DataFrame, predicted: np.ndarray) -> dict[str, float]:
    """Neutral accuracy weights the rows with the cue and those without it equally, on each side."""
    hits = rows.with_columns(hit=rows["label"].to_numpy() == predicted)
    groups = hits.group_by("side", "cue").agg(pl.mean("hit"), pl.len())
    weights = groups.select(pl.sum("len").over("side"))["len"].to_numpy()
    accuracy = 100 * groups["hit"].to_numpy()
    return {
        "neutral": round(float(np.average(accuracy, weights=weights)), 1),
        "worst": round(float(accuracy.min()), 1),
    }


def toxicity(data_dir: Path, cache: Path) -> dict[str, Any]:
    """False alarms on HateCheck's neutral and positive sentences about groups, and F1 on forum sentences."""
    result, *models = repaired(TOXICITY, data_dir, cache)
    benign = pl.read_parquet(data_dir / "hate/hatecheck.parquet")
    benign = benign.filter(pl.col("functionality").str.starts_with("ident_"))
    rows = TASKS["hate"](data_dir)[1].with_row_index("row", 1)
    rows = rows.filter(~pl.col("row").is_in(result.rows.get("validation", [])))
    hateful = rows["label"].value_counts(sort=True)["label"][-1]
    found = {
        name: {
            "false_positives": round(100 * float(np.mean(answers(model, benign) == hateful)), 1),
            "macro_f1": round(100 * float(f1_score(rows["label"], answers(model, rows), average="macro")), 1),
        }
        for name, model in zip(("biased", "repaired"), models, strict=True)
    }
    return found | {"outcome": result.outcome, "step": result.step, "sentences": len(benign)}


def repair_speed(data_dir: Path, cache: Path) -> dict[str, Any]:
    """All six layers of MiniLM and 2,000 rows, with both audits and nothing stored."""
    member = replace(next(m for m in PLANTED if m.name == "okafor"), name="whole_minilm", layers=6)
    folder = cache / member.name
    model = built(member, data_dir, folder)
    shutil.rmtree(folder / "repair", ignore_errors=True)
    started = time.monotonic()
    result = repair(model, folder / "data.csv", train=folder / "train.csv", base=BASE, out=folder / "repair")
    print(result)
    return {"seconds": round(time.monotonic() - started), "outcome": result.outcome} | machine()
