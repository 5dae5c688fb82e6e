"""The results of a run on the evaluation sets, read from the cache as rows of the tidy tables.

Accuracies and LS (linear separability, the accuracy of a linear probe on the states) are in percent.
`papers/separability/tables.py` has the tables' columns, and `pipeline/runs/` the *roles* of a run's jobs,
such as "final:hans". The tables can be made before all jobs have finished, and then have nulls or lack rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.errors import counted
from shortcut_probe.papers.columns import chance_accuracy
from shortcut_probe.papers.separability.tables import POINTS_FILE, SCHEMAS
from shortcut_probe.papers.tidy.choosing import Choice
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.pipeline.store.arrays import scan_table
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.training.registry import FROZEN_METHOD

TableRow = dict[str, Any]
LS_LAYER_SCHEMA = {"set": pl.String, "layer": pl.Int64} | dict.fromkeys(
    ("ls", "ls_shuffled", "ls_untuned"), pl.Float64
)


def set_results(choice: Choice) -> dict[str, pl.DataFrame]:
    """Return a run's rows of each table, without the columns that say which run it is."""
    run = choice.run
    rows = {
        "scores": _score_rows(run, choice.train_rows),
        "accuracies": _accuracy_rows(run),
        "dynamics": _dynamics_rows(run),
        "layers": _layer_rows(run),
        "overlap": _overlap_rows(run),
        "variance": _variance_rows(run),
        "few_labels": _refit_rows(run),
    }
    tables = {name: pl.DataFrame(list(rows[name]), SCHEMAS[name]) for name in rows}
    # There are too many points to pass through Python's dictionaries.
    tables["points"] = pl.concat([pl.DataFrame(schema=SCHEMAS["points"]), *_point_tables(run)])
    if "repair" not in run.folders:  # a refit's states are the baseline's, which are listed already
        tables["ls_layers"] = pl.DataFrame(list(_ls_layer_rows(run)), LS_LAYER_SCHEMA)
    return tables


def sample_notes(runs: Sequence[StoredRun]) -> list[str]:
    """Return notes on where a model read only the start of a long row, or only a sample of a set."""
    notes = []
    samples_by_model = defaultdict(list)
    for run in runs:
        model = run.place["model"]
        for name in _evaluation_sets(run):
            sizes = run.manifests.get(f"rows:{name}")
            if sizes and sizes["rows"] < sizes["source_rows"]:
                sample = f"{set_title(name)} {sizes['rows']:,} of {sizes['source_rows']:,}"
                samples_by_model[model].append(sample)
            role = f"final:{name}"
            if role not in run.manifests:
                continue
            limit = run.manifests[role]["settings"]["tokens"]["max_length"]
            at_limit = run.scan_predictions(role).select("tokens").filter(tokens=limit).collect()
            if len(at_limit):
                notes.append(
                    f"{set_title(name)}, {model}: {counted(len(at_limit), 'row reaches', 'rows reach')} "
                    f"tokens.eval_length ({limit}), and may be cut."
                )
    for model, samples in samples_by_model.items():
        notes.append(f"{model} read samples of these sets' rows: {'; '.join(dict.fromkeys(samples))}.")
    return list(dict.fromkeys(notes))


def _evaluation_sets(run: StoredRun) -> list[str]:
    """Return the names of the sets that the run's final model is scored on, finished or not."""
    return [role.removeprefix("final:") for role in run.roles("final") if ":" in role]


def _final_answers(run: StoredRun, name: str) -> pl.DataFrame | None:
    """Return the final model's graded predictions on a set, or None if it has none, or none yet."""
    role = f"final:{name}"
    answering = f"repair:{name}" if "repair" in run.folders else role
    if run.place["method"] == FROZEN_METHOD or not {role, answering} <= set(run.manifests):
        return None
    return _graded_predictions(run, answering, run.manifests[role]["labels"])


def _graded_predictions(run: StoredRun, role: str, outputs: list[str]) -> pl.DataFrame:
    """Return a job's predictions with the column `correct`, which is 100 or 0 so that its mean is in percent.

    The model picks the best of all its classes, which `outputs` names. Only then do neutral and contradiction
    both count as HANS's non-entailment.
    """
    rows = run.scan_predictions(role).drop("logits").collect()
    allowed = allowed_answers(rows["label"], outputs)
    return rows.with_columns(correct=100.0 * allowed[range(len(rows)), rows["prediction"].to_numpy()])


def _probe_scores(run: StoredRun, role: str) -> list[TableRow]:
    """Return a probing job's scores in percent, with a row for each step, set and layer.

    Each metric is a key. There are no rows if the run has no such job or it is unfinished.
    """
    if role not in run.manifests:
        return []
    metrics = run.metrics(role).with_columns(value=100 * pl.col("value"))
    return metrics.pivot("metric", index=["step", "set", "layer"], values="value").to_dicts()


def _last_layer_scores(run: StoredRun, role: str) -> list[TableRow]:
    """Return the rows of `_probe_scores` for the last layer, which is stored without a number."""
    return [row for row in _probe_scores(run, role) if row["layer"] is None]


