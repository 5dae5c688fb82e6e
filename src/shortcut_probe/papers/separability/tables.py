"""Gather a separability study's results into tidy tables, store them, and choose rows from them.

Every table starts with the columns that say which run a row comes from. A run's `selection` says how its
training rows were chosen, and `fraction` what share of those it was trained on. A finished checkpoint has no
`seed`. Accuracies and LS (linear separability, the accuracy of a linear probe on the states) are in percent.

A run's jobs are found by their *role*, such as "final:hans"; `jobs.py` lists the roles. The tables can be
made before all jobs have finished, and then have nulls or lack rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.data.sources import NLI, PARAPHRASE, source_title
from shortcut_probe.errors import counted
from shortcut_probe.papers.columns import chance_accuracy, is_first, is_largest
from shortcut_probe.pipeline.store.arrays import scan_table
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import merge_shared_rows, split_shared_rows
from shortcut_probe.report.spreadsheets import write_csv

from .config import EVALUATION_SETS

MIN_ROWS_PER_FEATURE = 10  # below this, a probe fits almost any labels in sample
MODEL_KEYS = ("source", "model")  # together, these columns name a fine-tuned model
POINTS_FILE = "points.parquet"

# The ways to score a probe. A control has shuffled labels, and a family is a subcase of a challenge set.
LS_METRICS = (
    "in_sample",
    "in_sample_control",
    "cross_validated",
    "cross_validated_control",
    "held_out_family",
)
# The same scores without fine-tuning: on the untuned encoder's states, and on a bag of words.
CONTROLS = (*(f"untuned_{name}" for name in LS_METRICS), "words_cross_validated", "words_held_out_family")
MEASURE_TITLES = {
    "accuracy": "Accuracy",
    "in_sample": "In-sample LS",
    "cross_validated": "Cross-validated LS",
}

TEXT = pl.String
INT = pl.Int64
FLOAT = pl.Float64
RUN_SCHEMA = {
    "experiment": TEXT,
    "source": TEXT,
    "model": TEXT,
    "selection": TEXT,
    "fraction": FLOAT,
    "seed": INT,
}
# Each table's columns after those of RUN_SCHEMA. `features` is the width of a state, and `chance` is the
# commonest label's share.
SCHEMAS: dict[str, dict[str, Any]] = {
    "scores": {"set": TEXT, "train_rows": INT, "rows": INT, "features": INT}
    | dict.fromkeys(("accuracy", *LS_METRICS, *CONTROLS, "chance"), FLOAT),
    "accuracies": {"set": TEXT, "part": TEXT, "rows": INT, "accuracy": FLOAT},
    "dynamics": {"set": TEXT, "step": INT, "rows": INT, "features": INT}
    | dict.fromkeys(("accuracy", *LS_METRICS), FLOAT),
    "layers": {"set": TEXT, "layer": INT} | dict.fromkeys(LS_METRICS, FLOAT),
    "overlap": {"stage": TEXT, "overlap": INT, "label": TEXT, "rows": INT},
    "variance": {"role": TEXT, "component": INT, "explained": FLOAT},
    "few_labels": {"set": TEXT, "draw": INT, "labels": INT}
    | dict.fromkeys(("challenge", "unseen", "ordinary", "worst_group", "seconds"), FLOAT),
    "points": {"role": TEXT, "set": TEXT, "label": TEXT, "prediction": TEXT}
    | dict.fromkeys("xyz", pl.Float32),
}

TableRow = dict[str, Any]


@dataclass(frozen=True)
class SeparabilityTables:
    """A study's tidy tables. Each comment says what a table has one row for, within each run."""

    scores: pl.DataFrame  # an evaluation set
    accuracies: pl.DataFrame  # a set (the part ""), or a part of HANS by label and by heuristic
    dynamics: pl.DataFrame  # a set at one step of training
    layers: pl.DataFrame  # a set at one layer
    overlap: pl.DataFrame  # a label and a bin of word overlap, before or after selecting the training rows
    variance: pl.DataFrame  # a principal component of the states
    few_labels: pl.DataFrame  # a refitted head, by its number of challenge labels and its random draw
    points: pl.DataFrame  # a text, with its state on the first three principal components


def make_tables(runs: Sequence[StoredRun]) -> SeparabilityTables:
    """Read the results of the runs' finished jobs from the cache."""
    row_readers: dict[str, Callable[[StoredRun], Iterator[TableRow]]] = {
        "scores": _score_rows,
        "accuracies": _accuracy_rows,
        "dynamics": _dynamics_rows,
        "layers": _layer_rows,
        "overlap": _overlap_rows,
        "variance": _variance_rows,
        "few_labels": _refit_rows,
    }
    tables = {}
    for name, read_rows in row_readers.items():
        rows = [run.place | row for run in runs for row in read_rows(run)]
        tables[name] = pl.DataFrame(rows, RUN_SCHEMA | SCHEMAS[name])
    # There are too many points to pass through Python's dictionaries.
    points = [pl.DataFrame(schema=RUN_SCHEMA | SCHEMAS["points"])]
    for run in runs:
        points += _point_tables(run)
    return SeparabilityTables(**tables, points=pl.concat(points))


def write_tidy(tables: SeparabilityTables, folder: Path) -> None:
    """Write the points as Parquet, and the rest as CSV. A run that experiments share is written once."""
    for name, table in vars(tables).items():
        if name == "points":
            table.write_parquet(folder / POINTS_FILE)
        else:
            write_csv(merge_shared_rows(table), folder / f"{name}.csv")


