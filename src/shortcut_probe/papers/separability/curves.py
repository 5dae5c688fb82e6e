"""Figures 3, 4 and 7 of the separability paper, and the few-label refit."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from shortcut_probe.data.sources import source_title
from shortcut_probe.report.style import colour, grid, with_legend

from .overview import LINES, curves_of
from .tables import (
    MEASURES,
    SeparabilityTables,
    cell_title,
    first_experiment,
    in_label_order,
    is_inflated,
    set_title,
)


def by_data_size(tables: SeparabilityTables) -> Figure:
    runs = tables.scores.filter(selection="all")
    runs = runs.filter(pl.col("fraction").n_unique().over("experiment", "model") > 1)
    runs = runs.with_columns(percent=100 * pl.col("fraction"))
    return _curves(
        runs, "percent", "Share of the training rows (%)", "Accuracy and LS by the amount of training data"
    )


def by_step(tables: SeparabilityTables) -> Figure:
    first = [
        pl.col(key) == pl.col(key).first().over("experiment", "model") for key in ("selection", "fraction")
    ]
    return _curves(
        tables.dynamics.filter(*first), "step", "Optimiser step", "Accuracy and LS during training"
    )


def _curves(table: pl.DataFrame, x: str, x_label: str, title: str) -> Figure:
    """The mean over seeds, in a band from the lowest to the highest."""
    models = first_experiment(table, "source", "model", "set").partition_by("source", "model")
    sets = table["set"].unique(maintain_order=True).to_list()
    figure, axes = grid(title, len(models), len(MEASURES))
    for row, runs in zip(axes, models, strict=True):
        for panel, (measure, name) in zip(row, MEASURES.items(), strict=True):
            if measure == "in_sample" and is_inflated(runs):
                name += " (inflated: too few rows)"
            for rows in runs.drop_nulls(measure).partition_by("set"):
                value, label = pl.col(measure), set_title(rows["set"][0])
                shade = colour(sets.index(rows["set"][0]))
                line = rows.group_by(x).agg(mean=value.mean(), low=value.min(), high=value.max()).sort(x)
                marker = "o" if len(line) < 30 else None
                panel.plot(line[x], line["mean"], color=shade, marker=marker, markersize=3, label=label)
                panel.fill_between(line[x], line["low"], line["high"], color=shade, alpha=0.2, linewidth=0)
            panel.set(visible=True, title=f"{_title(runs)}\n{name}", xlabel=x_label, ylabel="%")
        low = min(panel.dataLim.y0 for panel in row)
        for panel in row:
            panel.set_ylim(low - 3, 101)
            panel.set_xlim(row[-1].get_xlim())
    return with_legend(figure)


def overlap_histograms(tables: SeparabilityTables) -> Figure:
    rows = first_experiment(tables.overlap.filter(selection="balanced"), "source")
    for key in ("model", "fraction", "seed"):
        rows = rows.filter(pl.col(key) == pl.col(key).first().over("source"))
    sources = rows.partition_by("source")
    figure, axes = grid("Training rows by word overlap and label", len(sources), 2)
    for row, counts in zip(axes, sources, strict=True):
        for panel, stage in zip(row, ("before", "after"), strict=True):
            _bars(panel, counts.filter(stage=stage), f"{stage} balancing")
            panel.set_ylim(0, 1.05 * counts["rows"].to_numpy().max())
    return with_legend(figure)


def _bars(panel: Axes, counts: pl.DataFrame, stage: str) -> None:
    source, labels = counts["source"][0], in_label_order(counts["label"])
    width = 8 / len(labels)
    for index, label in enumerate(labels):
        rows = counts.filter(label=label)
        left = rows["overlap"] + 1 + index * width
        panel.bar(left, rows["rows"], width, align="edge", color=colour(index), label=label, linewidth=0)
    panel.set(
        visible=True,
        title=f"{source_title(source)}, {stage}: {counts['rows'].sum():,} rows",
        xlabel="Overlap (%)",
        ylabel="Rows",
        xticks=np.arange(0, 101, 10),
    )


def _title(rows: pl.DataFrame) -> str:
    return f"{rows['model'][0]}, tuned on {source_title(rows['source'][0])}"


def few_labels_figure(tables: SeparabilityTables) -> Figure:
    curves = curves_of(tables)
    figure, axes = grid("A head refitted on a few challenge labels", len(curves), 2)
    for (by_count, trade), curve in zip(axes, curves, strict=True):
        means = curve.group_by("labels").agg(pl.mean(*LINES)).sort("labels")
        own, refitted = means.head(1), means.filter(pl.col("labels") > 0)
        for index, (name, label) in enumerate(LINES.items()):
            shade = colour(index)
            if not means[name].count():
                continue
            ends = refitted.join(
                curve.group_by("labels").agg(low=pl.min(name), high=pl.max(name)), on="labels"
            ).sort("labels")
            by_count.plot(refitted["labels"], refitted[name], marker="o", color=shade, label=label)
            by_count.fill_between(
                ends["labels"], ends["low"], ends["high"], color=shade, alpha=0.15, linewidth=0
            )
            by_count.axhline(own[name][0], color=shade, linestyle=":")
            if name != "ordinary":
                trade.plot(refitted["ordinary"], refitted[name], marker="o", color=shade)
                trade.plot(own["ordinary"], own[name], marker="*", markersize=11, color=shade)
        for count, x, y in (
            pl.concat([refitted.head(1), refitted.tail(1)])
            .select("labels", "ordinary", "challenge")
            .iter_rows()
        ):
            trade.annotate(f"{count:,}", (x, y), (5, 3), textcoords="offset points", fontsize="small")
        by_count.plot([], [], ":*", color="0.4", markersize=9, label="The model's own head")
        if len(refitted):
            by_count.set_xscale("log")
        by_count.set_xticks(refitted["labels"], [f"{count:,}" for count in refitted["labels"]])
        by_count.xaxis.set_minor_locator(NullLocator())
        by_count.set(
            visible=True,
            title=cell_title(curve),
            xlabel="Challenge labels (band: all draws)",
            ylabel="Accuracy (%)",
        )
        trade.margins(0.12)
        trade.locator_params(axis="x", nbins=5)
        trade.set(
            visible=True,
            title=cell_title(curve),
            xlabel="Ordinary accuracy kept (%)",
            ylabel="Challenge accuracy (%)",
        )
    return with_legend(figure)
