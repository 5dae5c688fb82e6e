"""Every cell of a separability study with its interval over seeds, and the paired differences."""

import polars as pl

from shortcut_probe.data.sources import source_title
from shortcut_probe.report.typesetting import Panel
from shortcut_probe.stats import SeedMean

from .claims import against_all
from .tables import MEASURES, SeparabilityTables, first_experiment, set_title

SELECTIONS = {"all": "all", "balanced": "overlap-balanced", "random": "random, as many"}
CELL = ("source", "model", "selection", "fraction", "set")


def summary_table(tables: SeparabilityTables) -> tuple[pl.DataFrame, Panel]:
    numbers, rows = [], []
    for runs in first_experiment(tables.scores, *CELL).partition_by(CELL):
        estimates = {measure: SeedMean.over_seeds(runs[measure]) for measure in MEASURES}
        cell = runs.select(CELL).row(0, named=True)
        numbers += [cell | {"measure": measure} | vars(estimate) for measure, estimate in estimates.items()]
        rows.append(
            _headings(runs) | {MEASURES[measure]: found.text() for measure, found in estimates.items()}
        )
    caption = "Every cell of the study (%): the mean over seeds and, with several, its 95% t interval."
    return pl.DataFrame(numbers, infer_schema_length=None), Panel(caption, rows)


def change_panel(tables: SeparabilityTables) -> Panel:
    rows = [
        _headings(runs) | {"Accuracy": SeedMean.over_seeds(runs["change"]).text(sign="+")}
        for runs in against_all(tables.scores).partition_by(CELL)
    ]
    return Panel("Against training on all rows: points, paired by seed, with 95% t intervals.", rows)


def _headings(runs: pl.DataFrame) -> dict[str, str]:
    source, model, selection, fraction, name = runs.select(CELL).row(0)
    return {
        "Tuned on": source_title(source),
        "Model": model,
        "Training rows": SELECTIONS[selection] + (f", {100 * fraction:g}%" if fraction < 1 else ""),
        "Set": set_title(name),
        "Seeds": str(runs["accuracy"].count()) if runs["seed"].count() else "-",
    }
