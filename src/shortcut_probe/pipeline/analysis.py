"""What makes a kind of study: its keys, its jobs, its tables and its figures."""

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
LOSS_TABLE, LOSS_FIGURE = "losses.csv", "training"
Condition = Callable[[Sequence[PlannedRun]], bool]
# A model can do its task if its accuracy is this share of the way from chance to 100%.
HEADWAY = 0.4

PROJECT_RC = Path("matplotlibrc")


def always(runs: Sequence[PlannedRun]) -> bool:
    return True


def typeset(stem: str, condition: Condition = always) -> dict[str, Condition]:
    return {f"{stem}.{suffix}": condition for suffix in ("md", "csv", "tex")}


@dataclass(frozen=True)
class FigureEntry:
    code: str  # takes the tables and `options`
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Analysis:
    schema: type[Experiment]
    add_runs: Callable[[JobGraph, Any], list[PlannedRun]]
    write_report: str
    read_tables: str
    write_page: str
    tables: Mapping[str, Condition]
    main_table: str
    figures: Callable[[Sequence[PlannedRun]], dict[str, FigureEntry]]  # those that the runs have data for

    def table_names(self, runs: Sequence[PlannedRun]) -> list[str]:
        names = [name for name, condition in self.tables.items() if condition(runs)]
        return [*names, LOSS_TABLE] if _trains(runs) else names

    def figure_names(self, runs: Sequence[PlannedRun]) -> list[str]:
        return [*self.figures(runs), *([LOSS_FIGURE] if _trains(runs) else [])]


def load_analysis(name: str) -> Analysis:
    """Import and return the analysis that a config names with its key `analysis`."""
    return resolve_name(ANALYSES[name])


def _trains(runs: Sequence[PlannedRun]) -> bool:
    return any("run" in run["jobs"] for run in runs)


def figure_files(names: Sequence[str]) -> list[str]:
    """Within a study's folder, and with the report, which the same job writes."""
    return [
        *(f"figures/{name}.{suffix}" for name in names for suffix in FIGURE_FORMATS),
        f"figures/{MANIFEST}",
        PAGE,
    ]


def style_settings(style: str | None) -> dict[str, object]:
    files = [path for path in (PROJECT_RC, Path(style or "")) if path.is_file()]
    if style and Path(style) not in files:
        require_style(style)
    return {"style": style, "style_files": [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]}


def require_style(style: str) -> None:
    import matplotlib.style

    try:
        with matplotlib.style.context(style):
            pass
    except OSError:
        names = [name for name in matplotlib.style.available if not name.startswith("_")]
        raise UserError(
            f"style: '{style}' is neither a file nor a matplotlib style. {suggest(style, names)}"
        ) from None