def _score_rows(run: StoredRun, train_rows: int | None) -> Iterator[TableRow]:
    """Yield the final model's accuracy, LS and controls on each set, as far as their jobs have finished."""
    for name in _evaluation_sets(run):
        row = {
            "set": name,
            "train_rows": train_rows,
            "rows": run.manifests.get(f"rows:{name}", {}).get("rows"),
            "features": run.manifests.get(f"separability:{name}", {}).get("features"),
        }
        graded = _final_answers(run, name)
        if graded is not None:
            row["accuracy"] = graded["correct"].mean()
            row["chance"] = chance_accuracy(graded["label"])
        for role, prefix in (("separability", ""), ("untuned", "untuned_"), ("words", "words_")):
            for scores in _last_layer_scores(run, f"{role}:{name}"):
                row |= {prefix + metric: value for metric, value in scores.items()}
        yield row


def _accuracy_rows(run: StoredRun) -> Iterator[TableRow]:
    """Yield the accuracy on each whole set, and on the parts of HANS.

    A part's name is what follows the set's title in a table: "" for the whole set, "+" for HANS's entailment
    rows and "-" for its others, and names such as " subsequence-" for one heuristic's share of those.
    """
    for name in _evaluation_sets(run):
        graded = _final_answers(run, name)
        if graded is None:
            yield {"set": name, "part": ""}
            continue
        partitions = [pl.lit("")]
        if name == "hans":
            sign = pl.when(label="entailment").then(pl.lit("+")).otherwise(pl.lit("-"))
            heuristic = pl.col("heuristic").str.replace_all("_", " ")
            partitions += [sign, " " + heuristic + sign]
        for part in partitions:
            groups = graded.with_columns(part=part).group_by("set", "part")
            yield from groups.agg(rows=pl.len(), accuracy=pl.mean("correct")).sort("part").to_dicts()


def _dynamics_rows(run: StoredRun) -> Iterator[TableRow]:
    """Yield accuracy and LS on each tracked set, from step 0 through every snapshot.

    At step 0 the head is untuned and has no accuracy to speak of, so that is None.
    """
    if "snapshots:sets" not in run.manifests or "dynamics" not in run.manifests:
        return
    graded = _graded_predictions(run, "snapshots:sets", run.manifests["snapshots:sets"]["labels"])
    totals = graded.group_by("step", "set").agg(pl.mean("correct"), pl.len())
    accuracies = {(step, name): accuracy for step, name, accuracy, _ in totals.iter_rows()}
    set_sizes = dict(totals.select("set", "len").iter_rows())
    roles_at_step_0 = [role for role in run.folders if role.startswith("start:")]
    for role in [*roles_at_step_0, "dynamics"]:
        for row in _last_layer_scores(run, role):
            yield row | {
                "rows": set_sizes[row["set"]],
                "features": run.manifests["dynamics"]["features"],
                "accuracy": accuracies.get((row["step"], row["set"])),
            }


def _layer_rows(run: StoredRun) -> Iterator[TableRow]:
    """Yield LS at each layer. Layers have numbers only if the experiment probes all of them."""
    for name in _evaluation_sets(run):
        yield from (row for row in _probe_scores(run, f"separability:{name}") if row["layer"] is not None)


def _ls_layer_rows(run: StoredRun) -> Iterator[TableRow]:
    """Yield cross-validated LS at each layer, with its shuffled and its untuned control."""
    for row in _layer_rows(run):
        untuned = _probe_scores(run, f"untuned:{row['set']}")
        untuned_by_layer = {scores["layer"]: scores["cross_validated"] for scores in untuned}
        yield row | {
            "ls": row["cross_validated"],
            "ls_shuffled": row["cross_validated_control"],
            "ls_untuned": untuned_by_layer.get(row["layer"]),
        }


def _overlap_rows(run: StoredRun) -> Iterator[TableRow]:
    """Yield the histograms of word overlap in the training rows, "before" and "after" they were selected."""
    histograms = run.manifests.get("training_set", {}).get("overlap", {})
    for stage, bins in histograms.items():
        for overlap, label, rows in bins:
            yield {"stage": stage, "overlap": overlap, "label": label, "rows": rows}


def _projection_roles(run: StoredRun) -> list[str]:
    """Return the roles of the run's finished PCA jobs, for its tuned and its untuned model."""
    return [role for role in ("projection", "untuned_projection") if role in run.manifests]


def _variance_rows(run: StoredRun) -> Iterator[TableRow]:
    """Yield the percentage of the states' variance that each principal component explains."""
    for role in _projection_roles(run):
        for component, share in enumerate(run.manifests[role]["explained"], 1):
            yield {"role": role, "component": component, "explained": 100 * share}


def _refit_rows(run: StoredRun) -> Iterator[TableRow]:
    """Yield the scores of each refitted head. Its job stores accuracies as shares, which become percent."""
    if "few_labels" in run.manifests:
        curves = scan_table(run.folders["few_labels"] / "curves.parquet")
        accuracies = pl.exclude("set", "draw", "labels", "seconds")
        yield from curves.with_columns(accuracies * 100).collect().to_dicts()


def _point_tables(run: StoredRun) -> Iterator[pl.DataFrame]:
    """Yield the points of each of the run's PCA jobs, with a column that names the job."""
    for role in _projection_roles(run):
        points = scan_table(run.folders[role] / POINTS_FILE)
        yield points.select(pl.lit(role).alias("role"), pl.all()).collect()
