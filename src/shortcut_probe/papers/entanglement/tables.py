"""A study's tidy tables. Accuracies are in percent."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.errors import UserError
from shortcut_probe.migrations import predates_table
from shortcut_probe.papers.claims import doubt_about
from shortcut_probe.pipeline.registry import DESIGNS, OWN_METRIC, OWN_SHORTCUT, SHORTCUTS, STAGES, VIEWS
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import ALSO_IN, by_experiment, once_each
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.stats import SeedMean, worst_group_accuracy
from shortcut_probe.training.registry import method_entry

from .choosing import CANDIDATE, Choice, choices, group_sizes, task_labels
from .config import TAKEN

SETTING = ("experiment", "source", "shortcut", "model")
GROUP = (*SETTING, "ratio", "seed", "label", "cue", "train_rows", "scored_rows", "clean_rows")
CELL = (*SETTING, "ratio", "method", "seed")
SCORES = (*VIEWS, "gap", "worst_group")
ENTANGLEMENT = tuple(f"{metric}_{design}" for design in DESIGNS for metric in ("cdre", "null_p95"))
SIGNALS = {
    "shortcut_accuracy": 100 * pl.col("shortcut_accuracy_crossed"),
    "cka": pl.col("cka_crossed"),
    "head_sensitivity": pl.col("head_sensitivity_crossed"),
}


@dataclass(frozen=True)
class EntanglementTables:
    runs: pl.DataFrame  # a row for each cell of the grid
    dynamics: pl.DataFrame  # ... and snapshot
    layers: pl.DataFrame  # ... and probe design and layer
    candidates: pl.DataFrame  # a row for each cell and setting that was tried on the validation rows
    groups: pl.DataFrame = field(default_factory=lambda: pl.DataFrame([], GROUP))  # ... and label and cue


def make_tables(results: Sequence[StoredRun]) -> EntanglementTables:
    runs, dynamics, layers, candidates, groups = [], [], [], [], []
    for choice in choices(results):
        result = choice.result
        cell = [pl.lit(result.place[name]).alias(name) for name in CELL]
        if result.missing:
            runs.append(pl.select(*cell))
            continue
        candidates += [result.place | entry for entry in choice.candidates]
        groups += [result.place | group for group in group_sizes(result)]
        probes = _probes(result)
        deep = probes.filter(pl.col("layer").is_null()).drop("layer").pivot("design", index="step")
        runs.append(_final_scores(choice, deep, own_metrics(probes)).select(*cell, pl.all()))
        if "repair" in result.folders:  # its encoder is the baseline's
            continue
        progress = (100 * pl.col("step") / pl.col("step").max()).alias("progress")
        layers.append(probes.drop_nulls("layer").drop("head_sensitivity").select(*cell, progress, pl.all()))
        rows = _answers(result, "untuned", "snapshots").with_columns(
            pl.col("set").str.strip_prefix("tracked_")
        )
        sizes = rows.filter(set="clean").group_by("step").len("clean_rows")
        by_step = view_scores(rows).join(deep, on="step").join(sizes, on="step").sort("step")
        dynamics.append(by_step.select(*cell, progress, pl.all()))
    if not dynamics:
        raise UserError("No cell of this study has finished yet, so there is nothing to put in a table.")
    whole = [pl.concat(parts, how="diagonal_relaxed") for parts in (runs, dynamics, layers)]
    return EntanglementTables(
        with_unbiased(whole[0]),
        whole[1],
        whole[2],
        pl.DataFrame(candidates, [*CELL, *CANDIDATE]),
        pl.DataFrame(groups, GROUP, infer_schema_length=None).unique(
            GROUP[:-3], keep="first", maintain_order=True
        ),
    )


def _probes(result: StoredRun) -> pl.DataFrame:
    """A row for each step, design and layer, and a column for each metric."""
    parts = []
    for measure in dict.fromkeys(role.partition(":")[0] for role in result.folders if ":" in role):
        metrics = result.metrics(f"{measure}:untuned", f"{measure}:snapshots")
        parts.append(metrics.with_columns(pl.col("metric").replace(OWN_METRIC, measure)))
    finite = pl.when(pl.col("value").is_finite()).then("value")
    rows = pl.concat(parts).with_columns(design=pl.col("set").str.strip_prefix("probe_"), value=finite)
    return rows.pivot("metric", index=["step", "design", "layer"], values="value")


def _answers(result: StoredRun, *names: str) -> pl.DataFrame:
    """With each prediction as the number of the task's label."""
    labels, parts = task_labels(result), []
    for role in result.roles(*names):
        rows = result.scan_predictions(role).select("step", "set", "label", "group", "prediction")
        numbers = [labels.index(name) for name in result.manifests[role].get("labels", labels)]
        parts.append(rows.with_columns(pl.col("prediction").replace_strict(dict(enumerate(numbers)))))
    return pl.concat(parts).collect()


