"""The figures of an entanglement study, each drawn from its tables. `panels` draws the single panels.

Figures 1 to 8 are the paper's. Each shows all shortcuts, unless it is given some. Three more compare the
methods with each other, CDRE with its controls, and each signal with the accuracy that depends on the cue.

A *sweep* is one method's runs at several *ratios*: shares of training rows whose cue points at the label.
*CDRE* is how far the label and the cue share a direction in the hidden states, under either of two *designs*
of the probe rows. Where a function takes a `metric`, a user's own metric can take CDRE's place.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shortcut_probe.papers.names import differing_settings
from shortcut_probe.papers.weak_runs import mark_weak_runs
from shortcut_probe.pipeline.registry import DESIGNS
from shortcut_probe.report.style import colour, grid, with_legend
from shortcut_probe.training.registry import PROMPTED_METHOD

from . import panels
from .cells import (
    at_highest_ratio,
    compared_settings,
    keep_first,
    method_title,
    setting_title,
    sweep_runs,
    with_ratio,
    with_task_titles,
)
from .signals import correlation_with_gap, distinct_runs, signal_titles
from .tables import RUN_KEY, SETTING, TASK_AND_MODEL, EntanglementTables

MAX_COLUMNS = 3  # of panels, in the two figures that are not the paper's
COSINE_LIMITS = (-1.05, 1.05)
SCATTER_MARKERS = "os^Dv"


def ratio_sweeps(tables: EntanglementTables) -> Figure:
    """Draw Figure 1: the first seed's accuracy against the ratio."""
    return _sweep_figure(keep_first(_widest_sweeps(tables), "seed"), "Accuracy by shortcut ratio")


def sweeps_by_seed(tables: EntanglementTables) -> Figure:
    """Draw Figure 7: every seed's accuracy against the ratio."""
    runs = _widest_sweeps(tables)
    return _sweep_figure(runs, f"Accuracy by shortcut ratio, {_describe_seeds(runs)}")


def dynamics_by_seed(tables: EntanglementTables, metric: str = "cdre") -> Figure:
    """Draw Figure 8: every seed's CDRE during training at the highest ratio."""
    dynamics = _most_biased_rows(tables.dynamics, _sweeps(tables, metric=metric))
    title = f"{panels.metric_title(metric)} during training, {_describe_seeds(dynamics)}"
    figure, filled = _task_grid(title, dynamics)
    for panel, rows in filled:
        panels.draw_both_designs(panel, rows, _title_with_ratio(rows), metric)
    if metric == "cdre":
        panels.share_cdre_scale(figure.axes)
    return panels.with_ordered_legend(figure)


def sweep_and_dynamics(tables: EntanglementTables, shortcuts: Sequence[str]) -> Figure:
    """Draw Figure 2, 4 or 5, which have a row for each model's first seed.

    A row shows the sweep, and then CDRE and accuracy during training at the highest ratio.
    """
    settings = keep_first(_sweeps(tables, shortcuts), "seed").partition_by("task", "model")
    figure, axes = grid("Ratio sweep, and training at the highest ratio", len(settings), 3)
    for (sweep_panel, cdre_panel, accuracy_panel), runs in zip(axes, settings, strict=True):
        dynamics = _most_biased_rows(tables.dynamics, runs)
        panels.draw_accuracy(sweep_panel, runs, "ratio", _panel_title(runs))
        panels.draw_both_designs(cdre_panel, dynamics, _title_with_ratio(dynamics))
        panels.draw_accuracy(accuracy_panel, dynamics, "progress", _title_with_ratio(dynamics))
    panels.share_cdre_scale(list(axes[:, 1]))
    return panels.with_ordered_legend(figure)


def cdre_by_shortcut(tables: EntanglementTables, shortcuts: Sequence[str]) -> Figure:
    """Draw Figure 3: each shortcut's CDRE during training, in a panel for each model and design."""
    runs = keep_first(_sweeps(tables, shortcuts), "seed")
    dynamics = _most_biased_rows(tables.dynamics, runs)
    # Only the models with the most shortcuts are shown. Two shortcuts on two different models would not tell
    # whether the shortcut or the model makes the difference.
    counted = dynamics.with_columns(shortcuts=pl.col("shortcut").n_unique().over("model"))
    models = counted.filter(pl.col("shortcuts") == pl.col("shortcuts").max()).partition_by("model")
    tasks = dynamics["task"].unique(maintain_order=True).to_list()
    figure, axes = grid("CDRE during training at the highest ratio", len(models), len(DESIGNS))
    for panel_row, model_rows in zip(axes, models, strict=True):
        for panel, design in zip(panel_row, DESIGNS, strict=True):
            for rows in model_rows.partition_by("task"):
                task = rows["task"][0]
                label = with_ratio(task, rows)
                panels.draw_metric(panel, rows, design, label, colour(tasks.index(task)))
            panel.set_title(f"{_model_title(model_rows)}\n{design} probes")
    panels.share_cdre_scale(figure.axes)
    return panels.with_ordered_legend(figure)


