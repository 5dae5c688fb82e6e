"""A separability study's tidy tables. Accuracies are in percent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.data.sources import NLI, PARAPHRASE, source_title
from shortcut_probe.errors import counted
from shortcut_probe.pipeline.store.arrays import scan_table
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import by_experiment, once_each
from shortcut_probe.report.spreadsheets import write_csv

from .config import EVALUATION_SETS

MIN_ROWS_PER_FEATURE = 10  # below this, a probe fits almost any labels in sample
LS = ("in_sample", "in_sample_control", "cross_validated", "cross_validated_control", "held_out_family")
MEASURES = {"accuracy": "Accuracy", "in_sample": "In-sample LS", "cross_validated": "Cross-validated LS"}
CONTROLS = (*(f"untuned_{metric}" for metric in LS), "words_cross_validated", "words_held_out_family")

TEXT, WHOLE, REAL = pl.String, pl.Int64, pl.Float64
CELL = {"experiment": TEXT, "source": TEXT, "model": TEXT, "selection": TEXT, "fraction": REAL, "seed": WHOLE}
SCHEMAS: dict[str, dict[str, Any]] = {
    "scores": {"set": TEXT, "train_rows": WHOLE, "rows": WHOLE, "features": WHOLE, "accuracy": REAL}
    | dict.fromkeys((*LS, *CONTROLS, "chance"), REAL),
    "accuracies": {"set": TEXT, "part": TEXT, "rows": WHOLE, "accuracy": REAL},
    "dynamics": {"set": TEXT, "step": WHOLE, "rows": WHOLE, "features": WHOLE, "accuracy": REAL}
    | dict.fromkeys(LS, REAL),
    "layers": {"set": TEXT, "layer": WHOLE} | dict.fromkeys(LS, REAL),
    "overlap": {"stage": TEXT, "overlap": WHOLE, "label": TEXT, "rows": WHOLE},
    "variance": {"role": TEXT, "component": WHOLE, "explained": REAL},
    "few_labels": {"set": TEXT, "draw": WHOLE, "labels": WHOLE}
    | dict.fromkeys(("challenge", "unseen", "ordinary", "worst_group", "seconds"), REAL),
    "points": {"role": TEXT, "set": TEXT, "label": TEXT, "prediction": TEXT}
    | dict.fromkeys("xyz", pl.Float32),
}


@dataclass(frozen=True)
class SeparabilityTables:
    scores: pl.DataFrame  # a row for each run and evaluation set
    accuracies: pl.DataFrame  # ... and part of it: HANS by label and by heuristic
    dynamics: pl.DataFrame  # ... and snapshot
    layers: pl.DataFrame  # ... and layer
    overlap: pl.DataFrame
    variance: pl.DataFrame
    few_labels: pl.DataFrame
    points: pl.DataFrame


def make_tables(results: Sequence[StoredRun]) -> SeparabilityTables:
    makers = (_scores, _accuracies, _dynamics, _layers, _overlap, _variance, _few_labels)
    small = {
        name: pl.DataFrame(
            [result.place | row for result in results for row in make(result)], CELL | SCHEMAS[name]
        )
        for make, name in zip(makers, SCHEMAS, strict=False)
    }
    points = [
        pl.DataFrame(schema=CELL | SCHEMAS["points"]),
        *(part for result in results for part in _points(result)),
    ]
    return SeparabilityTables(**small, points=pl.concat(points))


def write_tidy(tables: SeparabilityTables, folder: Path) -> None:
    for name in SCHEMAS:
        if name == "points":
            tables.points.write_parquet(folder / "points.parquet")
        elif name == "accuracies":
            # Escaping would change the parts "+" and "-". Its other text is ours, or names that were checked.
            once_each(tables.accuracies).write_csv(folder / "accuracies.csv", float_precision=4)
        else:
            write_csv(once_each(getattr(tables, name)), folder / f"{name}.csv")


def read_tables(folder: Path) -> SeparabilityTables:
    return SeparabilityTables(
        *(
            scan_table(folder / "points.parquet").collect()
            if name == "points"
            else by_experiment(
                pl.read_csv(
                    folder / f"{name}.csv", schema_overrides=CELL | schema, infer_schema=False, glob=False
                )
            )
            for name, schema in SCHEMAS.items()
        )
    )


def set_title(name: str) -> str:
    return (
        EVALUATION_SETS[name].title if name in EVALUATION_SETS else source_title(name.removesuffix("_train"))
    )


def in_label_order(labels: pl.Series) -> list[str]:
    """Each once: the built-in ones in their usual order, and then any others."""
    usual = [name for name in (*NLI, "non-entailment", *PARAPHRASE) if name in labels]
    return [*usual, *sorted({*labels} - {*usual})]


def cell_title(rows: pl.DataFrame) -> str:
    return f"{rows['model'][0]} ({source_title(rows['source'][0])}), {set_title(rows['set'][0])}"


def is_inflated(table: pl.DataFrame) -> bool:
    """Whether any in-sample LS in it has too few rows to mean much."""
    return bool((table["rows"] < MIN_ROWS_PER_FEATURE * table["features"]).any())


def sample_notes(results: Sequence[StoredRun]) -> list[str]:
    """Where a model read only a sample of a set, or only the start of a row."""
    notes: list[str] = []
    samples: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        model = result.place["model"]
        for name in _sets(result):
            rows, final = (result.manifests.get(f"{role}:{name}") for role in ("rows", "final"))
            if rows and rows["rows"] < rows["source_rows"]:
                samples[model][f"{set_title(name)} {rows['rows']:,} of {rows['source_rows']:,}"] = None
            if final:
                limit = final["settings"]["tokens"]["max_length"]
                if cut := len(
                    result.scan_predictions(f"final:{name}").select("tokens").filter(tokens=limit).collect()
                ):
                    notes.append(
                        f"{set_title(name)}, {model}: {counted(cut, 'row reaches', 'rows reach')} "
                        f"tokens.eval_length ({limit}), and may be cut."
                    )
    notes += [
        f"{model} read samples of these sets' rows: {'; '.join(sets)}." for model, sets in samples.items()
    ]
    return list(dict.fromkeys(notes))


def _sets(result: StoredRun) -> list[str]:
    return [role.removeprefix("final:") for role in result.folders if role.startswith("final:")]


def _scored(result: StoredRun, role: str) -> pl.DataFrame:
    """With `correct`: the best of all the model's labels, and only then HANS's merging of two of them."""
    rows = result.scan_predictions(role).drop("logits").collect()
    allowed = allowed_answers(rows["label"], result.manifests[role]["labels"])
    return rows.with_columns(correct=100.0 * allowed[range(len(rows)), rows["prediction"].to_numpy()])


def _metrics(result: StoredRun, role: str, prefix: str = "") -> list[dict[str, Any]]:
    """A row for each step, set and layer. None, if the study has no such job or it has not finished."""
    if role not in result.manifests:
        return []
    metrics = result.metrics(role).with_columns(metric=prefix + pl.col("metric"), value=100 * pl.col("value"))
    return metrics.pivot("metric", index=["step", "set", "layer"], values="value").to_dicts()


def _last_layer(result: StoredRun, role: str, prefix: str = "") -> list[dict[str, Any]]:
    return [row for row in _metrics(result, role, prefix) if row["layer"] is None]


def _scores(result: StoredRun) -> Iterator[dict[str, Any]]:
    for name in _sets(result):
        row = {
            "set": name,
            "train_rows": result.manifests.get("training_set", {}).get("rows"),
            "rows": result.manifests.get(f"rows:{name}", {}).get("rows"),
            "features": result.manifests.get(f"separability:{name}", {}).get("features"),
        }
        if f"final:{name}" in result.manifests:
            scored = _scored(result, f"final:{name}")
            row["accuracy"] = scored.select(pl.mean("correct")).item()
            row["chance"] = 100 * scored.group_by("label").len().select(pl.max("len")).item() / len(scored)
        for role, prefix in (("separability", ""), ("untuned", "untuned_"), ("words", "words_")):
            for found in _last_layer(result, f"{role}:{name}", prefix):
                row |= found
        yield row


def _accuracies(result: StoredRun) -> Iterator[dict[str, Any]]:
    for name in _sets(result):
        if f"final:{name}" not in result.manifests:
            yield {"set": name, "part": ""}
            continue
        parts = [pl.lit("")]
        if name == "hans":
            sign = pl.when(label="entailment").then(pl.lit("+")).otherwise(pl.lit("-"))
            parts += [sign, " " + pl.col("heuristic").str.replace_all("_", " ") + sign]
        scored = _scored(result, f"final:{name}")
        for part in parts:
            groups = scored.with_columns(part=part).group_by("set", "part")
            yield from groups.agg(rows=pl.len(), accuracy=pl.mean("correct")).sort("part").to_dicts()


def _dynamics(result: StoredRun) -> Iterator[dict[str, Any]]:
    if {"snapshots", "dynamics"} <= set(result.manifests):
        scores = _scored(result, "snapshots").group_by("step", "set").agg(pl.mean("correct"), pl.len())
        accuracy = {(step, name): share for step, name, share, _ in scores.iter_rows()}
        rows = dict(scores.select("set", "len").iter_rows())
        for role in [*(role for role in result.folders if role.startswith("start:")), "dynamics"]:
            for row in _last_layer(result, role):
                sizes = {"rows": rows[row["set"]], "features": result.manifests["dynamics"]["features"]}
                # At step 0, the head is untuned and has no accuracy to speak of.
                yield row | sizes | {"accuracy": accuracy.get((row["step"], row["set"]))}


def _layers(result: StoredRun) -> Iterator[dict[str, Any]]:
    for name in _sets(result):
        yield from (row for row in _metrics(result, f"separability:{name}") if row["layer"] is not None)


def _overlap(result: StoredRun) -> Iterator[dict[str, Any]]:
    for stage, counts in result.manifests.get("training_set", {}).get("overlap", {}).items():
        for overlap, label, rows in counts:
            yield {"stage": stage, "overlap": overlap, "label": label, "rows": rows}


def _projections(result: StoredRun) -> list[str]:
    return [role for role in ("projection", "untuned_projection") if role in result.manifests]


def _variance(result: StoredRun) -> Iterator[dict[str, Any]]:
    for role in _projections(result):
        for component, share in enumerate(result.manifests[role]["explained"], 1):
            yield {"role": role, "component": component, "explained": 100 * share}


def _few_labels(result: StoredRun) -> Iterator[dict[str, Any]]:
    if "few_labels" in result.manifests:
        curves = scan_table(result.folders["few_labels"] / "curves.parquet")
        yield from (
            curves.with_columns(pl.exclude("set", "draw", "labels", "seconds") * 100).collect().to_dicts()
        )


def _points(result: StoredRun) -> Iterator[pl.DataFrame]:
    cell = [pl.lit(result.place[name], kind).alias(name) for name, kind in CELL.items()]
    for role in _projections(result):
        points = scan_table(result.folders[role] / "points.parquet")
        yield points.select(*cell, pl.lit(role).alias("role"), pl.all()).collect()


def first_experiment(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Where several experiments have rows for the same `keys`, those of the one that is listed first."""
    return table.filter(pl.col("experiment") == pl.col("experiment").first().over(keys))


def full_runs(table: pl.DataFrame) -> pl.DataFrame:
    return first_experiment(table.filter(selection="all", fraction=1.0), "source", "model", "set")
