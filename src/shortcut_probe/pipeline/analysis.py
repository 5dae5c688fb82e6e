"""What makes a kind of study: its keys, its jobs, its tables and its figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shortcut_probe.pipeline.config.study import Experiment
from shortcut_probe.pipeline.graph import JobGraph
from shortcut_probe.pipeline.store.manifest import MANIFEST

FIGURE_FORMATS = ("png", "pdf")
PAGE = "report.html"
LOSS_TABLE, LOSS_FIGURE = "losses.csv", "training"

# A run's place in the tables, and under "jobs" the artefacts that they read: role -> "stage/key".
PlannedRun = dict[str, Any]
Condition = Callable[[Sequence[PlannedRun]], bool]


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
    tables: Mapping[str, Condition]
    main_table: str
    figures: Callable[[Sequence[PlannedRun]], dict[str, FigureEntry]]  # those that the runs have data for

    def table_names(self, runs: Sequence[PlannedRun]) -> list[str]:
        names = [name for name, condition in self.tables.items() if condition(runs)]
        return [*names, LOSS_TABLE] if _trains(runs) else names

    def figure_names(self, runs: Sequence[PlannedRun]) -> list[str]:
        return [*self.figures(runs), *([LOSS_FIGURE] if _trains(runs) else [])]


def _trains(runs: Sequence[PlannedRun]) -> bool:
    return any("run" in run["jobs"] for run in runs)


def figure_files(names: Sequence[str]) -> list[str]:
    """Within a study's folder, and with the report, which the same job writes."""
    return [
        *(f"figures/{name}.{suffix}" for name in names for suffix in FIGURE_FORMATS),
        f"figures/{MANIFEST}",
        PAGE,
    ]
