"""How few challenge labels repair a head."""

import polars as pl

from shortcut_probe.report.typesetting import Panel
from shortcut_probe.stats import SeedMean

from .tables import SeparabilityTables, cell_title, first_experiment

CURVE = ("source", "model", "set")
LINES = {"challenge": "Challenge rows", "unseen": "Unseen subcases", "ordinary": "Ordinary rows"}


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