def own_metrics(table: pl.DataFrame) -> list[str]:
    """Those that have columns in one of the tables."""
    by_design = [name.removesuffix("_applied") for name in table.columns if name.endswith("_applied")]
    return [
        name for name in (table.columns if "design" in table else by_design) if name not in TAKEN - {*STAGES}
    ]


def _final_scores(choice: Choice, deep: pl.DataFrame, metrics: Sequence[str]) -> pl.DataFrame:
    result, is_refit = choice.result, "repair" in choice.result.folders
    final, training = _answers(result, "repair" if is_refit else "final"), result.manifests.get("run", {})
    settings, clean = training.get("settings"), final.filter(set="clean")
    penalty = (
        settings["method"]["options"]
        if settings and method_entry(result.place["method"]).section == "cdre"
        else {}
    )
    signals = SIGNALS | ({"head_sensitivity": pl.lit(None, pl.Float64)} if is_refit else {})
    return (
        view_scores(final)
        .join(deep, on="step")
        .select(
            *SCORES,
            *ENTANGLEMENT,
            *(f"{name}_{design}" for name in metrics for design in DESIGNS),
            *(signal.alias(name) for name, signal in signals.items()),
            *(pl.lit(len(final.filter(set=view))).alias(f"{view}_rows") for view in VIEWS),
            train_rows=pl.lit(settings and settings["sizes"]["train"], pl.Int64),
            error_set=pl.lit(training.get("error_set"), pl.Int64),
            penalty_on=pl.lit(training.get("penalty_on"), pl.Float64),
            penalty_design=pl.lit(penalty.get("design"), pl.String),
            penalty_weight=pl.lit(penalty.get("weight"), pl.Float64),
            steps=pl.col("step"),
            settings=pl.lit(choice.settings, pl.String),
            extra_labels=pl.lit(choice.extra_labels),
            seconds=pl.lit(choice.seconds, pl.Float64),
            run=pl.lit(result.key),
            head=pl.lit(result.manifests.get("repair", {}).get("key"), pl.String),
            chance=pl.lit(100 * clean["label"].value_counts()["count"].to_numpy().max() / len(clean)),
            recipe=pl.lit(recipe_of(settings) if settings else result.key),
        )
    )


def recipe_of(settings: dict[str, Any]) -> str:
    """What a run has in common with its unbiased baseline."""
    recipe = [settings[name] for name in ("source", "shortcut", "model", "tokens", "training", "seed")]
    return json.dumps([*recipe, settings["sizes"]["train"]], sort_keys=True)


def with_unbiased(runs: pl.DataFrame) -> pl.DataFrame:
    """Add the scores of the baseline that differs only in its neutral ratio, from any experiment."""
    neutral = {name: SHORTCUTS.get(name, OWN_SHORTCUT).neutral_ratio for name in runs["shortcut"]}
    is_unbiased = (pl.col("method") == "baseline") & (
        pl.col("ratio") == pl.col("shortcut").replace_strict(neutral)
    )
    return runs.with_columns(
        pl.col(score).filter(is_unbiased).first().over("recipe").alias(f"unbiased_{score}")
        for score in ("clean", "gap")
    ).drop("recipe")


def unbiased_doubt(setting: pl.DataFrame) -> str | None:
    """Why these runs of one task and model cannot count toward a claim, or None."""
    seeds = setting.drop_nulls("chance").unique("seed", keep="first", maintain_order=True)
    return doubt_about(seeds["unbiased_clean"], seeds["chance"].to_numpy().mean() if len(seeds) else None)


def shortfalls(results: Sequence[StoredRun], runs: pl.DataFrame) -> list[str]:
    asked = {
        result.place["experiment"]: result.manifests[result.roles("final")[0]]["settings"]["eval"]
        for result in results
        if not result.missing
    }
    notes = []
    for run in runs.drop_nulls("run").to_dicts():
        wanted = asked[run["experiment"]]
        if short := [f"{view} {run[f'{view}_rows']:,}" for view in VIEWS if run[f"{view}_rows"] < wanted]:
            notes.append(
                f"{run['source']}, {run['shortcut']}: sizes.eval asks for {wanted:,} rows, "
                f"but the source has fewer. Rows used: {', '.join(short)}."
            )
    return list(dict.fromkeys(notes))


