"""Each run's loss, penalty and gradient norm, as a table and a figure."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

from shortcut_probe.papers.sharing import once_each
from shortcut_probe.pipeline.registry import LOSSES
from shortcut_probe.pipeline.store.arrays import scan_table
from shortcut_probe.pipeline.store.results import RunResult
from shortcut_probe.report.style import colour, grid, with_legend

POINTS = 200  # of a curve, at most
CURVES = {"task_loss": "Loss", "penalty": "Penalty", "gradient_norm": "Gradient norm, before clipping"}
PLACE = ("experiment", "source", "shortcut", "model")  # a row of panels for each
LINE = ("method", "ratio", "selection", "fraction")  # a colour for each


def write_losses(results: Sequence[RunResult], path: Path) -> None:
    """A longer run has the means over equal stretches, each at its last step."""
    parts = []
    for result in results:
        if "run" in result.manifests and "repair" not in result.folders:  # a refit has the baseline's run
            losses = scan_table(result.folders["run"] / LOSSES).collect()
            stretch = (pl.col("step") - 1) // -(-len(losses) // POINTS)
            means = losses.group_by(stretch.alias("stretch"), maintain_order=True).agg(
                pl.max("step"), pl.mean(*CURVES)
            )
            cell = result.cell | {"run": result.folders["run"].name}
            parts.append(
                means.select(*(pl.lit(value).alias(name) for name, value in cell.items()), "step", *CURVES)
            )
    table = (
        pl.concat(parts, how="diagonal_relaxed") if parts else pl.DataFrame(schema=["run", "step", *CURVES])
    )
    once_each(table).write_csv(path)


def training_figure(path: Path) -> Figure:
    table = pl.read_csv(path, infer_schema=False, glob=False).cast(
        dict.fromkeys(("step", *CURVES), pl.Float64)
    )
    table = table.with_columns(
        pl.concat_str(
            [pl.format(f"{name} {{}}", name) for name in LINE if name in table and table[name].n_unique() > 1]
            or [pl.lit("each run")],
            separator=", ",
        ).alias("line")
    )
    lines, place = (
        table["line"].unique(maintain_order=True).to_list(),
        [name for name in PLACE if name in table],
    )
    settings = table.partition_by(place)
    figure, axes = grid("Training, with a line for each run", len(settings), len(CURVES))
    for row, setting in zip(axes, settings, strict=True):
        experiment, *others = setting.select(place).row(0)
        for panel, (name, title) in zip(row, CURVES.items(), strict=True):
            for run in setting.partition_by("run"):
                index = lines.index(run["line"][0])
                style = {
                    "color": colour(index),
                    "linestyle": ("-", "--", ":")[index // 10 % 3],
                    "marker": "o" * (len(run) == 1),
                }
                panel.plot(run["step"], run[name], label=lines[index], linewidth=1, alpha=0.8, **style)
            panel.set(
                visible=True,
                title=f"{experiment}\n{', '.join(others)}",
                xlabel="Optimiser step",
                ylabel=title,
            )
            panel.xaxis.get_major_locator().set_params(integer=True)
    return with_legend(figure, min(len(lines), 3))
