"""The results of a run with a cue, read from the cache as rows of the tidy tables.

Accuracies are in percent, and gaps in points. `papers/entanglement/tables.py` explains the views, groups and
designs. *LS* is the accuracy of a linear probe for the label, on the rows where the cue conflicts with it.
The *fault* says whether a model that follows the cue does so in its head or in its encoder.
"""

import json
from collections import Counter
from collections.abc import Sequence

import polars as pl

from shortcut_probe.papers.columns import chance_accuracy
from shortcut_probe.papers.entanglement.tables import CDRE_COLUMNS, SCORES, own_metric_titles
from shortcut_probe.papers.tidy.choosing import Choice
from shortcut_probe.papers.weak_runs import IS_TOO_WEAK, TOO_WEAK
from shortcut_probe.pipeline.config.sections import ALL
from shortcut_probe.pipeline.registry import (
    DESIGNS,
    NO_GAP,
    OWN_METRIC,
    OWN_SHORTCUT,
    RANDOM_SETS,
    SHORTCUTS,
    VIEWS,
)
from shortcut_probe.pipeline.store.artefacts import scan_rows
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import MEASURING_SETTINGS
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.registry import FROZEN_METHOD, method_entry

NOT_MEASURED = "not measured"  # the fault of a run that had finished, and kept no weights to measure
NO_HEAD = "no head"  # the fault of a frozen model
LS_COLUMNS = ("ls", "ls_shuffled", "ls_untuned", "ls_words")
INTERVENTION_SCHEMA = {"layer": pl.Int64, "erased": pl.String, **dict.fromkeys(SCORES, pl.Float64)}
# The measures besides CDRE that might predict the gap. They are taken from the crossed probe rows.
SIGNALS = {
    "shortcut_accuracy": 100 * pl.col("shortcut_accuracy_crossed"),
    "cka": pl.col("cka_crossed"),
    "head_sensitivity": pl.col("head_sensitivity_crossed"),
}


def cue_results(choice: Choice) -> dict[str, pl.DataFrame]:
    """Return a finished run's rows of each table, without the columns that say which run it is."""
    run = choice.run
    probes = _probe_metrics(run)
    deep = probes.filter(pl.col("layer").is_null()).drop("layer").pivot("design", index="step")
    tables = {"runs": _final_scores(choice, deep), "groups": _group_sizes(run)}
    if "repair" in run.folders:  # a refit's states are the baseline's, which are listed already
        return tables
    # A model that is not trained has only the step 0, which is also its end.
    progress = (100 * pl.col("step") / pl.col("step").max()).fill_nan(100).alias("progress")
    tables["layers"] = probes.drop_nulls("layer").drop("head_sensitivity").select(progress, pl.all())
    if run.place["method"] == FROZEN_METHOD:
        deep = deep.drop(pl.selectors.starts_with("head_sensitivity"))
    tables["dynamics"] = _snapshot_scores(run, deep).select(progress, pl.all())
    tables["ls_layers"] = _ls_metrics(run).drop_nulls("layer").drop("ls_words")
    if "intervention" in run.folders:
        tables["interventions"] = _intervention_scores(run)
    return tables


def _view_roles(run: StoredRun, *names: str) -> list[str]:
    """Return the run's roles that have these names, without those of its evaluation sets."""
    return [role for role in run.roles(*names) if ":" not in role]


def _probe_metrics(run: StoredRun) -> pl.DataFrame:
    """Return a row for each step, design and layer, with a column for each metric.

    A row whose layer is null holds the deep values. A value that is not finite becomes null.
    """
    parts = []
    for measure in run.layer_measures:
        metrics = run.metrics(f"{measure}:untuned", f"{measure}:snapshots")
        parts.append(metrics.with_columns(pl.col("metric").replace(OWN_METRIC, measure)))
    rows = pl.concat(parts).with_columns(
        design=pl.col("set").str.strip_prefix("probe_"),
        value=pl.when(pl.col("value").is_finite()).then("value"),
    )
    return rows.pivot("metric", index=["step", "design", "layer"], values="value")


def _task_labels(run: StoredRun) -> list[str]:
    """Return the labels' names in the order of the numbers that the rows have for them."""
    manifest = run.manifests[_view_roles(run, "final")[0]]
    return list(manifest.get("task_labels", manifest["labels"]))