def layer_heatmaps(tables: EntanglementTables, shortcuts: Sequence[str] = (), metric: str = "cdre") -> Figure:
    """Draw Figure 6: the first seed's CDRE in each layer, during training at the highest ratio."""
    runs = keep_first(_sweeps(tables, shortcuts, metric), "seed")
    layers = _most_biased_rows(tables.layers, runs)
    settings = layers.partition_by("task", "model")
    name = panels.metric_title(metric)
    low, high = layers.select(low=pl.min(metric), high=pl.max(metric)).fill_null(0).row(0)
    if metric == "cdre":
        low = 0
    figure, axes = grid(f"{name} by layer during training", len(settings), len(DESIGNS))
    for panel_row, rows in zip(axes, settings, strict=True):
        for panel, design in zip(panel_row, DESIGNS, strict=True):
            title = f"{_title_with_ratio(rows)}, {design} probes"
            panels.draw_heatmap(panel, rows.filter(design=design), title, metric, low, high)
    figure.colorbar(axes[0, 0].collections[0], ax=axes, label=name, aspect=15 * len(settings))
    figure.supxlabel(
        "emb. is the embeddings. A decoder's last layer is read after its final norm.", fontsize="small"
    )
    return figure


def repairs_figure(tables: EntanglementTables) -> Figure:
    """Draw each method's clean and worst-group accuracy, in a panel for each task and model."""
    settings = compared_settings(tables.runs)
    # A setting with one method compares nothing, so it is shown only if there is no other.
    settings = [setting for setting in settings if setting["method"].n_unique() > 1] or settings
    columns = min(len(settings), MAX_COLUMNS)
    figure, axes = grid("Accuracy after each repair", math.ceil(len(settings) / columns), columns)
    for panel, setting in zip(axes.flat, settings, strict=False):
        methods = setting.partition_by("method")
        _draw_method_scores(panel, methods, "clean", "Clean rows", color=colour(0), marker="o")
        _draw_method_scores(panel, methods, "worst_group", "Worst group", color=colour(3), marker="D")
        unbiased = setting["unbiased_clean"].mean()
        if unbiased is not None:
            label = "Clean rows, trained with no bias"
            panel.axvline(unbiased, color=colour(0), linestyle="--", linewidth=1, label=label)
        task, model = setting.select("task", "model").row(0)
        panel.set_yticks(range(len(methods)), [method_title(runs) for runs in methods])
        panel.set(
            visible=True,
            title=with_ratio(f"{task}\n{model}", setting),
            xlabel="Accuracy (%)",
            xlim=panels.PERCENT_LIMITS,
            ylim=(len(methods) - 0.5, -0.5),  # the first method is at the top
        )
    return with_legend(figure)


def _draw_method_scores(
    panel: Axes, methods: list[pl.DataFrame], score: str, label: str, **style: Any
) -> None:
    """Draw one score for each method's runs: a large marker for their mean, and a small one for each seed."""
    heights = range(len(methods))
    means = np.array([runs[score].mean() for runs in methods], dtype=float)
    panel.plot(means, heights, label=f"{label} (small: each seed)", markersize=6, linestyle="", **style)
    seed_heights = np.repeat(heights, [len(runs) for runs in methods])
    panel.plot(pl.concat(methods)[score], seed_heights, markersize=3, alpha=0.45, linestyle="", **style)


def signals_figure(tables: EntanglementTables) -> Figure:
    """Draw the gap against CDRE and each of its rivals, with a point for each run."""
    runs = distinct_runs(tables.runs)
    titles = signal_titles(tables.runs)
    signals = {signal: title for signal, title in titles.items() if runs[signal].count()} or titles
    row_count = math.ceil(len(signals) / MAX_COLUMNS)
    figure, axes = grid("The gap against each signal, at the end of every run", row_count, MAX_COLUMNS)
    for panel, (signal, title) in zip(axes.flat, signals.items(), strict=False):
        for index, rows in enumerate(runs.partition_by("task", "model")):
            panel.scatter(
                rows[signal],
                rows["gap"],
                s=18,
                label=setting_title(rows),
                color=colour(index),
                marker=SCATTER_MARKERS[index % len(SCATTER_MARKERS)],
                alpha=0.7,
                linewidths=0,
            )
        mark_weak_runs(panel, runs, signal, "gap")
        rho = correlation_with_gap(runs, signal)
        heading = "Too few distinct runs to rank" if rho is None else f"Rank correlation {rho:+z.2f}"
        panel.set(visible=True, title=heading, xlabel=title, ylabel="Gap (points)")
    return with_legend(figure, columns=MAX_COLUMNS)