def view_scores(predictions: pl.DataFrame) -> pl.DataFrame:
    """For each step: the accuracy on each view, the gap, and the accuracy of the worst group."""
    is_correct = pl.col("prediction") == pl.col("label")
    views = predictions.group_by("step").agg(
        (100 * is_correct.filter(set=view).mean()).alias(view) for view in VIEWS
    )
    # Together, these two views hold every pair of label and cue. numpy sorts numbers faster than names.
    scored = predictions.filter(pl.col("set").is_in(("aligned", "conflicting")))
    scored = scored.select("step", pl.col("group").rank("dense"), correct=is_correct)
    worst_by_step = []
    for (step,), rows in scored.group_by("step"):
        worst, _ = worst_group_accuracy(rows["correct"].to_numpy(), rows["group"].to_numpy())
        worst_by_step.append((step, 100 * worst))
    worst_groups = pl.DataFrame(worst_by_step, {"step": pl.Int64, "worst_group": pl.Float64}, orient="row")
    return views.with_columns(gap=pl.col("aligned") - pl.col("clean")).join(worst_groups, on="step")


def varying(runs: pl.DataFrame, column: str) -> pl.DataFrame:
    """The experiments that compare several values of `column`; or all, where a task and model have none."""
    compares = pl.col(column).n_unique().over(SETTING) > 1
    marked = runs.with_columns(compares=compares, order=pl.int_range(pl.len()))
    chosen = pl.col("compares") == pl.col("compares").any().over(SETTING[1:])
    first_listed = marked.sort(pl.col("order").min().over(SETTING[1:]), maintain_order=True)
    return first_listed.filter(chosen).drop("compares", "order")


def swept(runs: pl.DataFrame) -> pl.DataFrame:
    """The baseline's runs by ratio, or the first method's where there is none."""
    runs, is_baseline = varying(runs, "ratio"), pl.col("method") == "baseline"
    return first_of(runs.filter(is_baseline | ~is_baseline.any().over(SETTING)), "method")


def first_of(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """The rows with each setting's first listed value of `column`."""
    return table.filter(pl.col(column) == pl.col(column).first().over(SETTING))


def top_ratio(table: pl.DataFrame) -> pl.DataFrame:
    return table.filter(pl.col("ratio") == pl.col("ratio").max().over(SETTING))


def write_tidy(tables: EntanglementTables, folder: Path) -> None:
    for name, table in vars(tables).items():
        write_csv(once_each(table), folder / f"{name}.csv")


def read_tables(folder: Path) -> EntanglementTables:
    def read(name: str) -> pl.DataFrame:
        texts = dict.fromkeys((*SETTING, "method", ALSO_IN), pl.String)  # an experiment may be called 1
        table = by_experiment(
            pl.read_csv(folder / f"{name}.csv", schema_overrides=texts, infer_schema_length=None, glob=False)
        )
        empty = [
            column.name
            for column in table
            if not column.count() and column.name not in (*SETTING, "settings", "head", "penalty_design")
        ]
        return table.cast(dict.fromkeys(empty, pl.Float64))  # a CSV does not say what an empty column holds

    names = [field.name for field in fields(EntanglementTables)]
    return EntanglementTables(*(read(name) for name in names if not predates_table(folder / f"{name}.csv")))


def own_columns(runs: pl.DataFrame) -> dict[str, str]:
    """The own metrics' columns, with their titles."""
    return {f"{name}_{design}": f"{name}, {design}" for name in own_metrics(runs) for design in DESIGNS}


def over_seeds(runs: pl.DataFrame) -> pl.DataFrame:
    """Each measure's mean over seeds, and the half-width of its 95% t interval (empty for one seed)."""
    rows = []
    for own in runs.partition_by(CELL[:-1]):
        row = own.select(CELL[:-1]).row(0, named=True)
        row |= {"seeds": own["clean"].count(), "missing_seeds": own["clean"].null_count()}
        row["extra_labels"] = own["extra_labels"].drop_nulls().first()
        for name in (*SCORES, *ENTANGLEMENT, *own_columns(runs), "error_set", "seconds"):
            estimate = SeedMean.over_seeds(own[name])
            row |= {name: estimate.mean, f"{name}_ci95": estimate.half_width}
        rows.append(row)
    return pl.DataFrame(rows, infer_schema_length=None)
