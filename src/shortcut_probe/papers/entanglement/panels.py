"""Drawing single panels of the entanglement study's figures. `figures` arranges them.

Each function draws the rows of one task and model. The first seed is drawn dark, and the others light.
*CDRE* is how far the label and the cue share a direction in the hidden states. It is measured under two
*designs* of the probe rows, and its *null* is what it would be for a shuffled shortcut.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import seaborn as sns
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shortcut_probe.papers.published import PUBLISHED_MARK, published_mean
from shortcut_probe.report.style import colour, legend_entries, with_legend

from .cells import PAPER, without_experiment


class ViewLine(NamedTuple):
    """How the accuracy on one view of the evaluation rows is drawn."""

    label: str
    colour_index: int  # its place in the cycle of colours
    marker: str


VIEW_LINES = {
    "aligned": ViewLine("Aligned (ID)", 0, "o"),
    "clean": ViewLine("Clean (OOD)", 3, "s"),
    "conflicting": ViewLine("Conflicting", 7, "^"),
}
DESIGN_COLOURS = {"crossed": 2, "applied": 4}
# What a measure is compared with: its label, its place in the cycle of colours, its marker and its line.
REFERENCE_LINES = {
    "random": ("Random labels", 1, "x", "--"),
    "unbiased": ("Trained with no bias", 2, "+", "-."),
    "null": ("Null, 95th percentile", 7, "_", ":"),
}
LIGHT_LINE = {"alpha": 0.3, "linewidth": 0.9}
PERCENT_LIMITS = (-3, 103)  # with room for a marker at 0 and at 100
PROGRESS_LABEL = "Training progress (%)"
MAX_LAYER_TICKS = 13
MAX_PROGRESS_TICKS = 11


def with_ordered_legend(figure: Figure) -> Figure:
    """Add one legend below the panels: the CDRE lines, then the views, and then the paper's points.

    A legend fills column by column. So in two rows, each CDRE line stands above its null.
    """
    views = [line.label for line in VIEW_LINES.values()]
    labels = sorted(legend_entries(figure), key=lambda label: (PUBLISHED_MARK in label, label in views))
    starts_with_views = labels[: len(views)] == views
    columns = len(views) if starts_with_views else math.ceil(len(labels) / 2)
    return with_legend(figure, columns, labels)


def _seed_lines(table: pl.DataFrame, x: str) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Yield each seed's rows in the order of the column `x`, and whether it is the first seed."""
    for index, rows in enumerate(table.partition_by("seed")):
        yield rows.sort(x), index == 0


def draw_accuracy(panel: Axes, table: pl.DataFrame, x: str, title: str) -> None:
    """Draw the accuracy on each view against `x`, which is "ratio" or "progress".

    The first seed's gap is shaded. A panel by ratio also shows the paper's points.
    """
    is_sweep = x == "ratio"
    has_line = not is_sweep or table["ratio"].n_unique() > 2  # between two ratios, a line would be a guess
    for rows, is_first in _seed_lines(table, x):
        percent = rows[x] * 100 if is_sweep else rows[x]
        for view, line in VIEW_LINES.items():
            style = {"label": line.label, "markersize": 4} if is_first else LIGHT_LINE | {"markersize": 2}
            shape = line.marker + ("-" if has_line else "")
            panel.plot(percent, rows[view], shape, color=colour(line.colour_index), **style)
        if is_first and has_line:
            panel.fill_between(percent, rows["aligned"], rows["clean"], color="0.5", alpha=0.1, linewidth=0)
    if is_sweep:
        _draw_published(panel, without_experiment(table["task"][0]))
    panel.set(
        visible=True,
        title=title,
        xlabel="Shortcut ratio (%)" if is_sweep else PROGRESS_LABEL,
        ylabel="Accuracy (%)",
        xlim=PERCENT_LIMITS,
        ylim=PERCENT_LIMITS,
    )


def _draw_published(panel: Axes, task: str) -> None:
    """Draw the accuracies that the paper's text gives for this task, with a hollow marker for each model."""
    published = PAPER.rows("sweep")
    models = sorted({row["Model"] for row in published})
    for model, marker in zip(models, "Dv", strict=True):
        points = []
        for row in published:
            for view in ("aligned", "clean"):
                accuracy = published_mean(row[view.capitalize()])
                if row["Task"] == task and row["Model"] == model and accuracy:
                    ratio = float(row["Ratio"].rstrip("%"))
                    points.append((ratio, accuracy, colour(VIEW_LINES[view].colour_index)))
        if points:
            ratios, accuracies, colours = zip(*points, strict=True)
            panel.scatter(ratios, accuracies, s=36, c="none", marker=marker, edgecolors=colours, zorder=3)
            # An empty series gives the legend a grey marker, which stands for both views.
            panel.scatter(
                [], [], s=36, c="none", marker=marker, edgecolors="0.3", label=f"{model} {PUBLISHED_MARK}"
            )


