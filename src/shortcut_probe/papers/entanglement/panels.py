"""The parts that the figures are built from."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
import polars as pl
import seaborn as sns
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shortcut_probe.papers.published import MARK, number
from shortcut_probe.report.style import colour, legend_entries
from shortcut_probe.report.style import with_legend as with_shared_legend

from .cells import PAPER

# A line's label, its place in the cycle of colours, and its marker.
VIEW_LINES = {
    "aligned": ("Aligned (ID)", 0, "o"),
    "clean": ("Clean (OOD)", 3, "s"),
    "conflicting": ("Conflicting", 7, "^"),
}
DESIGN_COLOURS = {"crossed": 2, "applied": 4}
PROGRESS = "Training progress (%)"
MODEL = itemgetter("Model")


def with_legend(figure: Figure) -> Figure:
    # In two rows, with the views last, each CDRE line stands above its null.
    views = [label for label, _, _ in VIEW_LINES.values()]
    labels = sorted(legend_entries(figure), key=lambda label: (label in views) + 2 * (MARK in label))
    return with_shared_legend(figure, len(views) if labels[:3] == views else -(-len(labels) // 2), labels)


def _by_seed(table: pl.DataFrame, x: str) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Each seed's rows, and whether it is the first seed, which is drawn dark."""
    for index, rows in enumerate(table.partition_by("seed")):
        yield rows.sort(x), index == 0


def draw_accuracy(panel: Axes, table: pl.DataFrame, x: str, title: str) -> None:
    """The three views against `x`, which is "ratio" or "progress"."""
    for rows, first in _by_seed(table, x):
        position = rows[x] * (100 if x == "ratio" else 1)
        for view, (label, shade, marker) in VIEW_LINES.items():
            style = {"label": label} if first else {"alpha": 0.3, "linewidth": 0.9}
            panel.plot(
                position,
                rows[view],
                color=colour(shade),
                marker=marker,
                markersize=4 if first else 2,
                **style,
            )
        if first:
            panel.fill_between(position, rows["aligned"], rows["clean"], color="0.5", alpha=0.1, linewidth=0)
    if x == "ratio":
        _draw_published(panel, table["task"][0].split(" (")[0])
    xlabel = "Shortcut ratio (%)" if x == "ratio" else PROGRESS
    panel.set(visible=True, title=title, xlabel=xlabel, ylabel="Accuracy (%)", xlim=(-3, 103), ylim=(-3, 103))


def _draw_published(panel: Axes, task: str) -> None:
    """The points that the paper's text gives."""
    for marker, (model, rows) in zip(
        "Dv", groupby(sorted(PAPER.rows("sweep"), key=MODEL), MODEL), strict=True
    ):
        points = [
            (float(row["Ratio"].rstrip("%")), value, colour(VIEW_LINES[view][1]))
            for row in rows
            for view in ("aligned", "clean")
            if row["Task"] == task and (value := number(row[view.capitalize()]))
        ]
        if points:
            ratios, values, colours = zip(*points, strict=True)
            panel.scatter(ratios, values, 36, "none", marker=marker, edgecolors=colours, zorder=3)
            panel.scatter([], [], 36, "none", marker=marker, edgecolors="0.3", label=f"{model} {MARK}")


def metric_title(metric: str) -> str:
    return "CDRE" if metric == "cdre" else metric


def draw_cdre(
    panel: Axes, dynamics: pl.DataFrame, design: str, label: str, shade: str, metric: str = "cdre"
) -> None:
    for rows, first in _by_seed(dynamics, "progress"):
        style = (
            {"label": label, "marker": "o", "markersize": 3} if first else {"alpha": 0.3, "linewidth": 0.9}
        )
        panel.plot(rows["progress"], rows[f"{metric}_{design}"], color=shade, **style)
        if first and metric == "cdre":
            null = rows[f"null_p95_{design}"]
            panel.plot(rows["progress"], null, color=shade, linestyle=":", label=f"{label}: null, 95th pct.")
    panel.set(visible=True, xlabel=PROGRESS, ylabel=f"Deep-layer {metric_title(metric)}", xlim=(-3, 103))


def draw_designs(panel: Axes, dynamics: pl.DataFrame, title: str, metric: str = "cdre") -> None:
    for design, shade in DESIGN_COLOURS.items():
        draw_cdre(panel, dynamics, design, design.capitalize(), colour(shade), metric)
    panel.set_title(title)


def share_cdre_scale(panels: Sequence[Axes]) -> None:
    top = max(panel.dataLim.y1 for panel in panels if panel.get_visible())
    for panel in panels:
        panel.set_ylim(0, 1.08 * top + 0.01)


def draw_heatmap(
    panel: Axes, layers: pl.DataFrame, title: str, metric: str, span: tuple[float, float]
) -> None:
    table = (
        layers.sort("progress").pivot("progress", index="layer", values=metric).sort("layer", descending=True)
    )
    names = ["emb." if layer == 0 else str(layer) for layer in table["layer"]]
    stride = -(-len(names) // 13)
    steps, values = (
        [f"{float(progress):.0f}" for progress in table.columns[1:]],
        table.drop("layer").to_numpy(),
    )
    sns.heatmap(
        values,
        vmin=span[0],
        vmax=span[1],
        cmap=rcParams["image.cmap"],
        ax=panel,
        cbar=False,
        xticklabels=False,
        yticklabels=False,
    )
    ticks = np.arange(len(names))[::-stride]
    panel.set_yticks(ticks + 0.5, [names[tick] for tick in ticks], rotation=0)
    columns = np.arange(len(steps))[:: -len(steps) // 11]
    panel.set_xticks(columns + 0.5, [steps[column] for column in columns], rotation=0)
    panel.set(visible=True, title=title, xlabel=PROGRESS, ylabel="Layer")
