"""The two figures that a study has under any analysis.

*LS* (linear separability) is the accuracy of a linear probe for the label. *CDRE* is how far the label and
the cue share a direction in the hidden states. A *cell* is the runs that differ only in their seed.
"""

import math
from dataclasses import replace

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shortcut_probe.papers.common.cells import (
    CELL_COLUMNS,
    LabelledCell,
    StudyResults,
    labelled_cells,
    rows_by_controls,
    task_title,
)
from shortcut_probe.papers.weak_runs import mark_weak_runs
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.report.style import colour, grid, with_legend

MAX_COLUMNS = 3  # of panels
MARKERS = "osD^vP"
COLOURS_IN_CYCLE = 10
CONTROL_GREY = "0.45"
CONTROL_LINES = {"ls_untuned": ("Before fine-tuning", "--"), "ls_shuffled": ("Shuffled labels", ":")}
STEM_GREY = "0.8"
# What a run's CDRE and its LS are compared with: the label and the marker, by the column of runs.csv.
REFERENCE_MARKS = {
    "null_p95_crossed": ("CDRE's null, 95th percentile", "_"),
    "conflicting": ("The model's own accuracy", "x"),
}
# Hollow markers leave the runs visible that share a point.
POINT_STYLE = {"linestyle": "", "markersize": 6, "markerfacecolor": "none", "markeredgewidth": 1.3}
MARGIN = 0.03  # the share of an axis that is added for a marker at its end
SHORTEST_GAP_AXIS = 10  # in points, from a gap of zero
PERCENT_LIMITS = (-100 * MARGIN, 100 * (1 + MARGIN))


def measures_against_gap(results: StudyResults) -> Figure:
    """Draw CDRE and LS against the gap, with a point for each run, and a row for each task and model."""
    tasks = results.runs.drop_nulls("gap").partition_by("source", "shortcut", "model")
    figure, axes = grid("CDRE and LS against the gap, at the end of every run", len(tasks), 2)
    labels: list[str] = []
    for (cdre_panel, ls_panel), runs in zip(axes, tasks, strict=True):
        title, cells = _title_and_cells(runs, ["cdre_crossed", "ls"])
        for cell in cells:
            style = _style(cell, labels) | POINT_STYLE
            cdre_panel.plot(cell.runs["gap"], cell.runs["cdre_crossed"], **style)
            ls_panel.plot(cell.runs["gap"], cell.runs["ls"], **style)
        _draw_references(cdre_panel, runs, "cdre_crossed", "null_p95_crossed")
        _draw_references(ls_panel, runs, "ls", "conflicting")
        mark_weak_runs(cdre_panel, runs, "gap", "cdre_crossed")
        mark_weak_runs(ls_panel, runs, "gap", "ls")
        label, line = CONTROL_LINES["ls_untuned"]
        for alike in rows_by_controls(cells, runs.drop_nulls("ls_untuned")).values():
            if len(alike):
                ls_panel.axhline(alike["ls_untuned"].mean(), color=CONTROL_GREY, linestyle=line, label=label)

        shared = {"visible": True, "title": title, "xlabel": "Gap (points)", "xlim": _gap_limits(runs)}
        top = (1 + MARGIN) * cdre_panel.get_ylim()[1]
        cdre_panel.set(ylabel="Deep-layer CDRE, crossed", ylim=(-MARGIN * top, top), **shared)
        ls_panel.set(ylabel="LS where the cue conflicts (%)", ylim=PERCENT_LIMITS, **shared)
    return with_legend(figure, MAX_COLUMNS)


def _gap_limits(runs: pl.DataFrame) -> tuple[float, float]:
    """Return the ends of an axis for these runs' gaps, on which a small difference looks small."""
    gaps = [0, SHORTEST_GAP_AXIS, *runs["gap"]]
    margin = MARGIN * (max(gaps) - min(gaps))
    return min(gaps) - margin, max(gaps) + margin


def _draw_references(panel: Axes, runs: pl.DataFrame, measure: str, reference: str) -> None:
    """Mark what each run's measure is to be compared with, and join the two by a faint line."""
    label, marker = REFERENCE_MARKS[reference]
    panel.plot(runs["gap"], runs[reference], marker, color=CONTROL_GREY, markersize=4, label=label, zorder=1)
    measured = runs.drop_nulls([measure, reference])
    panel.vlines(measured["gap"], measured[measure], measured[reference], STEM_GREY, linewidth=0.6, zorder=1)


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
        runs = results.runs.join(layers, CELL_COLUMNS, "semi", nulls_equal=True, maintain_order="left")
        name = layers["set"][0]
        is_of_cue = layers["cue"][0] is not None
        title, cells = _title_and_cells(runs, ["ls" if is_of_cue else f"cross_validated_{name}"])
        for cell in cells:
            means = _means_by_layer(cell.rows_of(layers), "ls")
            panel.plot(means["layer"], means["ls"], markersize=3, **_style(cell, labels))
        for alike in rows_by_controls(cells, layers).values():
            _draw_controls(panel, alike)

        rows = "where the cue conflicts" if is_of_cue else f"on {set_title(name)}"
        panel.set(visible=True, title=title, xlabel="Layer (0: embeddings)")
        panel.set(ylabel=f"LS {rows} (%)", ylim=PERCENT_LIMITS)
        panel.xaxis.get_major_locator().set_params(integer=True)
    return with_legend(figure, MAX_COLUMNS)


def _title_and_cells(runs: pl.DataFrame, measures: list[str]) -> tuple[str, list[LabelledCell]]:
    """Return a panel's title and its cells. A ratio that they all share moves from their labels to it."""
    cells = labelled_cells(runs, measures)
    ratio, *other_ratios = {cell.headings.get("Ratio") for cell in cells}
    if other_ratios or not ratio:
        return task_title(runs), cells
    without_ratio = [replace(cell, headings=cell.headings | {"Ratio": "-"}) for cell in cells]
    return f"{task_title(runs)}\nratio {ratio}", without_ratio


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
