"""A study's tidy tables. Accuracies are in percent."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import stdtrit

from shortcut_probe.report.results import RunResult
from shortcut_probe.study.registry import DESIGNS, VIEWS

SETTING = ("experiment", "source", "shortcut", "model")
CELL = (*SETTING, "ratio", "method", "seed")
SCORES = (*VIEWS, "gap", "worst_group")
ENTANGLEMENT = tuple(f"{metric}_{design}" for design in DESIGNS for metric in ("cdre", "null_p95"))


@dataclass(frozen=True)
class Tables:
    runs: pl.DataFrame  # a row for each run
    dynamics: pl.DataFrame  # ... and snapshot
    layers: pl.DataFrame  # ... and probe design and layer


def make_tables(results: Sequence[RunResult]) -> Tables:
    runs, dynamics, layers = [], [], []
    for result in results:
        cell = [pl.lit(result.cell[name]).alias(name) for name in CELL]
        if result.missing:
            runs.append(pl.select(*cell))
            continue
        progress = (100 * pl.col("step") / pl.col("step").max()).alias("progress")
        probes = (
            result.metrics("untuned_probe", "probe")
            .with_columns(design=pl.col("set").str.strip_prefix("probe_"))
            .pivot("metric", index=["step", "design", "layer"], values="value")
        )
        layers.append(probes.drop_nulls("layer").select(*cell, progress, pl.all()))

        deep = probes.filter(pl.col("layer").is_null()).drop("layer").pivot("design", index="step")
        tracked = (
            result.predictions("untuned", "snapshots")
            .collect()
            .with_columns(pl.col("set").str.strip_prefix("tracked_"))
        )
        by_step = view_scores(tracked).join(deep, on="step").sort("step")
        dynamics.append(by_step.select(*cell, progress, pl.all()))

        training, final = result.manifests["run"], result.predictions("final").collect()
        runs.append(
            view_scores(final)
            .join(deep.select("step", *ENTANGLEMENT), on="step")
            .select(
                *cell,
                *SCORES,
                *ENTANGLEMENT,
                *(pl.lit(len(final.filter(set=view))).alias(f"{view}_rows") for view in VIEWS),
                train_rows=pl.lit(training["settings"]["sizes"]["train"]),
                error_set=pl.lit(training.get("error_set"), pl.Int64),
                steps=pl.col("step"),
                run=pl.lit(training["key"]),
            )
        )
    return Tables(*(pl.concat(parts, how="diagonal_relaxed") for parts in (runs, dynamics, layers)))


def shortfalls(results: Sequence[RunResult]) -> list[str]:
    notes = []
    for result in (result for result in results if not result.missing):
        asked, final = result.manifests["final"]["settings"]["eval"], result.predictions("final").collect()
        found = {view: len(final.filter(set=view)) for view in VIEWS}
        if short := [f"{view} {rows:,}" for view, rows in found.items() if rows < asked]:
            notes.append(
                f"{result.cell['source']}, {result.cell['shortcut']}: sizes.eval asks for {asked:,} rows, "
                f"but the source has fewer. Rows used: {', '.join(short)}."
            )
    return list(dict.fromkeys(notes))


def view_scores(predictions: pl.DataFrame) -> pl.DataFrame:
    """For each step: the accuracy on each view, the gap, and the accuracy of the worst group."""
    accuracy = 100 * (pl.col("prediction") == pl.col("label")).mean()
    views = predictions.group_by("step").agg(
        (100 * (pl.col("prediction") == pl.col("label")).filter(set=view).mean()).alias(view)
        for view in VIEWS
    )
    # Together, these two views hold every pair of label and cue.
    groups = predictions.filter(pl.col("set").is_in(("aligned", "conflicting"))).group_by("step", "group")
    worst = groups.agg(worst_group=accuracy).group_by("step").agg(pl.col("worst_group").min())
    return views.with_columns(gap=pl.col("aligned") - pl.col("clean")).join(worst, on="step")


def over_seeds(runs: pl.DataFrame) -> pl.DataFrame:
    """Each measure's mean over seeds, and the half-width of its 95% t interval (empty for one seed)."""
    measures = (*SCORES, *ENTANGLEMENT, "error_set")
    summary = runs.group_by(CELL[:-1], maintain_order=True).agg(
        pl.col("clean").count().alias("seeds"),
        pl.col("clean").null_count().alias("missing_seeds"),
        *(
            column
            for name in measures
            for column in (
                pl.col(name).mean(),
                (pl.col(name).std() / pl.col(name).count().sqrt()).alias(f"{name}_ci95"),
            )
        ),
    )
    quantile = pl.Series(stdtrit(np.maximum(summary["seeds"].to_numpy().astype(int) - 1, 1), 0.975))
    return summary.with_columns(pl.col(f"{name}_ci95") * quantile for name in measures)


def varying(runs: pl.DataFrame, column: str) -> pl.DataFrame:
    """The experiments that compare several values of `column`; or all, where a task and model have none."""
    compares = pl.col(column).n_unique().over(SETTING) > 1
    marked = runs.with_columns(compares=compares, order=pl.int_range(pl.len()))
    chosen = pl.col("compares") == pl.col("compares").any().over(SETTING[1:])
    first_listed = marked.sort(pl.col("order").min().over(SETTING[1:]), maintain_order=True)
    return first_listed.filter(chosen).drop("compares", "order")


def first_of(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """The rows with each setting's first listed value of `column`."""
    return table.filter(pl.col(column) == pl.col(column).first().over(SETTING))


def top_ratio(table: pl.DataFrame) -> pl.DataFrame:
    return table.filter(pl.col("ratio") == pl.col("ratio").max().over(SETTING))


def read_tables(folder: Path) -> Tables:
    names = dict.fromkeys(SETTING, pl.String)  # an experiment may be called 1
    return Tables(
        *(
            pl.read_csv(
                folder / f"{field.name}.csv", schema_overrides=names, infer_schema_length=None, glob=False
            )
            for field in fields(Tables)
        )
    )
