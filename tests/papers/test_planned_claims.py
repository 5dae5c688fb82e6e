"""The studies that `workflow/papers.sh` plans are large enough to decide every claim.

Each claim's rule is applied to simulated results of exactly the planned runs, in 10 random draws of each of
three *worlds*. A world is a dict of columns that replace the simulated truth.

- In the papers' world, the rule must hold in at least 7 of the 10 draws, and fail in none.
- In a world where the claim is false, it must fail in at least 7, and hold in none.
- In a world that lies on the rule's bound, it must stay open in at least 3.

The papers' world has their published figures, and follows their words where they give only curves. The
entanglement paper has one seed, so its runs get the spreads below. No number here is a measurement.
"""

import math
import re
from collections import Counter
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars import col
from support.made_up import NO_CANDIDATES
from support.studies import ROOT

from shortcut_probe.papers.claims import Verdict
from shortcut_probe.papers.entanglement import claims as entanglement_claims
from shortcut_probe.papers.entanglement import method_claims as methods
from shortcut_probe.papers.entanglement import tables as entanglement
from shortcut_probe.papers.published import Paper, published_mean
from shortcut_probe.papers.separability import claims as separability_claims
from shortcut_probe.papers.separability import tables as separability
from shortcut_probe.papers.tidy.choosing import Choice
from shortcut_probe.papers.tidy.cue_tables import training_recipe
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import DESIGNS, SHORTCUTS
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.training.registry import METHODS
from shortcut_probe.training.snapshots import snapshot_steps

ACCURACY_SD = 1.4  # points, over seeds
CDRE_SD = 0.02
DRAWS = 10
MIN_DECIDED = 7  # draws
MIN_OPEN = 3  # draws
IS_CDRE = col("method") == "cdre"
IS_HANS = col("set") == "hans"


@cache
def planned(analysis):
    """Return each planned run of one paper's study: its place in the tables, its jobs by role, and itself."""
    names = re.search(r"for study in (.*);", (ROOT / "workflow/papers.sh").read_text())[1].split()
    plans = [Plan(load_config(ROOT / f"workflow/studies/{name}.yaml", [])) for name in names]
    (plan,) = [plan for plan in plans if plan.study.analysis == analysis]
    runs = []
    for run in plan.runs:
        stored = StoredRun(plan.results / "cache", run)
        jobs = {role: plan.job(*name.split("/")) for role, name in run["jobs"].items()}
        runs.append((stored.place, jobs, stored))
    return runs


@cache
def papers_run(shortcut, model, method, ratio):
    """Return the clean accuracy, gap and final CDRE that the entanglement paper implies for a run.

    The gap is interpolated between the published ratios, and CDRE is taken to grow in step with the ratio.
    """
    paper = Paper("entanglement")

    def published(table):
        task = SHORTCUTS[shortcut].title
        family = model[:5].lower()  # "llama" or "gemma"
        rows = [row for row in paper.rows(table) if row["Task"].startswith(task)]
        return [row for row in rows if row["Model"].lower().startswith(family)]

    (most_biased,) = published("table1")
    title = METHODS["baseline" if method == "pooled" else method].title
    gaps = {0: 0, 0.99: published_mean(most_biased[f"{title} gap"])}
    for row in published("sweep"):
        if row["Gap"] != "-":
            gaps[int(row["Ratio"].rstrip("%")) / 100] = published_mean(row["Gap"])
    ratios = sorted(gaps)
    gap = float(np.interp(ratio, ratios, [gaps[known] for known in ratios]))
    final = (published("final_cdre") or paper.rows("final_cdre"))[0]  # the paper gives none for overlap
    cdre = published_mean(final.get(f"{title}, applied", "-")) or published_mean(final["Baseline, applied"])
    clean = published_mean(most_biased[f"{title} OOD"]) if ratio == 0.99 else 92 - max(gap, 0)
    return {"clean": clean, "gap": gap, "cdre": cdre * ratio}


