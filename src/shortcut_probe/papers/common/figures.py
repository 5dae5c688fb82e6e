"""The two figures that a study has under any analysis.

*LS* (linear separability) is the accuracy of a linear probe for the label. *CDRE* is how far the label and
the cue share a direction in the hidden states. A *cell* is the runs that differ only in their seed.
"""

import math

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shortcut_probe.papers.common.cells import LabelledCell, StudyResults, labelled_cells, task_title
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.report.style import colour, grid, with_legend

MAX_COLUMNS = 3  # of panels
MARKERS = "osD^vP"
COLOURS_IN_CYCLE = 10
CONTROL_GREY = "0.45"
CONTROL_LINES = {"ls_untuned": ("Before fine-tuning", "--"), "ls_shuffled": ("Shuffled labels", ":")}
PERCENT_LIMITS = (-3, 103)  # with room for a marker at 0 and at 100


def measures_against_gap(results: StudyResults) -> Figure:
    """Draw CDRE and LS against the gap, with a point for each run, and a row for each task and model."""
    tasks = results.runs.drop_nulls("gap").partition_by("source", "shortcut", "model")
    figure, axes = grid("CDRE and LS against the gap, at the end of every run", len(tasks), 2)
    labels: list[str] = []
    for (cdre_panel, ls_panel), runs in zip(axes, tasks, strict=True):
        for cell in labelled_cells(runs, ["cdre_crossed", "ls"]):
            style = _style(cell, labels) | {"linestyle": "", "markersize": 5, "alpha": 0.85}
            cdre_panel.plot(cell.runs["gap"], cell.runs["cdre_crossed"], **style)
            ls_panel.plot(cell.runs["gap"], cell.runs["ls"], **style)
        control = {"color": CONTROL_GREY, "linestyle": "", "markersize": 5, "zorder": 1}
        cdre_panel.plot(
            runs["gap"], runs["null_p95_crossed"], marker="_", label="CDRE's null, 95th pct.", **control
        )
        ls_panel.plot(
            runs["gap"], runs["conflicting"], marker="x", label="The model's own accuracy", **control
        )
        if runs["ls_untuned"].count():
            label, line = CONTROL_LINES["ls_untuned"]
            ls_panel.axhline(
                runs["ls_untuned"].mean(), color=CONTROL_GREY, linestyle=line, linewidth=1, label=label
            )

        shared = {"visible": True, "title": task_title(runs), "xlabel": "Gap (points)"}
        cdre_panel.set(ylabel="Deep-layer CDRE, crossed", ylim=(0, None), **shared)
        ls_panel.set(ylabel="LS where the cue conflicts (%)", ylim=PERCENT_LIMITS, **shared)
    return with_legend(figure, MAX_COLUMNS)


def ls_by_layer(results: StudyResults) -> Figure:
    """Draw each cell's mean LS at each layer, in a panel for each model and set, with grey controls."""
    # The conflicting rows belong to a cue, and an evaluation set is the same for every cue.
    cue = pl.when(set="conflicting").then("shortcut")
    parts = results.ls_layers.with_columns(cue=cue).partition_by("source", "model", "cue", "set")
    columns = min(max(len(parts), 1), MAX_COLUMNS)
    figure, axes = grid("LS by layer", max(math.ceil(len(parts) / columns), 1), columns)
    if not parts:
        figure.text(0.5, 0.5, "Too few rows for a probe. Raise sizes.eval.", ha="center")
        return figure

    labels: list[str] = []
    for panel, layers in zip(axes.flat, parts, strict=False):
        places = ["experiment", "source", "shortcut", "model", "method"]
        runs = results.runs.join(layers, places, "semi", nulls_equal=True, maintain_order="left")
        for cell in labelled_cells(runs, []):
            means = _means_by_layer(cell.rows_of(layers), "ls")
            panel.plot(means["layer"], means["ls"], markersize=3, **_style(cell, labels))
        _draw_controls(panel, layers)
        name = layers["set"][0]
        rows = "where the cue conflicts" if layers["cue"][0] else set_title(name)
        panel.set(
            visible=True, title=f"{task_title(runs)}\n{rows}", xlabel="Layer (0: embeddings)", ylabel="LS (%)"
        )
        panel.xaxis.get_major_locator().set_params(integer=True)
    return with_legend(figure, MAX_COLUMNS)


def _draw_controls(panel: Axes, layers: pl.DataFrame) -> None:
    """Draw the mean of each control that was measured."""
    for column, (label, line) in CONTROL_LINES.items():
        means = _means_by_layer(layers, column)
        if len(means):
            panel.plot(means["layer"], means[column], color=CONTROL_GREY, linestyle=line, label=label)


def _means_by_layer(layers: pl.DataFrame, column: str) -> pl.DataFrame:
    return layers.drop_nulls(column).group_by("layer").agg(pl.mean(column)).sort("layer")


def _style(cell: LabelledCell, labels: list[str]) -> dict[str, str]:
    """Return a cell's label, colour and marker, alike in every panel. `labels` has those seen so far."""
    if cell.label not in labels:
        labels.append(cell.label)
    index = labels.index(cell.label)
    marker = MARKERS[(index + index // COLOURS_IN_CYCLE) % len(MARKERS)]
    return {"label": cell.label, "color": colour(index), "marker": marker}
