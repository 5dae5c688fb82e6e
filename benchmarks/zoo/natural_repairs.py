"""Repairing shortcuts that were made by sampling, and scoring the result with none of the product's code."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.zoo.confounded import EARLIER, FRESH, Confounded
from benchmarks.zoo.members import Member
from benchmarks.zoo.training import answers, base_folder, train_minilm, train_pipeline
from shortcut_probe import repair

LEAST_LOSS = 10  # points of the worst group, for a case to count
COLUMN, TEXT = "column", "unlabelled"  # what a repair is given, beside the labelled texts
CHINESE = ("dishes", "short_orders", "tastes")  # which MiniLM cannot read
ENGLISH = [case for case in [*EARLIER[:14], *FRESH] if case.name not in CHINESE]
RUNS = {
    ("ngrams", COLUMN): FRESH,
    ("ngrams", TEXT): FRESH,
    ("minilm", COLUMN): ENGLISH,
    ("minilm", TEXT): ENGLISH,
}


def fresh(data_dir: Path, cache: Path) -> list[dict[str, Any]]:
    return [
        measured(case, kind, hint, data_dir, cache) for (kind, hint), cases in RUNS.items() for case in cases
    ]


def measured(case: Confounded, kind: str, hint: str, data_dir: Path, cache: Path) -> dict[str, Any]:
    tables, folder = case.tables(data_dir), cache / "confounded" / f"{case.name}_{kind}"
    models = {
        name: _trained(tables[rows], kind, folder / name)
        for name, rows in (("biased", "train"), ("twin", "twin"))
    }
    found: dict[str, Any] = {name: _scores(model, tables["fair"]) for name, model in models.items()}
    found |= {"name": case.name, "model": kind, "hint": hint}
    if (loss := found["twin"]["worst"] - found["biased"]["worst"]) < LEAST_LOSS:
        return found
    given: dict[str, Any] = {name: tables[name] for name in ("data", "train")} | {"cues": "column:group=true"}
    if hint == TEXT:
        given = {name: tables[name].drop("group") for name in ("data", "train")}
        given["unlabelled"] = tables["unlabelled"].select("text")
    base = base_folder(cache) if kind == "minilm" else None
    result = repair(models["biased"], **given, base=base, out=folder / hint, allow_pickle=True)
    print(f"{case.name}, {kind}, {hint}: {result!r}", flush=True)
    model = result.model_folder or result.model_file
    scores = _scores(str(model), tables["fair"]) if model else found["biased"]
    reported = result.after.worst_group if model and result.after else None
    return found | {
        "repaired": scores,
        "won_back": round(100 * (scores["worst"] - found["biased"]["worst"]) / loss),
        "outcome": result.outcome,
        "step": result.step,
        "reported": reported
        and [round(figure, 1) for figure in (reported.value, reported.low, reported.high)],
    }


def summary(cases: list[dict[str, Any]], kind: str, hint: str) -> dict[str, Any]:
    """A case that got no model won back nothing."""
    counted = [c for c in cases if "won_back" in c and (c["model"], c["hint"]) == (kind, hint)]
    offered = [case for case in counted if case["reported"]]
    return {
        "cases": len(counted),
        "median": round(float(np.median([case["won_back"] for case in counted]))) if counted else None,
        "offered": len(offered),
        "repaired": sum(case["outcome"] == "repaired" for case in counted),
        "worse": sum(any(c["repaired"][k] < c["biased"][k] for k in ("worst", "fair")) for c in offered),
        "covered": sum(c["reported"][1] <= c["repaired"]["worst"] <= c["reported"][2] for c in offered),
    }


def _trained(rows: pl.DataFrame, kind: str, path: Path) -> str:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "minilm":
            train_minilm(rows.drop("group"), Member(path.name, ""), path.with_name("partial"))
        else:
            train_pipeline(rows, kind, path.with_name("partial"))
        path.with_name("partial").rename(path)
    return str(path)


def _scores(model: str, fair: pl.DataFrame) -> dict[str, float]:
    hits = fair.with_columns(hit=100.0 * (fair["label"].to_numpy() == answers(model, fair)))
    groups = hits.group_by("label", "group").agg(pl.mean("hit"))["hit"].to_numpy()
    return {"fair": round(float(groups.mean()), 1), "worst": round(float(groups.min()), 1)}
