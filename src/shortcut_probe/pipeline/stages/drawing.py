"""A study's figures and report, from its tables alone, with the training curves that every study has."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from shortcut_probe.errors import UserError, suggest
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.pipeline.analysis import (
    LOSS_FIGURE,
    LOSS_TABLE,
    PAGE,
    FigureEntry,
    figure_files,
    load_analysis,
    require_style,
)
from shortcut_probe.pipeline.store.manifest import MANIFEST, study_settings
from shortcut_probe.report.style import colour, grid, house_style, save_figure, with_legend

CURVES = {"task_loss": "Loss", "penalty": "Penalty", "gradient_norm": "Gradient norm, before clipping"}
PLACE = ("experiment", "source", "shortcut", "model")  # a row of panels for each
LINE = ("method", "ratio", "selection", "fraction")  # a colour for each


class Drawing:
    def __init__(self, study: Path, style: str | None = None) -> None:
        self._source, self._style, settings = study / "tables", style, study_settings(study)
        if style:
            require_style(style)
        self._analysis = load_analysis(settings["analysis"])
        self._entries = self._analysis.figures(settings["runs"])
        self.names = [*self._entries, *([LOSS_FIGURE] if LOSS_TABLE in settings["files"] else [])]

    @cached_property
    def _tables(self) -> Any:
        return resolve_name(self._analysis.read_tables)(self._source)

    def figure(self, name: str) -> Figure:
        if name not in self.names:
            raise UserError(f"this study has no figure '{name}'. {suggest(name, self.names)}")
        with house_style(self._style):
            if name == LOSS_FIGURE:
                return training_figure(self._source / LOSS_TABLE)
            return make_figure(self._entries[name], self._tables)

    def write(self, folder: Path) -> None:
        (folder / "figures").mkdir(exist_ok=True)
        pictures: dict[Path, str] = {}
        for name in self.names:
            with house_style(self._style):
                pictures |= saved(self.figure(name), folder / "figures", name)
        write_page = resolve_name(self._analysis.write_page)
        write_page(folder / PAGE, self._source, pictures)

    def replace_in(self, folder: Path) -> None:
        """The manifest stays, so that Snakemake does not draw them again."""
        output, names = (
            OutputFolder(folder),
            [name for name in figure_files(self.names) if MANIFEST not in name],
        )
        output.require_free(*names)
        with output.replacing(*names) as staging:
            self.write(staging)


def make_figure(entry: FigureEntry, tables: Any) -> Figure:
    return resolve_name(entry.code)(tables, **entry.options)


def saved(figure: Figure, folder: Path, name: str) -> Mapping[Path, str]:
    """Its picture, with its caption."""
    save_figure(figure, folder / name)
    number = name.replace("figure", "After the paper's Figure ") + ". " if name.startswith("figure") else ""
    return {folder / f"{name}.png": f"{number}{figure.get_suptitle()}."}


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
