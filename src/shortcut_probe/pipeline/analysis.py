"""The interface between the pipeline and a kind of study.

An *analysis* is a kind of study, such as entanglement or separability. The pipeline knows no paper. Each
package under `papers/` fills in an `Analysis`, which gives its config keys, its jobs, its tables and its
figures. This module also names the files that every study's report has.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from shortcut_probe.errors import UserError, suggest
from shortcut_probe.pipeline.config.study import Experiment
from shortcut_probe.pipeline.graph import JobGraph
from shortcut_probe.pipeline.registry import ANALYSES
from shortcut_probe.pipeline.store.manifest import MANIFEST
from shortcut_probe.pipeline.store.planned_runs import PlannedRun

FIGURE_FORMATS = ("png", "pdf")
PAGE = "report.html"
LOSS_TABLE = "losses.csv"
LOSS_FIGURE = "training"
PROJECT_STYLE_FILE = Path("matplotlibrc")
# A model can do its task if its accuracy is at least this share of the way from chance to 100%.
MIN_SHARE_ABOVE_CHANCE = 0.4

# Given a study's planned runs, a condition says whether they will have the data for a table.
Condition = Callable[[Sequence[PlannedRun]], bool]


def always(runs: Sequence[PlannedRun]) -> bool:
    """The condition of a table that every study writes."""
    return True


def typeset_files(stem: str, condition: Condition = always) -> dict[str, Condition]:
    """Return the entries of `Analysis.tables` for a table that is written as Markdown, CSV and LaTeX."""
    return {f"{stem}.{suffix}": condition for suffix in ("md", "csv", "tex")}


@dataclass(frozen=True)
class FigureEntry:
    """How to draw one figure."""

    code: str  # a function as "module:name", which is called with the study's tables and with `options`
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Analysis:
    """A kind of study. Code that planning does not need is named as "module:name", to save its import."""

    schema: type[Experiment]  # the config keys of one experiment
    add_runs: Callable[[JobGraph, Any], list[PlannedRun]]  # adds an experiment's jobs, and returns its runs
    write_report: str  # writes the tables, from the stored runs
    read_tables: str  # reads the tables back, for the figures
    write_page: str  # writes report.html
    tables: Mapping[str, Condition]  # each table's file name, and when it is written
    main_table: str  # the file that is printed when the study ends
    figures: Callable[[Sequence[PlannedRun]], dict[str, FigureEntry]]  # those that the runs have data for

    def table_names(self, runs: Sequence[PlannedRun]) -> list[str]:
        """Return the files that a study of these runs writes to its `tables` folder."""
        names = [name for name, condition in self.tables.items() if condition(runs)]
        return [*names, LOSS_TABLE] if _has_training(runs) else names

    def figure_names(self, runs: Sequence[PlannedRun]) -> list[str]:
        """Return the figures that a study of these runs draws, without a file suffix."""
        names = list(self.figures(runs))
        return [*names, LOSS_FIGURE] if _has_training(runs) else names


def load_analysis(name: str) -> Analysis:
    """Import and return the analysis that a config names with its key `analysis`."""
    return resolve_name(ANALYSES[name])


def _has_training(runs: Sequence[PlannedRun]) -> bool:
    """Return whether any run has a training job. A checkpoint that was tuned elsewhere has none."""
    return any("run" in run["jobs"] for run in runs)


def figure_files(names: Sequence[str]) -> list[str]:
    """Return all that the `figures` job writes, relative to the study's folder. The report comes last."""
    images = [f"figures/{name}.{suffix}" for name in names for suffix in FIGURE_FORMATS]
    return [*images, f"figures/{MANIFEST}", PAGE]


def style_settings(style: str | None) -> dict[str, object]:
    """Return what stands for the plotting style in the figures' key, so that a new style redraws them.

    `style` is the name of a matplotlib style, or a file. That file and the project's matplotlibrc count by
    their content.
    """
    files = [path for path in (PROJECT_STYLE_FILE, Path(style or "")) if path.is_file()]
    if style and Path(style) not in files:
        require_style(style)
    return {"style": style, "style_files": [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]}


def require_style(style: str) -> None:
    """Raise a `UserError` unless matplotlib can load this style."""
    import matplotlib.style

    try:
        with matplotlib.style.context(style):
            pass
    except OSError:
        names = [name for name in matplotlib.style.available if not name.startswith("_")]
        raise UserError(
            f"style: '{style}' is neither a file nor a matplotlib style. {suggest(style, names)}"
        ) from None
