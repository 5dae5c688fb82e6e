"""Draw the two figures of docs/results.md that sum up all studies. The others come from the report."""

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.measured.studies import MEASURED
from shortcut_probe.papers.columns import CUE_TITLE, SOURCE_TITLE
from shortcut_probe.papers.entanglement.cells import PAPER, sweep_runs
from shortcut_probe.papers.entanglement.signals import BUILT_IN_SIGNALS, WITHOUT_LABELS, ranking
from shortcut_probe.papers.published import PUBLISHED_MARK, published_mean
from shortcut_probe.report.style import colour, grid, house_style, save_figure, with_legend

MARKERS = "os^vP"
DODGE = 1.3  # in points of ratio: the models are drawn this far apart, so that none hides another


def write_figures(runs: pl.DataFrame) -> None:
    """Save both figures in results/measured. `runs` are those of all the entanglement studies."""
    for name, draw in (("accuracy", clean_accuracy), ("ranking", signal_ranking)):
        with house_style():
            save_figure(draw(runs), MEASURED / name)
        (MEASURED / f"{name}.pdf").unlink()


def clean_accuracy(runs: pl.DataFrame) -> Figure:
    """Draw each model's clean accuracy against the ratio, in a panel for each cue, beside the paper."""
    sweeps = sweep_runs(runs).with_columns(task=pl.format("{}, {}", CUE_TITLE, SOURCE_TITLE))
    sweeps = sweeps.unique(["task", "model", "ratio", "seed"], keep="first", maintain_order=True)
    models = sweeps["model"].unique(maintain_order=True).to_list()
    tasks = sweeps.partition_by("task")
    figure, (panels,) = grid("Clean accuracy by shortcut ratio", 1, len(tasks))
    for panel, task in zip(panels, tasks, strict=True):
        for place, of_model in enumerate(task.partition_by("model")):
            index = models.index(of_model["model"][0])
            means = of_model.group_by("ratio").agg(pl.mean("clean")).sort("ratio")
            shape = MARKERS[index % len(MARKERS)] + ("-" if len(means) > 2 else "")
            percent = 100 * pl.col("ratio") + DODGE * place
            panel.plot(*means.select(percent, "clean"), shape, color=colour(index), label=models[index])
            panel.scatter(
                *of_model.select(percent, "clean"), s=6, color=colour(index), alpha=0.5, linewidths=0
            )
        _draw_published(panel, task["task"][0])
        panel.axhline(50, color="0.6", linestyle=":", label="Chance")
        panel.set(
            visible=True, title=task["task"][0], xlabel="Shortcut ratio (%)", ylabel="Clean accuracy (%)"
        )
        panel.set(xlim=(-6, 106), ylim=(40, 100))
    return with_legend(figure, columns=4)


def _draw_published(panel: Axes, task: str) -> None:
    """Draw the clean accuracies that the paper's text gives for a task, a little to the left of ours."""
    for row in PAPER.rows("sweep"):
        accuracy = published_mean(row["Clean"])
        if row["Task"] == task and accuracy:
            marker = "D" if row["Model"].startswith("Llama") else "p"
            percent = float(row["Ratio"].rstrip("%")) - 2 * DODGE
            label = f"{row['Model']} {PUBLISHED_MARK}"
            panel.scatter(percent, accuracy, s=30, c="none", marker=marker, edgecolors="0.2", label=label)


def signal_ranking(runs: pl.DataFrame) -> Figure:
    """Draw each signal's gain with its interval, in a panel for each comparison of `signals.md`."""
    comparisons = ranking(runs).partition_by("held_out", "runs")
    figure, (panels,) = grid("How well each signal predicts a held-out gap", 1, len(comparisons))
    for panel, scores in zip(panels, comparisons, strict=True):
        for height, score in enumerate(scores.to_dicts()):
            needs_labels = score["signal"] not in WITHOUT_LABELS
            margin = score["gain_high"] and score["gain_high"] - score["gain"]
            label = "Needs labelled rows" if needs_labels else "Needs no labels"
            style = "o" if needs_labels else "s"
            panel.errorbar(
                score["gain"], height, xerr=margin, fmt=style, color=colour(int(needs_labels)), label=label
            )
        panel.axvline(0, color="0.4", linewidth=0.8)
        panel.set_yticks(range(len(scores)), [BUILT_IN_SIGNALS[signal] for signal in scores["signal"]])
        held_out, count = scores.select("held_out", "runs").row(0)
        title = f"A {held_out} held out, {count} runs"
        panel.set(visible=True, title=title, xlabel="Error saved (points)", ylim=(len(scores) - 0.5, -0.5))
    return with_legend(figure)
