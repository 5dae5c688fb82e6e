"""Drawing a study's figures and its HTML report, from its tables alone.

Each kind of study names its own figures. The training curves, which every study has, are drawn here.
"""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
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
    PAGE_WRITER,
    figure_files,
    load_analysis,
    require_style,
)
from shortcut_probe.pipeline.store.manifest import MANIFEST
from shortcut_probe.pipeline.store.planned_runs import PlannedRun, RunSettings
from shortcut_probe.pipeline.store.study_folder import PAGE_TEXT, StudyFolder
from shortcut_probe.pipeline.store.study_tables import MEASURING_SETTINGS, differing_settings, setting_text
from shortcut_probe.report.style import colour, grid, house_style, save_figure, with_legend

# The columns of the loss table that are plotted, with their axis labels.
CURVES = {"task_loss": "Loss", "penalty": "Penalty", "gradient_norm": "Gradient norm, before clipping"}
PANEL_COLUMNS = ("experiment", "source", "shortcut", "model")  # each combination gets a row of panels
LINE_COLUMNS = ("method", "ratio", "selection", "fraction")  # each combination gets a colour
LINE_STYLES = ("-", "--", ":")
LINES_PER_STYLE = 10
MAX_TITLE_CHARACTERS = 46  # in a line above a panel


class Drawing:
    """The figures of the study in a folder. `names` lists them, and `style` is a matplotlib style."""

    def __init__(self, study: Path, style: str | None = None) -> None:
        stored = StudyFolder(study)
        if style:
            require_style(style)
        self._style = style
        self._tables_folder = stored.tables_folder
        self._analysis = load_analysis(stored.analyses[0])
        self._planned_runs = stored.planned_runs
        self._entries = self._analysis.figures(stored.planned_runs)
        self._tables: dict[str, Any] = {}  # by the function that has read them
        self.names = list(self._entries)
        if LOSS_TABLE in stored.files:
            self.names.append(LOSS_FIGURE)
        # Combined studies have no report, since the claims of each were judged on its own runs alone.
        self.has_report = PAGE_TEXT in stored.files

    def figure(self, name: str) -> Figure:
        """Draw one figure, without saving it."""
        if name not in self.names:
            raise UserError(f"this study has no figure '{name}'. {suggest(name, self.names)}")
        with house_style(self._style):
            figure = self._draw(name)
        for panel in figure.axes:
            panel.title.set_text(_wrapped(panel.get_title()))
        return figure

    def _draw(self, name: str) -> Figure:
        if name == LOSS_FIGURE:
            return training_figure(self._tables_folder / LOSS_TABLE, self._planned_runs)
        entry = self._entries[name]
        reader = entry.read_tables or self._analysis.read_tables
        if reader not in self._tables:
            self._tables[reader] = resolve_name(reader)(self._tables_folder)
        return resolve_name(entry.code)(self._tables[reader], **entry.options)

    def write(self, folder: Path) -> None:
        """Save every figure in the folder's `figures/`, and the HTML report beside that if there is one."""
        (folder / "figures").mkdir(exist_ok=True)
        captions: dict[Path, str] = {}
        for name in self.names:
            with house_style(self._style):
                captions |= _save_with_caption(self.figure(name), folder / "figures", name)
        if self.has_report:
            write_page = resolve_name(PAGE_WRITER)
            write_page(folder / PAGE, self._tables_folder, captions)

    def replace_in(self, folder: Path) -> None:
        """Replace the figures and the report in a folder, but none of the user's own files.

        The figures' manifest stays as it is, so that Snakemake does not draw them again.
        """
        output = OutputFolder(folder)
        files = [name for name in figure_files(self.names) if MANIFEST not in name]
        output.require_free(*files)
        with output.replacing(*files) as staging:
            self.write(staging)


