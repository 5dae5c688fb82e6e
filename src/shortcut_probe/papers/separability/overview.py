"""What a separability study says to do about a challenge set, and how few labels would repair a head."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from shortcut_probe.report.typesetting import Panel
from shortcut_probe.stats import SeedMean

from .claims import FIX, MODEL, against_all, task_doubt
from .config import ordinary_sets
from .tables import SeparabilityTables, cell_title, first_experiment, set_title

CURVE = ("source", "model", "set")
LINES = {"challenge": "Challenge rows", "unseen": "Unseen subcases", "ordinary": "Ordinary rows"}

MAX_LOSS = 5  # points on ordinary rows
LEGEND = (
    f"Changes in accuracy, in points. A method works if it gains {FIX} on the challenge set, and loses at "
    f"most {MAX_LOSS} on ordinary rows. A refit is judged on the subcases that it never saw, where the set "
    "has subcases."
)


def curves_of(tables: SeparabilityTables) -> list[pl.DataFrame]:
    rows = first_experiment(tables.few_labels, *CURVE)
    rows = rows.filter(pl.col("selection") == pl.col("selection").first().over(CURVE))
    return rows.filter(pl.col("fraction") == pl.col("fraction").max().over(CURVE)).partition_by(CURVE)


def few_label_panels(tables: SeparabilityTables) -> list[Panel]:
    panels = []
    for curve in curves_of(tables):
        # Draws are repeats only where there are no seeds.
        unit = "seed" if curve["seed"].n_unique() > 1 else "draw"
        measures = {
            name: title
            for name, title in (LINES | {"worst_group": "Worst group"}).items()
            if curve[name].count()
        }
        means = curve.group_by("labels", unit).agg(pl.mean(*measures, "seconds")).sort("labels", unit)
        rows = [
            {"Extra labels": f"{own['labels'][0]:,}" if own["labels"][0] else "none: its own head"}
            | {title: SeedMean.over_seeds(own[name]).text() for name, title in measures.items()}
            | {"Seconds": f"{own['seconds'].to_numpy().mean():.1f}"}
            for own in means.partition_by("labels")
        ]
        caption = (
            f"{cell_title(curve)}: accuracy (%) of a head refitted on some challenge rows among ordinary "
            "ones. Each is the mean of its labels' accuracies on held-out rows, with a 95% t interval over "
            f"{unit}s."
        )
        panels.append(Panel(caption, rows))
    return panels


class Attempt(NamedTuple):
    cell: str
    method: str
    gain: float
    ordinary: float | None  # the change on ordinary rows
    doubt: str | None


def advice_panel(tables: SeparabilityTables) -> Panel:
    cells: dict[str, list[Attempt]] = {}
    for attempt in sorted([*_balancing(tables), *_refits(tables)], key=lambda attempt: -attempt.gain):
        cells.setdefault(attempt.cell, []).append(attempt)
    rows = [
        {
            "Cell": cell,
            "Method": attempt.method,
            "Challenge rows": f"{attempt.gain:+z.1f}",
            "Ordinary rows": "-" if attempt.ordinary is None else f"{attempt.ordinary:+z.1f}",
        }
        for cell, attempts in cells.items()
        for attempt in attempts
    ]
    return Panel(" ".join(f"{cell}: {_advice(attempts)}" for cell, attempts in cells.items()), rows)


def _advice(attempts: list[Attempt]) -> str:
    best = next((one for one in attempts if one.gain >= FIX and (one.ordinary or 0) >= -MAX_LOSS), None)
    sentences = [f"use {best.method}." if best else "no method worked."]
    if best and best.ordinary is None:
        sentences.append("Its cost on ordinary rows was not measured.")
    if attempts[0].doubt:
        sentences.append(f"Do not rely on this: {attempts[0].doubt}.")
    return " ".join(sentences)


def _balancing(tables: SeparabilityTables) -> Iterator[Attempt]:
    for runs in against_all(tables.scores).filter(selection="balanced").partition_by(MODEL):
        hans, ordinary = runs.filter(set="hans"), pl.col("set").is_in(ordinary_sets(runs["source"][0]))
        if (gain := SeedMean.over_seeds(hans["change"]).mean) is not None:
            cost = runs.filter(ordinary).select(pl.mean("change")).item()
            yield Attempt(cell_title(hans), "overlap balancing", gain, cost, task_doubt(tables, hans))


def _refits(tables: SeparabilityTables) -> Iterator[Attempt]:
    for curve in curves_of(tables):
        if not curve["labels"].max():  # the set is too small for any refit
            continue
        means = curve.group_by("labels").agg(pl.coalesce("unseen", "challenge").mean(), pl.mean("ordinary"))
        (_, before, ordinary_before), *_, (labels, after, ordinary) = means.sort("labels").rows()
        yield Attempt(
            cell_title(curve),
            f"a head refit on {labels:,} challenge rows",
            after - before,
            ordinary - ordinary_before,
            task_doubt(tables, curve),
        )


def group_panel(tables: SeparabilityTables) -> Panel:
    parts = first_experiment(tables.accuracies.drop_nulls("rows"), "model", "set")
    rows = [
        {"Model": model, "Set": set_title(name), "Part": part.strip() or "all", "Rows": f"{count:,}"}
        for model, name, part, count in parts.select("model", "set", "part", "rows")
        .unique(maintain_order=True)
        .rows()
    ]
    return Panel("The rows that were scored. In HANS, + is entailment and - is non-entailment.", rows)
