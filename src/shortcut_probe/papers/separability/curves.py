"""Draw Figures 3, 4 and 7 of the separability paper, and our figure of the head refit on a few labels.

LS (linear separability) is the accuracy of a linear probe on a model's states. `tables.py` explains the
tables that the figures are drawn from. A grid's panels start hidden, so each one is made visible when drawn.
"""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from shortcut_probe.data.sources import source_title
from shortcut_probe.papers.columns import is_first, varies
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.report.style import colour, grid, with_legend

from .advice import REFIT_ACCURACIES, refit_curves
from .tables import (
    MEASURE_TITLES,
    MODEL_KEYS,
    SeparabilityTables,
    cell_title,
    first_experiment,
    in_label_order,
    is_inflated,
)

MAX_MARKED_POINTS = 29  # a line with more points is drawn without markers


def by_data_size(tables: SeparabilityTables) -> Figure:
    """Draw Figure 3, for the models that were trained on several fractions of the rows."""
    runs = tables.scores.filter(selection="all")
    runs = runs.filter(varies("fraction", ("experiment", "model")))
    runs = runs.with_columns(percent=100 * pl.col("fraction"))
    title = "Accuracy and LS by the amount of training data"
    return _accuracy_and_ls_figure(runs, "percent", "Share of the training rows (%)", title)


def by_step(tables: SeparabilityTables) -> Figure:
    """Draw Figure 7, from the snapshots of each model's first selection and first fraction of the rows."""
    runs = tables.dynamics.filter(is_first(key, ("experiment", "model")) for key in ("selection", "fraction"))
    return _accuracy_and_ls_figure(runs, "step", "Optimiser step", "Accuracy and LS during training")


def _accuracy_and_ls_figure(table: pl.DataFrame, x: str, x_label: str, title: str) -> Figure:
    """Plot accuracy and both kinds of LS against the column `x`, with a row of panels for each model.

    Each set has a line for its mean over seeds, in a band from the lowest seed to the highest.
    """
    models = first_experiment(table, *MODEL_KEYS, "set").partition_by(MODEL_KEYS)
    sets = table["set"].unique(maintain_order=True).to_list()
    figure, axes = grid(title, len(models), len(MEASURE_TITLES))
    for panels, runs in zip(axes, models, strict=True):
        model = f"{runs['model'][0]}, tuned on {source_title(runs['source'][0])}"
        for panel, (measure, measure_title) in zip(panels, MEASURE_TITLES.items(), strict=True):
            if measure == "in_sample" and is_inflated(runs):
                measure_title += " (inflated: too few rows)"
            for rows in runs.drop_nulls(measure).partition_by("set"):
                name = rows["set"][0]
                marker = "o" if rows[x].n_unique() <= MAX_MARKED_POINTS else None
                shade = colour(sets.index(name))
                _draw_mean(
                    panel, rows, x, measure, shade, 0.2, marker=marker, markersize=3, label=set_title(name)
                )
            panel.set(visible=True, title=f"{model}\n{measure_title}", xlabel=x_label, ylabel="%")
        # A model's panels share their limits, so that its measures can be compared by eye.
        lowest = min(panel.dataLim.y0 for panel in panels)
        for panel in panels:
            panel.set_ylim(lowest - 3, 101)
            panel.set_xlim(panels[-1].get_xlim())
    return with_legend(figure)


def _draw_mean(
    panel: Axes, rows: pl.DataFrame, x: str, y: str, shade: str, band_alpha: float, **line_style: Any
) -> None:
    """Plot the mean of the column `y` at each value of the column `x`, in a band from lowest to highest."""
    line = rows.group_by(x).agg(mean=pl.mean(y), low=pl.min(y), high=pl.max(y)).sort(x)
    panel.plot(line[x], line["mean"], color=shade, **line_style)
    panel.fill_between(line[x], line["low"], line["high"], color=shade, alpha=band_alpha, linewidth=0)