@cache
def entanglement_plan():
    """Return a row for each planned run, with the paper's values and a list of its snapshots' steps."""
    rows = []
    for cell, jobs, run in planned("entanglement"):
        settings = jobs["run"].settings
        training = settings["training"]
        train_rows = settings["sizes"]["train"]
        steps_per_epoch = math.ceil(train_rows / (training["batch_size"] * training["accumulation"]))
        steps = snapshot_steps(
            steps_per_epoch * training["epochs"], settings["snapshots"], settings.get("extra_snapshots", [])
        )
        row = cell | papers_run(cell["shortcut"], cell["model"], cell["method"], cell["ratio"])
        row |= {f"penalty_{key}": settings["method"]["options"].get(key) for key in ("design", "weight")}
        row |= {"run": jobs["run"].key, "recipe": training_recipe(Choice(run, [run], [])), "chance": 50.0}
        row |= {"train_rows": train_rows, "clean_rows": jobs["snapshots"].settings["track"]}
        rows.append(row | {"step": [0, *steps]})
    return pl.DataFrame(rows, infer_schema_length=None)


def entanglement_tables(world, rng):
    """Simulate the entanglement study's tables.

    CDRE jumps from `start` to its final value at the step `rises`, which is 3 unless the world says
    otherwise. The gap opens at step 5. Both are before the first tenth of training.
    """

    def noise(table, spread):
        """Draw one value for each run, so that experiments that share a run agree."""
        by_run = rng.normal(0, spread, table["run"].n_unique())
        return by_run[table["run"].rank("dense").to_numpy() - 1]

    def with_measured_cdre(table):
        for design in DESIGNS:
            measured = (col("cdre") + noise(table, CDRE_SD)).abs()
            table = table.with_columns(**{f"cdre_{design}": measured, f"null_p95_{design}": 0.1})
        return table

    runs = entanglement_plan().with_columns(start=0.02, rises=3, shortcut_accuracy=100.0)
    runs = runs.with_columns(**world)
    runs = runs.with_columns(col(score) + noise(runs, ACCURACY_SD) for score in ("clean", "gap"))
    steps = runs.explode("step", empty_as_null=False).with_columns(
        progress=100 * col("step") / col("step").max().over("run"),
        cdre=pl.when(col("step") >= col("rises")).then("cdre").otherwise("start"),
        gap=col("gap") * (col("step") >= 5),
    )
    steps = steps.with_columns(col("gap") + rng.normal(0, ACCURACY_SD, len(steps)))
    runs = runs.with_columns(
        cdre_crossed_random=0.05, cdre_applied_random=0.05, mean_cosine=0.0, model_weights=10**9
    )
    runs = entanglement.with_unbiased_scores(with_measured_cdre(runs))
    steps = with_measured_cdre(steps).select(
        *entanglement.RUN_KEY, "step", "progress", "gap", "clean_rows", *entanglement.CDRE_COLUMNS
    )
    return entanglement.EntanglementTables(runs, steps, steps.clear(), NO_CANDIDATES)