def read_tables(folder: Path) -> SeparabilityTables:
    """Read the tables that `write_tidy` wrote."""
    tables = {}
    for name, schema in SCHEMAS.items():
        if name == "points":
            tables[name] = scan_table(folder / POINTS_FILE).collect()
        else:
            stored = pl.read_csv(
                folder / f"{name}.csv", schema_overrides=RUN_SCHEMA | schema, infer_schema=False, glob=False
            )
            tables[name] = split_shared_rows(stored)
    return SeparabilityTables(**tables)


def first_experiment(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Where several experiments have rows for the same `keys`, keep those of the one that is listed first."""
    return table.filter(is_first("experiment", keys))


def full_runs(table: pl.DataFrame) -> pl.DataFrame:
    """Keep the runs that were trained on all rows, from one experiment for each model and set."""
    return first_experiment(table.filter(selection="all", fraction=1.0), *MODEL_KEYS, "set")


def first_training(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Keep one way of training for each value of `keys`: the first selection, at its largest fraction."""
    return table.filter(is_first("selection", keys)).filter(is_largest("fraction", keys))


def seeds_on_hans(scores: pl.DataFrame) -> pl.DataFrame:
    """Keep the scores on HANS of the models that were trained on all rows with several seeds."""
    hans = scores.filter(set="hans", selection="all", fraction=1.0)
    has_several_seeds = pl.len().over("experiment", *MODEL_KEYS) > 1
    return first_experiment(hans.filter(has_several_seeds), *MODEL_KEYS)


def paired_with_all_rows(scores: pl.DataFrame) -> pl.DataFrame:
    """Pair each run on selected rows with the run of the same seed and fraction whose selection is "all".

    The new column `plain` is the latter's accuracy, and `change` is the run's own accuracy minus that. Only
    each model's largest fraction is kept.
    """
    keys = ("experiment", *MODEL_KEYS, "fraction", "set", "seed")
    plain = scores.filter(selection="all").select(*keys, plain="accuracy")
    runs = scores.filter(pl.col("selection") != "all").join(plain, on=keys, maintain_order="left")
    runs = runs.filter(is_largest("fraction", MODEL_KEYS))
    runs = first_experiment(runs, *MODEL_KEYS, "selection", "set")
    return runs.with_columns(change=pl.col("accuracy") - pl.col("plain"))


def is_inflated(table: pl.DataFrame) -> bool:
    """Return whether any in-sample LS in the table was measured on too few rows to mean much."""
    return bool((table["rows"] < MIN_ROWS_PER_FEATURE * table["features"]).any())


def set_title(name: str) -> str:
    """Return a set's name for readers. A sample of training rows, such as "mnli_train", has its source's."""
    if name in EVALUATION_SETS:
        return EVALUATION_SETS[name].title
    return source_title(name.removesuffix("_train"))


def cell_title(rows: pl.DataFrame) -> str:
    """Name the model and the set of a table's first row, as in "bert (MNLI), HANS"."""
    return f"{rows['model'][0]} ({source_title(rows['source'][0])}), {set_title(rows['set'][0])}"


def in_label_order(labels: pl.Series) -> list[str]:
    """Return the distinct labels: the built-in ones in their usual order, then any others alphabetically."""
    built_in = [name for name in (*NLI, "non-entailment", *PARAPHRASE) if name in labels]
    return built_in + sorted(set(labels) - set(built_in))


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
    return [role.removeprefix("final:") for role in run.folders if role.startswith("final:")]


def _graded_predictions(run: StoredRun, role: str) -> pl.DataFrame:
    """Return a job's predictions with the column `correct`, which is 100 or 0 so that its mean is in percent.

    The model picks the best of all its classes. Only then do neutral and contradiction both count as HANS's
    non-entailment.
    """
    rows = run.scan_predictions(role).drop("logits").collect()
    allowed = allowed_answers(rows["label"], run.manifests[role]["labels"])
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


def _score_rows(run: StoredRun) -> Iterator[TableRow]:
    """Yield the final model's accuracy, LS and controls on each set, as far as their jobs have finished."""
    for name in _evaluation_sets(run):
        row = {
            "set": name,
            "train_rows": run.manifests.get("training_set", {}).get("rows"),
            "rows": run.manifests.get(f"rows:{name}", {}).get("rows"),
            "features": run.manifests.get(f"separability:{name}", {}).get("features"),
        }
        if f"final:{name}" in run.manifests:
            graded = _graded_predictions(run, f"final:{name}")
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
        if f"final:{name}" not in run.manifests:
            yield {"set": name, "part": ""}
            continue
        partitions = [pl.lit("")]
        if name == "hans":
            sign = pl.when(label="entailment").then(pl.lit("+")).otherwise(pl.lit("-"))
            heuristic = pl.col("heuristic").str.replace_all("_", " ")
            partitions += [sign, " " + heuristic + sign]
        graded = _graded_predictions(run, f"final:{name}")
        for part in partitions:
            groups = graded.with_columns(part=part).group_by("set", "part")
            yield from groups.agg(rows=pl.len(), accuracy=pl.mean("correct")).sort("part").to_dicts()


def _dynamics_rows(run: StoredRun) -> Iterator[TableRow]:
    """Yield accuracy and LS on each tracked set, from step 0 through every snapshot.

    At step 0 the head is untuned and has no accuracy to speak of, so that is None.
    """
    if "snapshots" not in run.manifests or "dynamics" not in run.manifests:
        return
    graded = _graded_predictions(run, "snapshots")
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
    """Yield the points of each of the run's PCA jobs, with the columns that name the run and the job."""
    run_columns = [pl.lit(run.place[name], dtype).alias(name) for name, dtype in RUN_SCHEMA.items()]
    for role in _projection_roles(run):
        points = scan_table(run.folders[role] / POINTS_FILE)
        yield points.select(*run_columns, pl.lit(role).alias("role"), pl.all()).collect()