def overlap_histograms(tables: SeparabilityTables) -> Figure:
    """Draw Figure 4: the training rows before and after balancing, for each source's first balanced run."""
    rows = first_experiment(tables.overlap.filter(selection="balanced"), "source")
    for key in ("model", "fraction", "seed"):
        rows = rows.filter(is_first(key, ["source"]))
    sources = rows.partition_by("source")
    figure, axes = grid("Training rows by word overlap and label", len(sources), 2)
    for panels, counts in zip(axes, sources, strict=True):
        for panel, stage in zip(panels, ("before", "after"), strict=True):
            _draw_histogram(panel, counts.filter(stage=stage), f"{stage} balancing")
            panel.set_ylim(0, 1.05 * counts["rows"].to_numpy().max())
    return with_legend(figure)


def _draw_histogram(panel: Axes, counts: pl.DataFrame, stage: str) -> None:
    """Draw a bar for each label in each bin of overlap. A bin spans 10 points, and its bars the middle 8."""
    labels = in_label_order(counts["label"])
    width = 8 / len(labels)
    for index, label in enumerate(labels):
        bins = counts.filter(label=label)
        left = bins["overlap"] + 1 + index * width
        panel.bar(left, bins["rows"], width, align="edge", color=colour(index), label=label, linewidth=0)
    panel.set(
        visible=True,
        title=f"{source_title(counts['source'][0])}, {stage}: {counts['rows'].sum():,} rows",
        xlabel="Overlap (%)",
        ylabel="Rows",
        xticks=np.arange(0, 101, 10),
    )


def few_labels_figure(tables: SeparabilityTables) -> Figure:
    """Draw what a refitted head gains and what it costs, with a row of panels for each model and set."""
    curves = refit_curves(tables)
    figure, axes = grid("A head refitted on a few challenge labels", len(curves), 2)
    for (left, right), curve in zip(axes, curves, strict=True):
        means = curve.group_by("labels").agg(pl.mean(*REFIT_ACCURACIES)).sort("labels")
        own_head = means.head(1)  # with no extra labels
        refitted = means.filter(pl.col("labels") > 0)
        _draw_accuracy_by_labels(left, curve, own_head)
        _draw_trade_off(right, own_head, refitted)
        for panel in (left, right):
            panel.set(visible=True, title=cell_title(curve))
    return with_legend(figure)


def _draw_accuracy_by_labels(panel: Axes, curve: pl.DataFrame, own_head: pl.DataFrame) -> None:
    """Plot each accuracy by the number of challenge labels, with the model's own head as a dotted line."""
    refits = curve.filter(pl.col("labels") > 0)
    for index, (name, label) in enumerate(REFIT_ACCURACIES.items()):
        if curve[name].count():  # a set without subcases has no unseen ones
            shade = colour(index)
            _draw_mean(panel, refits, "labels", name, shade, 0.15, marker="o", label=label)
            panel.axhline(own_head[name][0], color=shade, linestyle=":")
    panel.plot([], [], ":*", color="0.4", markersize=9, label="The model's own head")  # for the legend
    counts = refits["labels"].unique().sort()
    if len(counts):
        panel.set_xscale("log")
    panel.set_xticks(counts, [f"{count:,}" for count in counts])
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set(xlabel="Challenge labels (band: all draws)", ylabel="Accuracy (%)")


def _draw_trade_off(panel: Axes, own_head: pl.DataFrame, refitted: pl.DataFrame) -> None:
    """Plot mean challenge accuracy against mean ordinary accuracy, with the model's own head as a star.

    `refitted` has a row for each number of labels, in order. The first and the last get their number.
    """
    for index, name in enumerate(REFIT_ACCURACIES):
        if name != "ordinary" and own_head[name].count():
            shade = colour(index)
            panel.plot(refitted["ordinary"], refitted[name], marker="o", color=shade)
            panel.plot(own_head["ordinary"], own_head[name], marker="*", markersize=11, color=shade)
    ends = pl.concat([refitted.head(1), refitted.tail(1)])
    for count, x, y in ends.select("labels", "ordinary", "challenge").iter_rows():
        panel.annotate(f"{count:,}", (x, y), (5, 3), textcoords="offset points", fontsize="small")
    panel.margins(0.12)
    panel.locator_params(axis="x", nbins=5)
    panel.set(xlabel="Ordinary accuracy kept (%)", ylabel="Challenge accuracy (%)")