@cache
def papers_score(set_name, source, model, selection):
    """Return the accuracy and LS that the separability paper gives for a set, with their spreads over seeds.

    BERT stands in for BERT-large, and LS for an accuracy that is not given.
    """
    paper = Paper("separability")
    title = separability.set_title(set_name)
    family = next((name for name in ("DistilBERT", "RoBERTa") if name.lower() in model), "BERT")

    def mean_and_spread(table, set_title, column):
        text = next((row.get(column, "-") for row in paper.rows(table) if row["Set"] == set_title), "-")
        if text == "-":
            return None
        return published_mean(text), float(text.split()[2]) if "±" in text else 1.0

    table = "table1" if source == "mnli" else "table8"
    ls_title = "MNLI-mm" if title == "MNLI-m" else title  # the paper has LS only for the mismatched set
    ls = mean_and_spread("table2", ls_title, f"{family} ({source.upper()})")
    accuracy = mean_and_spread(table, title, family) or ls or (91.0, 0.2)  # QQP's is not given
    if (set_name, source) == ("hans", "mnli"):  # the paper gives its two halves
        halves = np.array([mean_and_spread(table, title + sign, family) for sign in "+-"])
        accuracy = (halves[:, 0].mean(), np.linalg.norm(halves[:, 1]) / 2)
    if selection == "balanced":
        text = paper.rows("table3")[1][title]
        accuracy = (published_mean(text), float(text.split()[2]))
    ls = ls or accuracy
    return {"accuracy": accuracy[0], "accuracy_sd": accuracy[1], "ls": ls[0], "ls_sd": ls[1]}


@cache
def separability_plan():
    """Return a row for each planned run and each set that it is scored on, with the paper's values."""
    rows = []
    for cell, jobs, _ in planned("separability"):
        for name in (role.removeprefix("final:") for role in jobs if role.startswith("final:")):
            row = {
                "set": name,
                "rows": 10_000,
                "train_rows": 392_702,
                "has_untuned": f"untuned:{name}" in jobs,
            }
            rows.append(cell | row | papers_score(name, cell["source"], cell["model"], cell["selection"]))
    return pl.DataFrame(rows, infer_schema_length=None)


def separability_tables(world, rng):
    """Simulate the separability study's tables.

    In the paper's curves, LS rises by about 10 points with more data, and by as much during training.
    """
    chance = col("set").replace_strict({"hans": 50.0, "paws": 57.2, "qqp": 63.0}, default=35.0)
    scores = (
        separability_plan().with_columns(with_data=10.0, with_steps=10.0, chance=chance).with_columns(**world)
    )
    scores = scores.with_columns(
        accuracy=col("accuracy") + col("accuracy_sd") * rng.normal(size=len(scores)),
        cross_validated=col("ls")
        - col("with_data") * (1 - col("fraction"))
        + col("ls_sd") * rng.normal(size=len(scores)),
        untuned_cross_validated=pl.when("has_untuned").then(col("ls") - col("with_steps")),
        cross_validated_control="chance",
        words_cross_validated=80.0,
        model_weights=10**8,
    )
    return separability.SeparabilityTables(scores, *[scores.clear()] * 7)


def with_gain(method, points):
    """Return a world in which this method's clean accuracy is the baseline's plus `points`."""
    baseline = col("clean").filter(method="baseline").first().over(*entanglement.SETTING, "ratio")
    return {"clean": pl.when(method=method).then(baseline + points).otherwise("clean")}


def with_balancing(points):
    """Return a world in which balancing the training rows adds `points` to the accuracy on HANS."""
    return {
        "accuracy": pl.when(IS_HANS)
        .then(65 + points * (col("selection") == "balanced"))
        .otherwise("accuracy")
    }


