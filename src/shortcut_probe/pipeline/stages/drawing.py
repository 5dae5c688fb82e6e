"""A study's figures and report, from its tables alone."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from matplotlib.figure import Figure

from shortcut_probe.errors import UserError, suggest
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.papers.losses import training_figure
from shortcut_probe.papers.page import write_page
from shortcut_probe.papers.registry import ANALYSES
from shortcut_probe.pipeline.analysis import LOSS_FIGURE, LOSS_TABLE, PAGE, FigureEntry, figure_files
from shortcut_probe.pipeline.keys.styles import require_style
from shortcut_probe.pipeline.store.manifest import MANIFEST, study_settings
from shortcut_probe.report.style import house_style, save_figure


class Drawing:
    def __init__(self, study: Path, style: str | None = None) -> None:
        self._source, self._style, settings = study / "tables", style, study_settings(study)
        if style:
            require_style(style)
        self._analysis = ANALYSES[settings["analysis"]]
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
