"""Say which method to use on a challenge set, and how few labels it takes to repair a model's head.

A separability study can try two methods: training on rows with balanced word overlap, and refitting the head
on a few labelled challenge rows. A *curve* is the refit's accuracy by the number of those labels, for one
model and challenge set. *Ordinary* rows are like the training rows. *Unseen* rows are those of the challenge
set's subcases that a refit had no labels from.
"""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from shortcut_probe.pipeline.config.evaluation_sets import ordinary_sets
from shortcut_probe.report.typesetting import Panel
from shortcut_probe.stats import SeedMean

from .claims import FIXING_GAIN, untrained_reason
from .tables import (
    MODEL_KEYS,
    SeparabilityTables,
    cell_title,
    first_experiment,
    first_training,
    paired_with_all_rows,
)

# The columns of the table `few_labels` that hold an accuracy on some rows, with their titles.
REFIT_ACCURACIES = {"challenge": "Challenge rows", "unseen": "Unseen subcases", "ordinary": "Ordinary rows"}

MAX_ORDINARY_LOSS = 5  # points of accuracy that a method may lose on ordinary rows
ADVICE_LEGEND = (
    f"The numbers are changes in accuracy, in points. A method works if it gains at least {FIXING_GAIN} on "
    f"the challenge set, and loses at most {MAX_ORDINARY_LOSS} on ordinary rows, which are like the training "
    "rows. If the challenge set has subcases, a refit is judged on those that it never saw."
)


def refit_curves(tables: SeparabilityTables) -> list[pl.DataFrame]:
    """Return the rows of `few_labels` for each model and challenge set.

    A model that was trained in several ways gives the curve of its first selection, at its largest fraction.
    """
    keys = (*MODEL_KEYS, "set")
    rows = first_experiment(tables.few_labels, *keys)
    return first_training(rows, keys).partition_by(keys)


def refit_panel(curve: pl.DataFrame) -> Panel:
    """Tabulate one curve, with a row for each number of labels."""
    # The draws of one model are its repeats only where there are no seeds.
    repeat = "seed" if curve["seed"].n_unique() > 1 else "draw"
    titles = REFIT_ACCURACIES | {"worst_group": "Worst group"}
    measures = [name for name in titles if curve[name].count()]
    means = curve.group_by("labels", repeat).agg(pl.mean(*measures, "seconds")).sort("labels", repeat)
    rows = []
    for repeats in means.partition_by("labels"):
        labels = repeats["labels"][0]
        row = {"Extra labels": f"{labels:,}" if labels else "none: its own head"}
        for name in measures:
            row[titles[name]] = SeedMean.over_seeds(repeats[name]).text()
        row["Seconds"] = f"{repeats['seconds'].to_numpy().mean():.1f}"
        rows.append(row)
    caption = (
        f"{cell_title(curve)}: accuracy (%) of a head that was refitted on a few challenge rows mixed with "
        "ordinary ones. Each accuracy is measured on held-out rows and averaged over the labels, with a 95% "
        f"t interval over {repeat}s."
    )
    return Panel(caption, rows)


class Attempt(NamedTuple):
    """How one method changed one model's accuracy, in points."""

    cell: str  # the title of the model and the challenge set
    method: str
    gain: float  # on the challenge set
    ordinary_change: float | None  # None if no ordinary set was scored
    doubt: str | None  # why the model does not count as having learned its task

    @property
    def works(self) -> bool:
        """Whether the method gains enough, and is not known to lose too much on ordinary rows."""
        return self.gain >= FIXING_GAIN and (self.ordinary_change or 0) >= -MAX_ORDINARY_LOSS


def advice_panel(tables: SeparabilityTables) -> Panel:
    """Tabulate every method that was tried, the largest gain first. The caption says which to use."""
    attempts = [*_balancing_attempts(tables), *_refit_attempts(tables)]
    attempts_by_cell: dict[str, list[Attempt]] = {}
    for attempt in sorted(attempts, key=lambda attempt: -attempt.gain):
        attempts_by_cell.setdefault(attempt.cell, []).append(attempt)
    rows = [
        {
            "Cell": attempt.cell,
            "Method": attempt.method,
            "Challenge rows": f"{attempt.gain:+z.1f}",
            "Ordinary rows": "-" if attempt.ordinary_change is None else f"{attempt.ordinary_change:+z.1f}",
        }
        for ranked in attempts_by_cell.values()
        for attempt in ranked
    ]
    caption = " ".join(f"{cell}: {_advice(ranked)}" for cell, ranked in attempts_by_cell.items())
    return Panel(caption, rows)


def _advice(ranked: list[Attempt]) -> str:
    """Name the first method that works, among one cell's attempts from the largest gain down."""
    best = next((attempt for attempt in ranked if attempt.works), None)
    advice = f"use {best.method}." if best else "no method worked."
    if best and best.ordinary_change is None:
        advice += " Its cost on ordinary rows was not measured."
    if ranked[0].doubt:
        advice += f" Do not rely on this: {ranked[0].doubt}."
    return advice


def _balancing_attempts(tables: SeparabilityTables) -> Iterator[Attempt]:
    """Yield what overlap balancing did for each model scored on HANS, against training on all rows."""
    balanced_runs = paired_with_all_rows(tables.scores).filter(selection="balanced")
    for runs in balanced_runs.partition_by(MODEL_KEYS):
        hans = runs.filter(set="hans")
        gain = SeedMean.over_seeds(hans["change"]).mean
        if gain is not None:
            is_ordinary = pl.col("set").is_in(ordinary_sets(runs["source"][0]))
            ordinary_change = runs.filter(is_ordinary).select(pl.mean("change")).item()
            doubt = untrained_reason(tables, hans)
            yield Attempt(cell_title(hans), "overlap balancing", gain, ordinary_change, doubt)


def _refit_attempts(tables: SeparabilityTables) -> Iterator[Attempt]:
    """Yield what the refit with the most labels did in each curve, against the model's own head.

    The gain is on unseen subcases if the set has any, since a refit could merely learn the others' templates.
    """
    for curve in refit_curves(tables):
        if not curve["labels"].max():  # the set is too small for any refit
            continue
        challenge = pl.coalesce("unseen", "challenge").mean().alias("challenge")
        means = curve.group_by("labels").agg(challenge, pl.mean("ordinary")).sort("labels")
        own_head, *_, refitted = means.to_dicts()
        yield Attempt(
            cell_title(curve),
            f"a head refit on {refitted['labels']:,} challenge rows",
            refitted["challenge"] - own_head["challenge"],
            refitted["ordinary"] - own_head["ordinary"],
            untrained_reason(tables, curve),
        )
