"""The figures of an entanglement study.

Figures 1 to 8 are the paper's. Each shows the given shortcuts, or all of them if none is given. Two more
compare the methods with each other, and the signals with the gap.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shortcut_probe.report.style import colour, grid, with_legend
from shortcut_probe.training.registry import method_entry

from . import panels
from .cells import setting_cells, with_task_titles
from .repairs import compared
from .signals import signals_of, titled_runs, with_gap
from .tables import CELL, DESIGNS, SETTING, EntanglementTables, first_of, swept, top_ratio


def ratio_sweeps(tables: EntanglementTables, shortcuts: Sequence[str] = ()) -> Figure:
    return _sweep_grid(first_of(_sweeps(tables, shortcuts), "seed"), "Accuracy by shortcut ratio")


def sweeps_by_seed(tables: EntanglementTables, shortcuts: Sequence[str] = ()) -> Figure:
    runs = _sweeps(tables, shortcuts)
    return _sweep_grid(runs, f"Accuracy by shortcut ratio, {_seeds(runs)}")


def dynamics_by_seed(
    tables: EntanglementTables, shortcuts: Sequence[str] = (), metric: str = "cdre"
) -> Figure:
    dynamics = _during(tables.dynamics, _sweeps(tables, shortcuts, metric))
    figure, axes = grid(
        f"{panels.metric_title(metric)} during training, {_seeds(dynamics)}", *_shape(dynamics)
    )
    for panel, rows in _task_by_model(axes, dynamics):
        panels.draw_designs(panel, rows, _title(rows, with_ratio=True), metric)
    if metric == "cdre":
        panels.share_cdre_scale(figure.axes)
    return panels.with_legend(figure)


def shortcut_record(tables: EntanglementTables, shortcuts: Sequence[str]) -> Figure:
    """For each model: the sweep; then CDRE and accuracy during the most biased run."""
    settings = first_of(_sweeps(tables, shortcuts), "seed").partition_by("task", "model")
    figure, axes = grid("Ratio sweep, and training at the highest ratio", len(settings), 3)
    for (sweep, entanglement, accuracy), runs in zip(axes, settings, strict=True):
        dynamics = _during(tables.dynamics, runs)
        panels.draw_accuracy(sweep, runs, "ratio", _title(runs))
        panels.draw_designs(entanglement, dynamics, _title(dynamics, with_ratio=True))
        panels.draw_accuracy(accuracy, dynamics, "progress", _title(dynamics, with_ratio=True))
    panels.share_cdre_scale(list(axes[:, 1]))
    return panels.with_legend(figure)


def mechanism(tables: EntanglementTables, shortcuts: Sequence[str]) -> Figure:
    """The shortcuts side by side, for each model and probe design."""
    dynamics = _during(tables.dynamics, first_of(_sweeps(tables, shortcuts), "seed"))
    # Two shortcuts on two models would not show which of those makes the difference.
    counted = dynamics.with_columns(shortcuts=pl.col("shortcut").n_unique().over("model"))
    models = counted.filter(pl.col("shortcuts") == pl.col("shortcuts").max()).partition_by("model")
    tasks = dynamics["task"].unique(maintain_order=True).to_list()
    figure, axes = grid("CDRE during training at the highest ratio", len(models), len(DESIGNS))
    for row, model in zip(axes, models, strict=True):
        for panel, design in zip(row, DESIGNS, strict=True):
            for rows in model.partition_by("task"):
                shade = colour(tasks.index(rows["task"][0]))
                panels.draw_cdre(panel, rows, design, f"{rows['task'][0]}, {_ratio(rows)}", shade)
            panel.set_title(f"{_model(model)}\n{design} probes")
    panels.share_cdre_scale(figure.axes)
    return panels.with_legend(figure)


def layer_heatmaps(tables: EntanglementTables, shortcuts: Sequence[str] = (), metric: str = "cdre") -> Figure:
    layers = _during(tables.layers, first_of(_sweeps(tables, shortcuts, metric), "seed"))
    settings, name = layers.partition_by("task", "model"), panels.metric_title(metric)
    low, top = layers.select(low=pl.min(metric), top=pl.max(metric)).fill_null(0).row(0)
    figure, axes = grid(f"{name} by layer during training", len(settings), len(DESIGNS))
    for row, rows in zip(axes, settings, strict=True):
        for panel, design in zip(row, DESIGNS, strict=True):
            title = f"{_title(rows, with_ratio=True)}, {design} probes"
            panels.draw_heatmap(
                panel, rows.filter(design=design), title, metric, (0 if metric == "cdre" else low, top)
            )
    figure.colorbar(axes[0, 0].collections[0], ax=axes, label=name, aspect=15 * len(settings))
    figure.supxlabel(
        "emb. is the embeddings. A decoder's last layer is read after its final norm.", fontsize="small"
    )
    return figure


def _sweeps(tables: EntanglementTables, shortcuts: Sequence[str], metric: str = "cdre") -> pl.DataFrame:
    runs = tables.runs.filter(pl.col("shortcut").is_in(shortcuts)) if shortcuts else tables.runs
    measured = runs.drop_nulls(f"{metric}_crossed")  # an experiment may have metrics of its own
    return with_task_titles(swept(runs if metric == "cdre" or measured.is_empty() else measured))


def _during(table: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """The rows of `table` that belong to the most biased of `runs`."""
    return top_ratio(runs).select(*CELL, "task").join(table, on=CELL, maintain_order="left_right")


def _sweep_grid(runs: pl.DataFrame, title: str) -> Figure:
    figure, axes = grid(title, *_shape(runs))
    for panel, rows in _task_by_model(axes, runs):
        panels.draw_accuracy(panel, rows, "ratio", _title(rows))
    return panels.with_legend(figure)


def _shape(table: pl.DataFrame) -> tuple[int, int]:
    return max(rows["model"].n_unique() for rows in table.partition_by("task")), table["task"].n_unique()


def _task_by_model(axes: np.ndarray, table: pl.DataFrame) -> Iterator[tuple[Axes, pl.DataFrame]]:
    """A column for each task, with its own models."""
    for column, task in zip(axes.T, table.partition_by("task"), strict=True):
        yield from zip(column, task.partition_by("model"), strict=False)


def _title(rows: pl.DataFrame, with_ratio: bool = False) -> str:
    return f"{rows['task'][0]}\n{_model(rows)}" + (f", {_ratio(rows)}" if with_ratio else "")


def _model(rows: pl.DataFrame) -> str:
    method = rows["method"][0]
    return rows["model"][0] + ("" if method == "baseline" else f" ({method_entry(method).title})")


def _ratio(rows: pl.DataFrame) -> str:
    return f"{100 * rows['ratio'][0]:g}%"


def _seeds(table: pl.DataFrame) -> str:
    first, *others = table["seed"].unique(maintain_order=True)
    return f"seed {first} (dark) and {len(others)} more (light)" if others else f"seed {first} only"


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
