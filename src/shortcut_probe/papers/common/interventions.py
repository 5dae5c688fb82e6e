"""The table and the figure of a study's interventions.

An *intervention* erases one direction from one layer, and scores the views again. If erasing the cue's
direction closes the gap while accuracy stays, the model reads the cue along that direction, and the task
elsewhere. If accuracy falls to chance too, the gap has closed only because the model is broken.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shortcut_probe.papers.common.cells import (
    CELL_COLUMNS,
    LabelledCell,
    labelled_cells,
    read_table,
    task_title,
)
from shortcut_probe.papers.entanglement.panels import PERCENT_LIMITS, VIEW_LINES
from shortcut_probe.pipeline.registry import ERASED, NOTHING_ERASED, VIEWS
from shortcut_probe.report.style import colour, grid, with_legend
from shortcut_probe.report.typesetting import Panel
from shortcut_probe.stats import SeedMean

MAX_TICKS = 10
TASK_COLUMNS = ("source", "shortcut", "model")
ERASED_TITLES = {
    "cue": "the cue's direction",
    "random": "a random direction",
    "label": "the label's direction",
}
LEGEND = (
    "One direction is erased from one layer, at every token, and the first rows of each view are scored "
    "again. The random direction is a control, and should change nothing. Read the accuracies with the gap: "
    "it also closes when a model falls to chance."
)
NONE_MEASURED = (
    "No run has an intervention. It needs `intervention.layers` above 0, and a classifier whose weights are "
    "at hand: a finished run that kept none is not trained again for it."
)


@dataclass(frozen=True)
class Interventions:
    """A study's runs, and a row for each run, layer and erased direction."""

    runs: pl.DataFrame
    scores: pl.DataFrame

    def by_task(self) -> list[tuple[str, list[LabelledCell]]]:
        """Return the title of each task and model, with its cells that have an intervention."""
        runs = self.runs.join(
            self.scores, [*CELL_COLUMNS, "seed"], "semi", nulls_equal=True, maintain_order="left"
        )
        return [(task_title(task), labelled_cells(task, VIEWS)) for task in runs.partition_by(TASK_COLUMNS)]


def read_interventions(folder: Path) -> Interventions:
    """Read a study's runs and interventions from its folder of tables."""
    return Interventions(read_table(folder / "runs.csv"), read_table(folder / "interventions.csv"))


def tabulate(interventions: Interventions) -> list[Panel]:
    """Return a panel for each cell, with its accuracies and its gap after each erasure."""
    panels = []
    for title, cells in interventions.by_task():
        for cell in cells:
            rows = []
            for trial in cell.rows_of(interventions.scores).partition_by("layer", "erased"):
                layer, erased = trial.select("layer", "erased").row(0)
                row = {"Layer": "-" if layer is None else f"{layer:g}", "Erased": erased}
                for score in (*VIEWS, "gap"):
                    row[score.capitalize()] = SeedMean.over_seeds(trial[score]).text()
                rows.append(row)
            caption = (
                f"{title}, {cell.label}. Accuracy (%) and gap on {trial['clean_rows'][0]:g} rows a view, "
                "with a direction erased: the mean over seeds and, with several, its 95% t interval."
            )
            panels.append(Panel(caption, rows))
    return panels


def draw(interventions: Interventions) -> Figure:
    """Draw accuracy against the layer, with a column for each erased direction.

    Each task and model has a row, which shows its cell with the widest gap. The table has the others.
    """
    tasks = interventions.by_task()
    figure, axes = grid("Accuracy with one direction erased from one layer", max(len(tasks), 1), len(ERASED))
    for panels, (title, cells) in zip(axes, tasks, strict=False):
        cell = max(cells, key=lambda cell: cell.runs["gap"].to_numpy().mean())
        scores = cell.rows_of(interventions.scores)
        for panel, erased in zip(panels, ERASED, strict=True):
            _draw_views(panel, scores.filter(erased=erased), scores.filter(erased=NOTHING_ERASED))
            panel.set(
                visible=True, title=f"{title}\n{cell.label}", ylabel="Accuracy (%)", ylim=PERCENT_LIMITS
            )
            panel.set_xlabel(f"Layer that loses {ERASED_TITLES[erased]}")
    return with_legend(figure)


def _draw_views(panel: Axes, erased: pl.DataFrame, whole: pl.DataFrame) -> None:
    """Draw each view's mean accuracy and its seeds by layer, and a dashed line for the whole model's."""
    means = erased.group_by("layer").agg(pl.mean(*VIEWS)).sort("layer")
    for view, line in VIEW_LINES.items():
        color = colour(line.colour_index)
        panel.plot(
            means["layer"], means[view], color=color, marker=line.marker, markersize=4, label=line.label
        )
        panel.scatter(erased["layer"], erased[view], s=6, color=color, alpha=0.4, linewidths=0)
        panel.axhline(whole[view].to_numpy().mean(), color=color, linestyle="--", linewidth=0.9)
    panel.plot([], [], color="0.3", linestyle="--", linewidth=0.9, label="Nothing erased")
    panel.set_xticks(means["layer"][:: math.ceil(len(means) / MAX_TICKS)])
