"""The tidy tables of an entanglement study: built from the cache, written as CSV, and read back.

Every figure, claim and typeset table is made from these. Accuracies are in percent, and gaps in points.

- A *view* is a version of the evaluation rows. The cue points at the label in the aligned view, is no help
  in the clean view, and points at a wrong label in the conflicting view. The *gap* is aligned minus clean.
- A *group* is the rows with one label and one value of the cue.
- *CDRE* is the absolute cosine between a linear probe for the label and one for the shortcut. It is measured
  under two *designs* of the probe rows, crossed and applied. Its *null* is CDRE for a shuffled shortcut.
- A *deep* value is the mean over the model's last layers.
- A *refit* is a method that gives the baseline's model a new last layer.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.errors import UserError
from shortcut_probe.migrations import predates_table
from shortcut_probe.papers.columns import chance_accuracy
from shortcut_probe.pipeline.registry import DESIGNS, OWN_METRIC, OWN_SHORTCUT, SHORTCUTS, VIEWS
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import ALSO_IN, merge_shared_rows, split_shared_rows
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.stats import SeedMean, worst_group_accuracy
from shortcut_probe.training.registry import method_entry

from .choosing import CANDIDATE_COLUMNS, Choice, choose_runs
from .config import BUILT_IN_COLUMNS

# The columns that identify rows, from the widest unit to the narrowest.
TASK_AND_MODEL = ("source", "shortcut", "model")
SETTING = ("experiment", *TASK_AND_MODEL)
CELL_KEY = (*SETTING, "ratio", "method")  # a cell has one run for each seed
RUN_KEY = (*CELL_KEY, "seed")
GROUP_KEY = (*SETTING, "ratio", "seed", "label", "cue")

GROUP_COLUMNS = (*GROUP_KEY, "train_rows", "scored_rows", "clean_rows")
SCORES = (*VIEWS, "gap", "worst_group")
CDRE_COLUMNS = tuple(f"{metric}_{design}" for design in DESIGNS for metric in ("cdre", "null_p95"))
# The measures besides CDRE that might predict the gap. They are taken from the crossed probe rows.
SIGNALS = {
    "shortcut_accuracy": 100 * pl.col("shortcut_accuracy_crossed"),
    "cka": pl.col("cka_crossed"),
    "head_sensitivity": pl.col("head_sensitivity_crossed"),
}


@dataclass(frozen=True)
class EntanglementTables:
    """A study's results. Each table is stored as a CSV file of its name."""

    runs: pl.DataFrame  # a row for each run, with its final scores. An unfinished run has only RUN_KEY.
    dynamics: pl.DataFrame  # a row for each run and snapshot
    layers: pl.DataFrame  # a row for each run, snapshot, probe design and layer
    candidates: pl.DataFrame  # a row for each of a method's settings that was tried on the validation rows
    # A row for each group, with its numbers of rows. The tables of early releases lack it.
    groups: pl.DataFrame = field(default_factory=lambda: pl.DataFrame([], GROUP_COLUMNS))


def make_tables(stored_runs: Sequence[StoredRun]) -> EntanglementTables:
    """Read the runs' predictions and probe results from the cache, and return the study's tables."""
    runs = []
    dynamics = []
    layers = []
    candidates = []
    groups = []
    for choice in choose_runs(stored_runs):
        run = choice.run
        key = [pl.lit(run.place[name]).alias(name) for name in RUN_KEY]
        if run.missing:
            runs.append(pl.select(*key))
            continue
        candidates += [run.place | candidate for candidate in choice.candidates]
        groups += [run.place | group for group in _group_sizes(run)]
        probes = _probe_metrics(run)
        deep = probes.filter(pl.col("layer").is_null()).drop("layer").pivot("design", index="step")
        runs.append(_final_scores(choice, deep).select(*key, pl.all()))
        if "repair" in run.folders:  # a refit's snapshots are the baseline's, which are listed already
            continue
        progress = (100 * pl.col("step") / pl.col("step").max()).alias("progress")
        layers.append(probes.drop_nulls("layer").drop("head_sensitivity").select(*key, progress, pl.all()))
        dynamics.append(_snapshot_scores(run, deep).select(*key, progress, pl.all()))
    if not dynamics:
        raise UserError("No run of this study has finished yet, so there is nothing to put in a table.")
    # The methods of a setting are trained and scored on the same groups, so each group is listed once.
    group_table = pl.DataFrame(groups, GROUP_COLUMNS, infer_schema_length=None)
    return EntanglementTables(
        with_unbiased_scores(pl.concat(runs, how="diagonal_relaxed")),
        pl.concat(dynamics, how="diagonal_relaxed"),
        pl.concat(layers, how="diagonal_relaxed"),
        pl.DataFrame(candidates, [*RUN_KEY, *CANDIDATE_COLUMNS]),
        group_table.unique(GROUP_KEY, keep="first", maintain_order=True),
    )