def _predictions(run: StoredRun, *roles: str, extra_columns: Sequence[str] = ()) -> pl.DataFrame:
    """Return the step, set, label, group and prediction of each row that the jobs in these roles scored.

    A model that was trained elsewhere may order its outputs in its own way, so each prediction is translated
    to the task's number for that label. A frozen model's head is untrained, so its predictions are null.
    """
    labels = _task_labels(run)
    parts = []
    for role in _view_roles(run, *roles):
        rows = run.scan_predictions(role).select(
            "step", "set", "label", "group", "prediction", *extra_columns
        )
        outputs = run.manifests[role].get("labels", labels)
        task_numbers = {output: labels.index(name) for output, name in enumerate(outputs)}
        parts.append(rows.with_columns(pl.col("prediction").replace_strict(task_numbers)))
    predictions = pl.concat(parts).collect()
    if run.place["method"] == FROZEN_METHOD:
        return predictions.with_columns(prediction=pl.lit(None, pl.Int64))
    return predictions


def _view_scores(predictions: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each step, with the columns of SCORES."""
    is_correct = pl.col("prediction") == pl.col("label")
    views = predictions.group_by("step").agg(
        (100 * is_correct.filter(set=view).mean()).alias(view) for view in VIEWS
    )
    # Together, these two views hold every pair of label and cue.
    scored = predictions.filter(pl.col("set").is_in(("aligned", "conflicting"))).drop_nulls("prediction")
    # The groups are numbered, because numpy sorts numbers faster than names.
    scored = scored.select("step", pl.col("group").rank("dense"), correct=is_correct)
    worst_by_step = []
    for (step,), rows in scored.group_by("step"):
        worst, _ = worst_group_accuracy(rows["correct"].to_numpy(), rows["group"].to_numpy())
        worst_by_step.append((step, 100 * worst))
    worst_groups = pl.DataFrame(worst_by_step, {"step": pl.Int64, "worst_group": pl.Float64}, orient="row")
    return views.with_columns(gap=pl.col("aligned") - pl.col("clean")).join(worst_groups, "step", "left")


def _intervention_scores(run: StoredRun) -> pl.DataFrame:
    """Return the columns of SCORES for each layer and erased direction, after a row with nothing erased."""
    predictions = _predictions(run, "intervention", extra_columns=("layer", "erased"))
    rows = []
    for trial in predictions.partition_by("layer", "erased"):
        scores = _view_scores(trial).select(*SCORES, clean_rows=len(trial.filter(set="clean")))
        rows.append(trial.select("layer", "erased").head(1).hstack(scores))
    return pl.concat(rows)


def _random_label_scores(run: StoredRun) -> list[pl.Expr]:
    """Return the columns of `runs` with each design's final deep CDRE for random labels, or with nulls."""
    means: dict[str, float] = {}
    if "probe:random" in run.folders:
        draws = run.metrics("probe:random").filter(pl.col("layer").is_null(), metric="cdre")
        means = dict(draws.group_by(pl.col("set").replace_strict(RANDOM_SETS)).agg(pl.mean("value")).rows())
    return [pl.lit(means.get(design), pl.Float64).alias(f"cdre_{design}_random") for design in DESIGNS]


def _snapshot_scores(run: StoredRun, deep: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each snapshot: its scores on the rows tracked during training, and its deep values."""
    rows = _predictions(run, "untuned", "snapshots")
    rows = rows.with_columns(pl.col("set").str.strip_prefix("tracked_"))
    sizes = rows.filter(set="clean").group_by("step").len("clean_rows")
    return _view_scores(rows).join(deep, on="step").join(sizes, on="step").sort("step")


def _final_scores(choice: Choice, deep: pl.DataFrame) -> pl.DataFrame:
    """Return the chosen run's row of the `runs` table. `deep` has a row for each step."""
    run = choice.run
    is_refit = "repair" in run.folders
    predictions = _predictions(run, "repair" if is_refit else "final")
    training = run.manifests.get("run", {})
    settings = training.get("settings")  # None for a model that was trained elsewhere
    penalty = {}
    if settings and method_entry(run.place["method"]).section == "cdre":
        penalty = settings["method"]["options"]
    signals = SIGNALS.copy()
    if is_refit or run.place["method"] == FROZEN_METHOD:  # the stored value is that of another head
        signals["head_sensitivity"] = pl.lit(None, pl.Float64)
    scores = _view_scores(predictions).join(deep, on="step")
    row = scores.select(
        *SCORES,
        *CDRE_COLUMNS,
        *_random_label_scores(run),
        *_ls_scores(run),
        *own_metric_titles(deep),
        *(signal.alias(name) for name, signal in signals.items()),
        *(pl.lit(len(predictions.filter(set=view))).alias(f"{view}_rows") for view in VIEWS),
        train_rows=pl.lit(choice.train_rows, pl.Int64),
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
        recipe=pl.lit(training_recipe(choice)),
    )
    only_seems_robust = IS_TOO_WEAK & (pl.col("fault") == NO_GAP)
    return row.with_columns(fault=pl.when(only_seems_robust).then(pl.lit(TOO_WEAK)).otherwise("fault"))


def _ls_metrics(run: StoredRun) -> pl.DataFrame:
    """Return LS_COLUMNS and the cosine of the means for each layer.

    The last layer has a further row, in which `layer` is null. There are no rows if LS was not measured, or
    if the views had too few rows for it.
    """
    parts = [pl.DataFrame(schema={"layer": pl.Int64, "metric": pl.String, "value": pl.Float64})]
    if "conflict" in run.folders:
        parts.append(run.metrics("conflict").drop("step", "set"))
    if "untuned_conflict" in run.folders:
        untuned = run.metrics("untuned_conflict").drop("step", "set").filter(metric="ls")
        parts.append(untuned.with_columns(metric=pl.lit("ls_untuned")))
    percent = [(100 * pl.col("value").filter(metric=name).first()).alias(name) for name in LS_COLUMNS]
    cosine = pl.col("value").filter(metric="mean_cosine").first().fill_nan(None)
    by_layer = pl.concat(parts).group_by("layer", maintain_order=True).agg(*percent, mean_cosine=cosine)
    return by_layer.select(pl.lit("conflicting").alias("set"), pl.all())


def _ls_scores(run: StoredRun) -> list[pl.Expr]:
    """Return the columns of `runs` with the last layer's LS and cosine, LS's rows, and the fault."""
    last_layer = _ls_metrics(run).filter(pl.col("layer").is_null())
    facts = run.manifests.get("conflict", {"rows": None, "fault": NOT_MEASURED})
    return [
        *(pl.lit(last_layer[name].first(), pl.Float64).alias(name) for name in (*LS_COLUMNS, "mean_cosine")),
        pl.lit(facts["rows"], pl.Int64).alias("ls_rows"),
        pl.lit(facts["fault"] or NO_HEAD).alias("fault"),
    ]


def _group_sizes(run: StoredRun) -> pl.DataFrame:
    """Return each group's label, cue and numbers of rows.

    `train_rows` is None for a model that was trained elsewhere, or by a release that did not count them.
    """
    train_counts = _training_groups(run)
    scored = _predictions(run, "final").select("set", "group")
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
    return pl.DataFrame(sizes, schema_overrides={"train_rows": pl.Int64})


def _training_groups(run: StoredRun) -> dict[str, int]:
    """Return the number of training rows in each group. It is empty if they are not known."""
    if "run" in run.folders and "dataset" in run.folders:  # its training did not look at the cue
        groups = scan_rows(run.folders["dataset"]).filter(set="train").select("group").collect()
        return Counter(groups["group"])
    return run.manifests.get("run", {}).get("groups") or {}


def training_recipe(choice: Choice) -> str:
    """Return, as JSON, what a run shares with its unbiased baseline: all but its ratio and its method."""
    run = choice.run
    if "run" not in run.folders:
        return run.key
    shared = ("model.", "tokens.", "training.", "sizes.train", "nli_classes", f"{run.place['shortcut']}.")
    keys = [key for key in run.planned_settings if key.startswith(shared) and key not in MEASURING_SETTINGS]
    # A list of learning rates counts as a whole, since each run chooses among them for itself.
    values = {key: sorted({repr(tried.settings[key]) for tried in choice.tried}) for key in keys}
    place = {key: run.place[key] for key in ("source", "shortcut", "seed")}
    rows = {"selection": run.place.get("selection", "all"), "fraction": run.place.get("fraction", 1.0)}
    return json.dumps(values | place | rows, sort_keys=True)


def short_view_notes(runs: Sequence[StoredRun]) -> list[str]:
    """Return a note for each task whose runs were scored on fewer rows than `sizes.eval` asks for."""
    notes = []
    for run in runs:
        wanted = run.settings["sizes.eval"]
        if "shortcut" not in run.place or wanted == ALL:
            continue
        sizes = Counter(run.scan_predictions(_view_roles(run, "final")[0]).select("set").collect()["set"])
        if short_views := [f"{view} {sizes[view]:,}" for view in VIEWS if sizes[view] < wanted]:
            notes.append(
                f"{run.place['source']}, {run.place['shortcut']}: sizes.eval asks for {wanted:,} rows, "
                f"but the source has fewer. Rows used: {', '.join(short_views)}."
            )
    return list(dict.fromkeys(notes))
