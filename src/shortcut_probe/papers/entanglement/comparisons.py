"""The figures beyond the paper's: the methods against each other, and the signals against the gap."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from shortcut_probe.report.style import colour, grid, with_legend
from shortcut_probe.training.registry import method_entry

from .repairs import compared
from .signals import signals_of, titled_runs, with_gap
from .tables import SETTING, EntanglementTables
from .titles import setting_cells


def repairs_figure(tables: EntanglementTables) -> Figure:
    settings = compared(tables.runs).partition_by(SETTING)
    columns = min(len(settings), 3)
    figure, axes = grid("Accuracy after each repair", -(-len(settings) // columns), columns)
    series: tuple[tuple[str, str, Any, str], ...] = (
        ("clean", "Clean rows", colour(0), "o"),
        ("worst_group", "Worst group", colour(3), "D"),
    )
    for panel, setting in zip(axes.flat, settings, strict=False):
        methods = setting.partition_by("method")
        for score, label, shade, marker in series:
            style = {"color": shade, "marker": marker, "linestyle": ""}
            means, rows = [own[score].mean() for own in methods], range(len(methods))
            panel.plot(means, rows, label=f"{label} (small: each seed)", markersize=6, **style)
            places = np.repeat(rows, [len(own) for own in methods])
            panel.plot(pl.concat(methods)[score], places, markersize=3, alpha=0.45, **style)
        if (unbiased := setting["unbiased_clean"].mean()) is not None:
            label = "Clean rows, trained with no bias"
            panel.axvline(unbiased, color=colour(0), linestyle="--", linewidth=1, label=label)
        task, model, ratio = setting_cells(setting.row(0, named=True)).values()
        panel.set_yticks(range(len(methods)), [method_entry(own["method"][0]).title for own in methods])
        panel.set(
            visible=True,
            title=f"{task}\n{model}, {ratio}",
            xlabel="Accuracy (%)",
            xlim=(-3, 103),
            ylim=(len(methods) - 0.5, -0.5),
        )
    return with_legend(figure)


def signals_figure(tables: EntanglementTables) -> Figure:
    runs, signals = titled_runs(tables.runs), signals_of(tables.runs)
    figure, axes = grid("The gap against each signal, at the end of every run", -(-len(signals) // 3), 3)
    for panel, (signal, title) in zip(axes.flat, signals.items(), strict=False):
        for index, rows in enumerate(runs.partition_by("task", "model")):
            style = {"color": colour(index), "marker": "os^Dv"[index % 5], "linewidths": 0}
            label = f"{rows['task'][0]}, {rows['model'][0]}"
            panel.scatter(rows[signal], rows["gap"], 18, label=label, alpha=0.7, **style)
        rho = with_gap(runs, signal)
        heading = "Too few distinct runs to rank" if rho is None else f"Rank correlation {rho:+z.2f}"
        panel.set(visible=True, title=heading, xlabel=title, ylabel="Gap (points)")
    return with_legend(figure, columns=3)