def cdre_and_controls(tables: EntanglementTables) -> Figure:
    """Draw final CDRE beside its controls against the ratio, and the cosine of the means.

    Each task and model has a row. If only some have the control of random labels, the others are left out.
    """
    settings = _widest_sweeps(tables).partition_by("task", "model")
    settings = [runs for runs in settings if runs["cdre_crossed_random"].count()] or settings
    figure, axes = grid("CDRE beside its controls, at the end of training", len(settings), len(DESIGNS) + 1)
    for (*cdre_panels, cosine_panel), runs in zip(axes, settings, strict=True):
        for panel, design in zip(cdre_panels, DESIGNS, strict=True):
            measure = f"cdre_{design}"
            references = {"random": f"{measure}_random", "unbiased": f"{measure}_unbiased"}
            panels.draw_with_controls(panel, runs, measure, references | {"null": f"null_p95_{design}"})
            panel.set(title=_panel_title(runs), ylabel=f"Deep-layer CDRE, {design}")
        panels.draw_with_controls(cosine_panel, runs, "mean_cosine", {"unbiased": "mean_cosine_unbiased"})
        cosine_panel.set(
            title=_panel_title(runs), ylabel="Last layer's cosine of the means", ylim=COSINE_LIMITS
        )
        if not runs["mean_cosine"].count():
            cosine_panel.text(50, 0, "Not measured, or lost in noise", ha="center")
    panels.share_cdre_scale(list(axes[:, :-1].flat))
    return with_legend(figure)


def _sweeps(tables: EntanglementTables, shortcuts: Sequence[str] = (), metric: str = "cdre") -> pl.DataFrame:
    """Return the trained runs of these shortcuts' sweeps, with a `task` column."""
    runs = tables.runs.filter(pl.col("method") != PROMPTED_METHOD)
    if shortcuts:
        runs = runs.filter(pl.col("shortcut").is_in(shortcuts))
    # A user's metric may be set for some experiments only. Its figures show those.
    measured = runs.drop_nulls(f"{metric}_crossed")
    if metric != "cdre" and not measured.is_empty():
        runs = measured
    return with_task_titles(sweep_runs(runs))


def _widest_sweeps(tables: EntanglementTables) -> pl.DataFrame:
    """Return the sweeps, without any that has only some of the ratios of another that trains alike."""
    sweeps = _sweeps(tables).partition_by(SETTING)

    def is_part_of(sweep: pl.DataFrame, other: pl.DataFrame) -> bool:
        both = pl.concat([sweep, other])
        is_alike = both.n_unique([*TASK_AND_MODEL, "method"]) == 1 and not differing_settings(both)
        return is_alike and set(sweep["ratio"]) < set(other["ratio"])

    widest = [sweep for sweep in sweeps if not any(is_part_of(sweep, other) for other in sweeps)]
    return with_task_titles(pl.concat(widest))


def _most_biased_rows(table: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `table` that belong to those of `runs` with the highest ratio, with their `task`."""
    keys = at_highest_ratio(runs).select(*RUN_KEY, "task")
    return keys.join(table, on=RUN_KEY, maintain_order="left_right")


def _sweep_figure(runs: pl.DataFrame, title: str) -> Figure:
    """Draw accuracy against the ratio, in a panel for each task and model."""
    figure, filled = _task_grid(title, runs)
    for panel, rows in filled:
        panels.draw_accuracy(panel, rows, "ratio", _panel_title(rows))
    return panels.with_ordered_legend(figure)


def _task_grid(title: str, table: pl.DataFrame) -> tuple[Figure, list[tuple[Axes, pl.DataFrame]]]:
    """Return a new figure, and the panel and the rows of each task and model.

    Each task has a column of panels, which its models fill from the top.
    """
    tasks = [rows.partition_by("model") for rows in table.partition_by("task")]
    figure, axes = grid(title, max(map(len, tasks)), len(tasks))
    filled: list[tuple[Axes, pl.DataFrame]] = []
    for column, models in zip(axes.T, tasks, strict=True):
        filled += zip(column, models, strict=False)
    return figure, filled


def _panel_title(rows: pl.DataFrame) -> str:
    return f"{rows['task'][0]}\n{_model_title(rows)}"


def _title_with_ratio(rows: pl.DataFrame) -> str:
    return with_ratio(_panel_title(rows), rows)


def _model_title(rows: pl.DataFrame) -> str:
    """Return the model's name, followed by the method unless that is the baseline."""
    model, method = rows.select("model", "method").row(0)
    return str(model) if method == "baseline" else f"{model} ({method_title(rows)})"


def _describe_seeds(table: pl.DataFrame) -> str:
    """Return the part of a figure's title that says which seeds it shows."""
    first, *others = table["seed"].unique(maintain_order=True)
    return f"seed {first} (dark) and {len(others)} more (light)" if others else f"seed {first} only"
