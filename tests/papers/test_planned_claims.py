"""What `workflow/papers.sh` plans can decide every claim: the rules, on simulated results of just those runs.

The papers' world has their published figures, and their words where they give only curves. The first paper
has one seed, so its runs get the spreads below. No number here is a measurement.
"""

import re
from collections import Counter
from functools import cache

import numpy as np
import polars as pl
import pytest
from support.made_up import NO_CANDIDATES
from support.studies import ROOT

from shortcut_probe.papers.claims import Verdict
from shortcut_probe.papers.entanglement import claims as first
from shortcut_probe.papers.entanglement import method_claims as methods
from shortcut_probe.papers.entanglement import tables as entanglement
from shortcut_probe.papers.published import Paper, number
from shortcut_probe.papers.separability import claims as second
from shortcut_probe.papers.separability import tables as separability
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import SHORTCUTS
from shortcut_probe.training.registry import METHODS
from shortcut_probe.training.snapshots import snapshot_steps

ACCURACY_SD, CDRE_SD = 1.4, 0.02
DRAWS = 10
c = pl.col
IS_CDRE, IS_HANS = c("method") == "cdre", c("set") == "hans"


@cache
def planned(analysis):
    names = re.search(r"for study in (.*);", (ROOT / "workflow/papers.sh").read_text())[1].split()
    plans = [Plan(load_config(ROOT / f"workflow/studies/{name}.yaml", [])) for name in names]
    (plan,) = [plan for plan in plans if plan.study.analysis == analysis]
    return [
        (
            {key: value for key, value in run.items() if key != "jobs"},
            {role: plan.job(*name.split("/")) for role, name in run["jobs"].items()},
        )
        for run in plan.runs
    ]


def papers_run(cell, rows):
    """Its clean accuracy, gap and final CDRE."""

    def published(table):
        task, model = SHORTCUTS[cell["shortcut"]].title, cell["model"][:5].lower()
        rows = Paper("entanglement").rows(table)
        return [
            row for row in rows if row["Task"].startswith(task) and row["Model"].lower().startswith(model)
        ]

    (top,), method = (
        published("table1"),
        METHODS["baseline" if cell["method"] == "pooled" else cell["method"]].title,
    )
    gaps = {0: 0, 0.99: number(top[f"{method} gap"])}
    gaps |= {
        int(row["Ratio"][:-1]) / 100: number(row["Gap"]) for row in published("sweep") if row["Gap"] != "-"
    }
    gap = float(np.interp(cell["ratio"], *zip(*sorted(gaps.items()), strict=True)))
    final = (published("final_cdre") or Paper("entanglement").rows("final_cdre"))[0]  # overlap has none
    cdre = number(final.get(f"{method}, applied", "-")) or number(final["Baseline, applied"])
    clean = number(top[f"{method} OOD"]) if cell["ratio"] == 0.99 else 92 - max(gap, 0)
    return {"clean": clean, "gap": gap, "cdre": cdre * cell["ratio"], "train_rows": rows}