ORDINARY = col("accuracy").filter(set="mnli_m").first().over("source", "model")  # in-domain accuracy
FLAT = {"cdre": 0.3, "start": 0.3}  # CDRE never moves
EXCESS_ON_BOUND = {"cdre": pl.when(col("ratio") > 0.9).then(0.15).otherwise(0.02)}  # 0.05 above the null
# For each rule, a world in which its claim is false, and one that lies on its bound.
WORLDS = {
    entanglement_claims.gap_grows: ({"gap": 10 - 10 * col("ratio")}, {"gap": 0.0}),
    entanglement_claims.cdre_tracks_gap: (
        {"cdre": 0.4 - 0.2 * col("ratio")},
        {"cdre": 0.3 + 0.02 * col("ratio")},
    ),
    entanglement_claims.cdre_beats_probe_accuracy: (FLAT | {"shortcut_accuracy": col("gap")}, FLAT),
    entanglement_claims.cdre_rises_first: ({"rises": 40}, EXCESS_ON_BOUND),
    entanglement_claims.only_capitalization_entangles: ({"cdre": 0.02}, EXCESS_ON_BOUND),
    methods.regulariser_gains_as_published: (with_gain("cdre", 0), with_gain("cdre", 5)),
    methods.regulariser_gains: (with_gain("cdre", 0), with_gain("cdre", 5)),
    methods.regulariser_lowers_cdre: (FLAT, {"cdre": 0.3 - 0.15 * IS_CDRE}),
    methods.regulariser_beats_control: (with_gain("pooled", 15), with_gain("cdre", 0)),
    methods.jtt_gains_little: (with_gain("jtt", 10), with_gain("jtt", 5)),
    separability_claims.ls_stays_high: (
        {"ls": col("accuracy")},
        {"ls": pl.when(IS_HANS).then((col("accuracy") + ORDINARY) / 2).otherwise("ls")},
    ),
    separability_claims.ls_shows_knowledge: ({"with_steps": -3.0}, {"with_steps": 0.0}),
    separability_claims.ls_grows_with_data: ({"with_data": -3.0}, {"with_data": 0.0}),
    separability_claims.ls_grows_with_steps: ({"with_steps": -3.0}, {"with_steps": -10.0 * IS_HANS + 10}),
    separability_claims.ls_is_stable: (
        {"accuracy_sd": 0.8 * col("ls_sd")},
        {"accuracy_sd": 1.4 * col("ls_sd")},
    ),
    separability_claims.balancing_does_not_fix_hans: (with_balancing(15), with_balancing(5)),
    separability_claims.paws_is_not_separable: ({"ls": 85.0}, {"ls": 67.2}),
}


def tables_for(rule, world, seed):
    """Simulate one draw of the tables of the paper that this rule belongs to."""
    make = separability_tables if "separability" in rule.__module__ else entanglement_tables
    return make(world, np.random.default_rng(seed))


def verdicts(rule, world):
    """Count the rule's verdicts over all draws of a world."""
    return Counter(rule(tables_for(rule, world, seed)).verdict for seed in range(DRAWS))


def test_every_claim_has_its_seeds_and_baselines_in_every_cell():
    claims = []
    for all_claims in (entanglement_claims.claims, separability_claims.claims):
        claims += all_claims(tables_for(all_claims, {}, 0))
    assert {claim.statement for claim in claims} == {
        rule(tables_for(rule, {}, 0)).statement for rule in WORLDS
    }
    for claim in claims:
        assert any(found.verdict for found in claim.findings), claim.statement
        # The paper checks BERT-large with one seed. The other reasons are results, not gaps in the plan.
        for found in (found for found in claim.findings if not found.verdict):
            assert "bert-large" in found.cell or re.search(
                "no higher than its null|does not open", found.reason
            )


@pytest.mark.parametrize("rule", WORLDS, ids=lambda rule: rule.__name__)
def test_each_verdict_can_be_reached_at_the_planned_size(rule):
    """A rule must hold in 7 of 10 draws if its claim is true, and fail in 7 of 10 if it is false."""
    papers_world = {}
    if rule is methods.regulariser_beats_control:  # this is our question, so the paper has no figure for it
        papers_world = with_gain("pooled", -15)
    false_world, world_on_the_bound = WORLDS[rule]

    if_true = verdicts(rule, papers_world)
    assert if_true[Verdict.HOLDS] >= MIN_DECIDED, if_true
    assert if_true[Verdict.FAILS] == 0, if_true
    if_false = verdicts(rule, false_world)
    assert if_false[Verdict.FAILS] >= MIN_DECIDED, if_false
    assert if_false[Verdict.HOLDS] == 0, if_false
    on_the_bound = verdicts(rule, world_on_the_bound)
    assert on_the_bound[Verdict.UNKNOWN] >= MIN_OPEN, on_the_bound