def _wrapped(title: str) -> str:
    """Break each line of a title that is wider than its panel, before a bracket if it has one."""
    lines = []
    for line in title.splitlines():
        pieces = re.split(r" (?=\()", line) if len(line) > MAX_TITLE_CHARACTERS else [line]
        for piece in pieces:
            lines += textwrap.wrap(piece, MAX_TITLE_CHARACTERS, break_on_hyphens=False)
    return "\n".join(lines)


def _save_with_caption(figure: Figure, folder: Path, name: str) -> dict[Path, str]:
    """Save a figure, and return the path of its PNG with its caption.

    A name such as "figure3" stands for that figure of the paper, and the caption says so.
    """
    save_figure(figure, folder / name)
    caption = f"{figure.get_suptitle()}."
    if name.startswith("figure"):
        caption = f"After the paper's Figure {name.removeprefix('figure')}. {caption}"
    return {folder / f"{name}.png": caption}


def _settings_by_run(runs: Sequence[PlannedRun]) -> dict[str, str]:
    """Return, by its key, how a run trains unlike others of its source and model, as in "jtt.upweight 5"."""
    by_model: dict[tuple[str, str], dict[str, RunSettings]] = defaultdict(dict)
    for run in runs:
        if "run" in run["jobs"] and "repair" not in run["jobs"]:  # a refit has the baseline's key
            settings = run.get("settings", {}).items()
            of_training = {key: value for key, value in settings if not key.startswith(MEASURING_SETTINGS)}
            by_model[run["source"], run["model"]][Path(run["jobs"]["run"]).name] = of_training

    names = {}
    for settings_by_key in by_model.values():
        differing = differing_settings(list(settings_by_key.values()))
        for run_key, own in settings_by_key.items():
            if parts := [f"{key} {setting_text(own[key])}" for key in differing if key in own]:
                names[run_key] = ", ".join(parts)
    return names


def training_figure(path: Path, runs: Sequence[PlannedRun] = ()) -> Figure:
    """Plot each run's loss, penalty and gradient norm against the step, from a study's CSV of losses.

    The planned `runs` supply the settings, which tell apart such runs as the candidates of one method.
    """
    table = pl.read_csv(path, infer_schema=False, glob=False)
    table = table.cast(dict.fromkeys(("step", *CURVES), pl.Float64))
    # The legend names only what differs between runs, as in "method cdre, ratio 0.9".
    varying = [name for name in LINE_COLUMNS if name in table and table[name].n_unique() > 1]
    parts = [pl.format(f"{name} {{}}", name) for name in varying]
    parts.append(pl.col("run").replace_strict(_settings_by_run(runs), default=None, return_dtype=pl.String))
    label = pl.concat_str(parts, separator=", ", ignore_nulls=True)
    table = table.with_columns(legend=label.replace("", "each run"))
    legend = table["legend"].unique(maintain_order=True).to_list()

    panel_columns = [name for name in PANEL_COLUMNS if name in table]
    settings = table.partition_by(panel_columns)
    figure, axes = grid("Training, with a line for each run", len(settings), len(CURVES))
    for panels, setting in zip(axes, settings, strict=True):
        experiment, *details = setting.select(panel_columns).row(0)
        title = f"{experiment}\n{', '.join(filter(None, details))}"
        for panel, (column, axis_label) in zip(panels, CURVES.items(), strict=True):
            for run in setting.partition_by("run"):
                index = legend.index(run["legend"][0])
                panel.plot(
                    run["step"],
                    run[column],
                    label=legend[index],
                    color=colour(index),
                    linestyle=LINE_STYLES[index // LINES_PER_STYLE % len(LINE_STYLES)],
                    marker="o" if len(run) == 1 else "",  # a single point would draw no line
                    linewidth=1,
                    alpha=0.8,
                )
            panel.set(visible=True, title=title, xlabel="Optimiser step", ylabel=axis_label)
            panel.xaxis.get_major_locator().set_params(integer=True)
    return with_legend(figure, min(len(legend), 3))