@cache
def entanglement_plan():
    rows, truth = [], cache(lambda cell, rows: papers_run(dict(cell), rows))
    for cell, jobs in planned("entanglement"):
        settings = jobs["run"].settings
        training, size = settings["training"], settings["sizes"]["train"]
        total = -(-size // (training["batch_size"] * training["accumulation"])) * training["epochs"]
        rows.append(
            cell
            | truth(tuple((key, cell[key]) for key in ("shortcut", "model", "method", "ratio")), size)
            | {f"penalty_{key}": settings["method"]["options"].get(key) for key in ("design", "weight")}
            | {"run": jobs["run"].key, "recipe": entanglement.recipe_of(settings), "chance": 50.0}
            | {
                "step": [
                    0,
                    *snapshot_steps(total, settings["snapshots"], settings.get("extra_snapshots", [])),
                ]
            }
            | {"clean_rows": jobs["snapshots"].settings["track"]}
        )
    return pl.DataFrame(rows, infer_schema_length=None)


def entanglement_tables(world, rng):
    """CDRE has risen by step 3, and the gap opens at step 5: both before the first tenth of training."""

    def noise(table, spread):
        return rng.normal(0, spread, table["run"].n_unique())[table["run"].rank("dense").to_numpy() - 1]

    runs = (
        entanglement_plan().with_columns(start=0.02, rises=3, shortcut_accuracy=100.0).with_columns(**world)
    )
    runs = runs.with_columns(c(score) + noise(runs, ACCURACY_SD) for score in ("clean", "gap"))
    steps = runs.explode("step", empty_as_null=False).with_columns(
        progress=100 * c("step") / c("step").max().over("run"),
        cdre=pl.when(c("step") >= c("rises")).then("cdre").otherwise("start"),
        gap=c("gap") * (c("step") >= 5),
    )
    steps = steps.with_columns(c("gap") + rng.normal(0, ACCURACY_SD, len(steps)))
    runs, steps = (
        table.with_columns(
            **{f"cdre_{d}": (c("cdre") + noise(table, CDRE_SD)).abs() for d in entanglement.DESIGNS},
            **{f"null_p95_{d}": 0.1 for d in entanglement.DESIGNS},
        )
        for table in (runs, steps)
    )
    kept = c(*entanglement.CELL, "step", "progress", "gap", "clean_rows")
    steps = steps.select(kept, c(entanglement.ENTANGLEMENT))
    return entanglement.EntanglementTables(
        entanglement.with_unbiased(runs), steps, pl.DataFrame(), NO_CANDIDATES
    )


def papers_score(cell, name):
    """Means and spreads. BERT stands in for BERT-large, and LS for an accuracy that is not given."""
    paper, title = Paper("separability"), separability.set_title(name)
    model = next((m for m in ("DistilBERT", "RoBERTa") if m.lower() in cell["model"]), "BERT")

    def figure(table, row, column):
        text = next((r.get(column, "-") for r in paper.rows(table) if r["Set"] == row), "-")
        return None if text == "-" else (number(text), float(text.split()[2]) if "±" in text else 1.0)

    table = "table1" if cell["source"] == "mnli" else "table8"
    ls = figure(
        "table2",
        title.replace("MNLI-m", "MNLI-mm").replace("mmm", "mm"),
        f"{model} ({cell['source'].upper()})",
    )
    accuracy = figure(table, title, model) or ls or (91.0, 0.2)  # QQP's is not given
    if (name, cell["source"]) == ("hans", "mnli"):
        halves = np.array([figure(table, title + sign, model) for sign in "+-"])
        accuracy = halves[:, 0].mean(), np.linalg.norm(halves[:, 1]) / 2
    if cell["selection"] == "balanced":
        text = paper.rows("table3")[1][title]
        accuracy = number(text), float(text.split()[2])
    return dict(zip(("accuracy", "accuracy_sd", "ls", "ls_sd"), (*accuracy, *(ls or accuracy)), strict=True))


@cache
def separability_plan():
    truth = cache(lambda name, *cell: papers_score(dict(cell), name))
    rows = [
        cell
        | {"set": name, "rows": 10_000, "train_rows": 392_702, "has_untuned": f"untuned:{name}" in jobs}
        | truth(name, *((key, cell[key]) for key in ("source", "model", "selection")))
        for cell, jobs in planned("separability")
        for name in (role.removeprefix("final:") for role in jobs if role.startswith("final:"))
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def separability_tables(world, rng):
    """The paper's curves rise by about 10 points with the data, and with the steps."""
    chance = c("set").replace_strict({"hans": 50.0, "paws": 57.2, "qqp": 63.0}, default=35.0)
    scores = (
        separability_plan().with_columns(with_data=10.0, with_steps=10.0, chance=chance).with_columns(**world)
    )
    scores = scores.with_columns(
        accuracy=c("accuracy") + c("accuracy_sd") * rng.normal(size=len(scores)),
        cross_validated=c("ls")
        - c("with_data") * (1 - c("fraction"))
        + c("ls_sd") * rng.normal(size=len(scores)),
        untuned_cross_validated=pl.when("has_untuned").then(c("ls") - c("with_steps")),
        cross_validated_control="chance",
        words_cross_validated=80.0,
    )
    return separability.SeparabilityTables(scores, *[pl.DataFrame()] * 7)


def with_gain(method, points):
    baseline = c("clean").filter(method="baseline").first().over(*entanglement.SETTING, "ratio")
    return {"clean": pl.when(method=method).then(baseline + points).otherwise("clean")}


def with_balancing(points):
    return {
        "accuracy": pl.when(IS_HANS).then(65 + points * (c("selection") == "balanced")).otherwise("accuracy")
    }


ORDINARY = c("accuracy").filter(set="mnli_m").first().over("source", "model")
FLAT = {"cdre": 0.3, "start": 0.3}
# For each rule, a world in which its claim is false, and one that lies on its bound.
WORLDS = {
    first.gap_grows: ({"gap": 10 - 10 * c("ratio")}, {"gap": 0.0}),
    first.cdre_tracks_gap: ({"cdre": 0.4 - 0.2 * c("ratio")}, {"cdre": 0.3 + 0.02 * c("ratio")}),
    first.cdre_beats_probe_accuracy: (FLAT | {"shortcut_accuracy": c("gap")}, FLAT),
    first.cdre_rises_first: ({"rises": 40}, {"cdre": 0.15}),
    first.only_capitalization_entangles: ({"cdre": 0.02}, {"cdre": 0.15}),
    methods.regulariser_gains: (with_gain("cdre", 0), with_gain("cdre", 5)),
    methods.regulariser_lowers_cdre: (FLAT, {"cdre": 0.3 - 0.15 * IS_CDRE}),
    methods.regulariser_beats_control: (with_gain("pooled", 15), with_gain("cdre", 0)),
    methods.jtt_gains_little: (with_gain("jtt", 10), with_gain("jtt", 5)),
    second.ls_stays_high: (
        {"ls": c("accuracy")},
        {"ls": pl.when(IS_HANS).then((c("accuracy") + ORDINARY) / 2).otherwise("ls")},
    ),
    second.ls_shows_knowledge: ({"with_steps": -3.0}, {"with_steps": 0.0}),
    second.ls_grows_with_data: ({"with_data": -3.0}, {"with_data": 0.0}),
    second.ls_grows_with_steps: ({"with_steps": -3.0}, {"with_steps": -10.0 * IS_HANS + 10}),
    second.ls_is_stable: ({"accuracy_sd": 0.8 * c("ls_sd")}, {"accuracy_sd": 1.4 * c("ls_sd")}),
    second.balancing_does_not_fix_hans: (with_balancing(15), with_balancing(5)),
    second.paws_is_not_separable: ({"ls": 85.0}, {"ls": 67.2}),
}


def tables_for(rule, world, seed):
    make = separability_tables if "separability" in rule.__module__ else entanglement_tables
    return make(world, np.random.default_rng(seed))


def verdicts(rule, world):
    return Counter(rule(tables_for(rule, world, seed)).verdict for seed in range(DRAWS))


def test_every_claim_has_its_seeds_and_baselines_in_every_cell():
    claims = first.claims(tables_for(first.claims, {}, 0)) + second.claims(tables_for(second.claims, {}, 0))
    assert {claim.statement for claim in claims} == {
        rule(tables_for(rule, {}, 0)).statement for rule in WORLDS
    }
    for claim in claims:
        assert any(found.verdict for found in claim.findings), claim.statement
        # The paper checks BERT-large with one seed. The other reasons are results, not gaps in the plan.
        for found in (found for found in claim.findings if not found.verdict):
            assert "bert-large" in found.cell or re.search("within its null|does not open", found.reason)


@pytest.mark.parametrize("rule", WORLDS, ids=lambda rule: rule.__name__)
def test_each_verdict_can_be_reached_at_the_planned_size(rule):
    papers = (
        with_gain("pooled", -15) if rule is methods.regulariser_beats_control else {}
    )  # it is our question
    true, false, on_the_bound = (verdicts(rule, world) for world in (papers, *WORLDS[rule]))
    assert (true[Verdict.HOLDS] >= 7, true[Verdict.FAILS]) == (True, 0), true
    assert (false[Verdict.FAILS] >= 7, false[Verdict.HOLDS]) == (True, 0), false
    assert on_the_bound[Verdict.UNKNOWN] >= 3, on_the_bound