def metric_title(metric: str) -> str:
    """Return a metric's name as a figure shows it. A user's own metric keeps the name that it was given."""
    return "CDRE" if metric == "cdre" else metric


def draw_metric(
    panel: Axes, dynamics: pl.DataFrame, design: str, label: str, color: str, metric: str = "cdre"
) -> None:
    """Draw a metric's deep-layer mean during training, under one design. CDRE also gets its dotted null."""
    for rows, is_first in _seed_lines(dynamics, "progress"):
        style = {"label": label, "marker": "o", "markersize": 3} if is_first else LIGHT_LINE
        panel.plot(rows["progress"], rows[f"{metric}_{design}"], color=color, **style)
        if is_first and metric == "cdre":
            null = rows[f"null_p95_{design}"]
            panel.plot(rows["progress"], null, color=color, linestyle=":", label=f"{label}: null, 95th pct.")
    ylabel = f"Deep-layer {metric_title(metric)}"
    panel.set(visible=True, xlabel=PROGRESS_LABEL, ylabel=ylabel, xlim=PERCENT_LIMITS)


def draw_both_designs(panel: Axes, dynamics: pl.DataFrame, title: str, metric: str = "cdre") -> None:
    """Draw a metric during training, with one colour for each probe design."""
    for design, colour_index in DESIGN_COLOURS.items():
        draw_metric(panel, dynamics, design, design.capitalize(), colour(colour_index), metric)
    panel.set_title(title)


def draw_with_controls(panel: Axes, runs: pl.DataFrame, measure: str, references: dict[str, str]) -> None:
    """Draw a measure's mean and its seeds against the ratio, and the means of what it is compared with.

    `references` has the column of each entry of REFERENCE_LINES that is to be drawn.
    """
    means = runs.group_by("ratio").agg(pl.mean(measure, *references.values())).sort("ratio")
    percent = 100 * means["ratio"]
    shape = "o-" if len(means) > 2 else "o"  # between two ratios, a line would be a guess
    panel.plot(percent, means[measure], shape, color=colour(0), markersize=4, label="Mean (small: each seed)")
    panel.scatter(100 * runs["ratio"], runs[measure], s=7, color=colour(0), alpha=0.45, linewidths=0)
    for name, column in references.items():
        label, colour_index, marker, line = REFERENCE_LINES[name]
        if means[column].count():
            color = colour(colour_index)
            shape = marker + (line if len(means) > 2 else "")
            panel.plot(percent, means[column], shape, color=color, markersize=7, linewidth=1, label=label)
    panel.set(visible=True, xlabel="Shortcut ratio (%)", xlim=PERCENT_LIMITS)


def share_cdre_scale(panels: Sequence[Axes]) -> None:
    """Give the panels one vertical scale, from 0 to a little above the highest value in any of them."""
    top = max(panel.dataLim.y1 for panel in panels if panel.get_visible())
    for panel in panels:
        panel.set_ylim(0, 1.08 * top + 0.01)


def draw_heatmap(panel: Axes, layers: pl.DataFrame, title: str, metric: str, low: float, high: float) -> None:
    """Draw a metric by snapshot and layer, with the embeddings at the bottom and colours from low to high."""
    table = layers.sort("progress").pivot("progress", index="layer", values=metric)
    table = table.sort("layer", descending=True)
    sns.heatmap(
        table.drop("layer").to_numpy(),
        vmin=low,
        vmax=high,
        cmap=rcParams["image.cmap"],
        ax=panel,
        cbar=False,
        xticklabels=False,
        yticklabels=False,
    )
    layer_names = ["emb." if layer == 0 else str(layer) for layer in table["layer"]]
    progress_names = [f"{float(progress):.0f}" for progress in table.columns[1:]]
    panel.set_yticks(*_spaced_ticks(layer_names, MAX_LAYER_TICKS), rotation=0)
    panel.set_xticks(*_spaced_ticks(progress_names, MAX_PROGRESS_TICKS), rotation=0)
    panel.set(visible=True, title=title, xlabel=PROGRESS_LABEL, ylabel="Layer")


def _spaced_ticks(names: list[str], max_ticks: int) -> tuple[np.ndarray, list[str]]:
    """Return the centres and names of evenly spaced rows or columns of a heatmap. The last is always one."""
    stride = math.ceil(len(names) / max_ticks)
    return np.arange(len(names))[::-stride] + 0.5, names[::-stride]