def _probe_metrics(run: StoredRun) -> pl.DataFrame:
    """Return a row for each step, design and layer, with a column for each metric.

    A row whose layer is null holds the deep values. A value that is not finite becomes null.
    """
    # A job that measures states has a role such as "probe:snapshots", or "my_metric:untuned".
    measures = dict.fromkeys(role.partition(":")[0] for role in run.folders if ":" in role)
    parts = []
    for measure in measures:
        metrics = run.metrics(f"{measure}:untuned", f"{measure}:snapshots")
        parts.append(metrics.with_columns(pl.col("metric").replace(OWN_METRIC, measure)))
    rows = pl.concat(parts).with_columns(
        design=pl.col("set").str.strip_prefix("probe_"),
        value=pl.when(pl.col("value").is_finite()).then("value"),
    )
    return rows.pivot("metric", index=["step", "design", "layer"], values="value")


def _task_labels(run: StoredRun) -> list[str]:
    """Return the labels' names in the order of the numbers that the rows have for them."""
    manifest = run.manifests[run.roles("final")[0]]
    return list(manifest.get("task_labels", manifest["labels"]))


def _predictions(run: StoredRun, *roles: str) -> pl.DataFrame:
    """Return the step, set, label, group and prediction of each row that the jobs in these roles scored.

    A model that was trained elsewhere may order its outputs in its own way, so each prediction is translated
    to the task's number for that label.
    """
    labels = _task_labels(run)
    parts = []
    for role in run.roles(*roles):
        rows = run.scan_predictions(role).select("step", "set", "label", "group", "prediction")
        outputs = run.manifests[role].get("labels", labels)
        task_numbers = {output: labels.index(name) for output, name in enumerate(outputs)}
        parts.append(rows.with_columns(pl.col("prediction").replace_strict(task_numbers)))
    return pl.concat(parts).collect()


