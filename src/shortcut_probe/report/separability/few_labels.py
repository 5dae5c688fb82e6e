"""How few challenge labels repair a head: as a table, and as a figure."""

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from shortcut_probe.report.estimates import Estimate
from shortcut_probe.report.separability.tables import Tables, first_experiment, set_title
from shortcut_probe.report.style import PALETTE, grid, with_legend
from shortcut_probe.report.typesetting import Panel
from shortcut_probe.study.registry import SOURCES

CURVE = ("source", "model", "set")
LINES = {"challenge": "Challenge rows", "unseen": "Unseen subcases", "ordinary": "Ordinary rows"}


def _curves(tables: Tables) -> list[pl.DataFrame]:
    rows = first_experiment(tables.few_labels, *CURVE)
    rows = rows.filter(pl.col("selection") == pl.col("selection").first().over(CURVE))
    return rows.filter(pl.col("fraction") == pl.col("fraction").max().over(CURVE)).partition_by(CURVE)


def _title(rows: pl.DataFrame) -> str:
    return f"{rows['model'][0]} ({SOURCES[rows['source'][0]].title}), {set_title(rows['set'][0])}"


def few_label_panels(tables: Tables) -> list[Panel]:
    panels = []
    for curve in _curves(tables):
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
            | {title: Estimate.over_seeds(own[name]).text() for name, title in measures.items()}
            | {"Seconds": f"{own['seconds'].to_numpy().mean():.1f}"}
            for own in means.partition_by("labels")
        ]
        caption = (
            f"{_title(curve)}: accuracy (%) of a head refitted on some challenge rows among ordinary ones. "
            "Each is the mean of its labels' accuracies on held-out rows, with a 95% t interval over "
            f"{unit}s."
        )
        panels.append(Panel(caption, rows))
    return panels


def few_labels_figure(tables: Tables) -> Figure:
    curves = _curves(tables)
    figure, axes = grid("A head refitted on a few challenge labels", len(curves), 2)
    for (by_count, trade), curve in zip(axes, curves, strict=True):
        means = curve.group_by("labels").agg(pl.mean(*LINES)).sort("labels")
        own, refitted = means.head(1), means.filter(pl.col("labels") > 0)
        for colour, (name, label) in zip(PALETTE, LINES.items(), strict=False):
            if not means[name].count():
                continue
            ends = (
                curve.filter(pl.col("labels") > 0)
                .group_by("labels")
                .agg(low=pl.min(name), high=pl.max(name))
                .sort("labels")
            )
            by_count.plot(refitted["labels"], refitted[name], marker="o", color=colour, label=label)
            by_count.fill_between(
                ends["labels"], ends["low"], ends["high"], color=colour, alpha=0.15, linewidth=0
            )
            by_count.axhline(own[name][0], color=colour, linestyle=":")
            if name != "ordinary":
                trade.plot(refitted["ordinary"], refitted[name], marker="o", color=colour)
                trade.plot(own["ordinary"], own[name], marker="*", markersize=11, color=colour)
        for count, x, y in (
            pl.concat([refitted.head(1), refitted.tail(1)])
            .select("labels", "ordinary", "challenge")
            .iter_rows()
        ):
            trade.annotate(f"{count:,}", (x, y), (5, 3), textcoords="offset points", fontsize=8)
        by_count.plot([], [], ":*", color="0.4", markersize=9, label="The model's own head")
        if len(refitted):
            by_count.set_xscale("log")
        by_count.set_xticks(refitted["labels"], [f"{count:,}" for count in refitted["labels"]])
        by_count.xaxis.set_minor_locator(NullLocator())
        by_count.set(
            visible=True,
            title=_title(curve),
            xlabel="Challenge labels (band: all draws)",
            ylabel="Accuracy (%)",
        )
        trade.margins(0.12)
        trade.set(
            visible=True,
            title=_title(curve),
            xlabel="Ordinary accuracy kept (%)",
            ylabel="Challenge accuracy (%)",
        )
    return with_legend(figure)