def _view_scores(predictions: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each step, with the columns of SCORES."""
    is_correct = pl.col("prediction") == pl.col("label")
    views = predictions.group_by("step").agg(
        (100 * is_correct.filter(set=view).mean()).alias(view) for view in VIEWS
    )
    # Together, these two views hold every pair of label and cue.
    scored = predictions.filter(pl.col("set").is_in(("aligned", "conflicting")))
    # The groups are numbered, because numpy sorts numbers faster than names.
    scored = scored.select("step", pl.col("group").rank("dense"), correct=is_correct)
    worst_by_step = []
    for (step,), rows in scored.group_by("step"):
        worst, _ = worst_group_accuracy(rows["correct"].to_numpy(), rows["group"].to_numpy())
        worst_by_step.append((step, 100 * worst))
    worst_groups = pl.DataFrame(worst_by_step, {"step": pl.Int64, "worst_group": pl.Float64}, orient="row")
    return views.with_columns(gap=pl.col("aligned") - pl.col("clean")).join(worst_groups, on="step")


def _snapshot_scores(run: StoredRun, deep: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each snapshot: its scores on the rows tracked during training, and its deep values."""
    rows = _predictions(run, "untuned", "snapshots")
    rows = rows.with_columns(pl.col("set").str.strip_prefix("tracked_"))
    sizes = rows.filter(set="clean").group_by("step").len("clean_rows")
    return _view_scores(rows).join(deep, on="step").join(sizes, on="step").sort("step")


def _final_scores(choice: Choice, deep: pl.DataFrame) -> pl.DataFrame:
    """Return the chosen run's row of the `runs` table, without RUN_KEY. `deep` has a row for each step."""
    run = choice.run
    is_refit = "repair" in run.folders
    predictions = _predictions(run, "repair" if is_refit else "final")
    training = run.manifests.get("run", {})
    settings = training.get("settings")  # None for a model that was trained elsewhere
    penalty = {}
    if settings and method_entry(run.place["method"]).section == "cdre":
        penalty = settings["method"]["options"]
    signals = SIGNALS.copy()
    if is_refit:  # the stored value is that of the baseline's head
        signals["head_sensitivity"] = pl.lit(None, pl.Float64)
    scores = _view_scores(predictions).join(deep, on="step")
    return scores.select(
        *SCORES,
        *CDRE_COLUMNS,
        *own_metric_titles(deep),
        *(signal.alias(name) for name, signal in signals.items()),
        *(pl.lit(len(predictions.filter(set=view))).alias(f"{view}_rows") for view in VIEWS),
        train_rows=pl.lit(settings["sizes"]["train"] if settings else None, pl.Int64),
        error_set=pl.lit(training.get("error_set"), pl.Int64),
        penalty_on=pl.lit(training.get("penalty_on"), pl.Float64),
        penalty_design=pl.lit(penalty.get("design"), pl.String),
        penalty_weight=pl.lit(penalty.get("weight"), pl.Float64),
        steps=pl.col("step"),
        settings=pl.lit(choice.settings, pl.String),
        extra_labels=pl.lit(choice.extra_labels),
        seconds=pl.lit(choice.seconds, pl.Float64),
        run=pl.lit(run.key),
        head=pl.lit(run.manifests.get("repair", {}).get("key"), pl.String),
        chance=pl.lit(chance_accuracy(predictions.filter(set="clean")["label"])),
        recipe=pl.lit(training_recipe(settings) if settings else run.key),
    )


def _group_sizes(run: StoredRun) -> list[dict[str, Any]]:
    """Return each group's label, cue and numbers of rows.

    `train_rows` is None for a model that was trained elsewhere, or by a release that did not count them.
    """
    train_counts = run.manifests.get("run", {}).get("groups") or {}
    scored = run.scan_predictions("final").select("set", "group").collect()
    view_counts = Counter(scored.iter_rows())
    labels = _task_labels(run)
    # A group is stored as two numbers, "label/cue". A row with no cue has -1, which picks the last name.
    cue_names = (*SHORTCUTS.get(run.place["shortcut"], OWN_SHORTCUT).values, "no cue")
    groups = {*train_counts, *(group for _, group in view_counts)}
    sizes = []
    for label, cue in sorted(tuple(map(int, group.split("/"))) for group in groups):
        group = f"{label}/{cue}"
        sizes.append(
            {
                "label": labels[label],
                "cue": cue_names[cue],
                "train_rows": train_counts.get(group, 0) if train_counts else None,
                "scored_rows": view_counts["aligned", group] + view_counts["conflicting", group],
                "clean_rows": view_counts["clean", group],
            }
        )
    return sizes


def training_recipe(settings: dict[str, Any]) -> str:
    """Return, as JSON, the settings that a run shares with its unbiased baseline. The ratio is not one."""
    recipe = [settings[name] for name in ("source", "shortcut", "model", "tokens", "training", "seed")]
    return json.dumps([*recipe, settings["sizes"]["train"]], sort_keys=True)


def with_unbiased_scores(runs: pl.DataFrame) -> pl.DataFrame:
    """Replace the column `recipe` by `unbiased_clean` and `unbiased_gap`.

    Those are the scores of the baseline with the same recipe at the neutral ratio, at which the cue says
    nothing about the label. It may be in any experiment. They are null if the study has no such run.
    """
    neutral_ratios = {name: SHORTCUTS.get(name, OWN_SHORTCUT).neutral_ratio for name in runs["shortcut"]}
    is_neutral = pl.col("ratio") == pl.col("shortcut").replace_strict(neutral_ratios)
    is_unbiased = (pl.col("method") == "baseline") & is_neutral
    return runs.with_columns(
        pl.col(score).filter(is_unbiased).first().over("recipe").alias(f"unbiased_{score}")
        for score in ("clean", "gap")
    ).drop("recipe")


def own_metric_titles(table: pl.DataFrame) -> dict[str, str]:
    """Return the heading of each column that holds a user's own metric, by the column's name.

    Every metric has a column for each design, such as `cdre_applied`.
    """
    metrics = [name.removesuffix("_applied") for name in table.columns if name.endswith("_applied")]
    users_metrics = [name for name in metrics if name not in BUILT_IN_COLUMNS]
    return {f"{name}_{design}": f"{name}, {design}" for name in users_metrics for design in DESIGNS}


def means_over_seeds(runs: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each cell, with each measure's mean over seeds.

    A column that ends in `_ci95` is the half-width of that mean's 95% t interval. It is null for one seed.
    """
    rows = []
    for cell in runs.partition_by(CELL_KEY):
        row = cell.select(CELL_KEY).row(0, named=True)
        row["seeds"] = cell["clean"].count()
        row["missing_seeds"] = cell["clean"].null_count()
        row["extra_labels"] = cell["extra_labels"].drop_nulls().first()
        for name in (*SCORES, *CDRE_COLUMNS, *own_metric_titles(runs), "error_set", "seconds"):
            estimate = SeedMean.over_seeds(cell[name])
            row[name] = estimate.mean
            row[f"{name}_ci95"] = estimate.half_width
        rows.append(row)
    return pl.DataFrame(rows, infer_schema_length=None)


def write_tidy(tables: EntanglementTables, folder: Path) -> None:
    """Write each table as a CSV file. A run that several experiments share gets one row."""
    for name, table in vars(tables).items():
        write_csv(merge_shared_rows(table), folder / f"{name}.csv")


def read_tables(folder: Path) -> EntanglementTables:
    """Read the tables that `write_tidy` wrote to this folder."""
    paths = [folder / f"{table.name}.csv" for table in fields(EntanglementTables)]
    return EntanglementTables(*(_read_table(path) for path in paths if not predates_table(path)))


def _read_table(path: Path) -> pl.DataFrame:
    """Read one CSV file, and give a shared run a row for each of its experiments again."""
    names_as_text = dict.fromkeys((*SETTING, "method", ALSO_IN), pl.String)  # an experiment may be called 1
    stored = pl.read_csv(path, schema_overrides=names_as_text, infer_schema_length=None, glob=False)
    table = split_shared_rows(stored)
    # A CSV file does not say what type an empty column has. All but these hold numbers.
    text_columns = (*SETTING, "settings", "head", "penalty_design")
    empty = [column.name for column in table if not column.count() and column.name not in text_columns]
    return table.cast(dict.fromkeys(empty, pl.Float64))
