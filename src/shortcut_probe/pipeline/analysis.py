"""What makes a kind of study: its keys, its jobs, its tables and its figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shortcut_probe.pipeline.config import Experiment
from shortcut_probe.pipeline.graph import JobGraph

FIGURE_FORMATS = ("png", "pdf")
PAGE = "report.html"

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
    condition: Condition = always
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Analysis:
    schema: type[Experiment]
    add_runs: Callable[[JobGraph, Any], list[PlannedRun]]
    write_report: str
    read_tables: str
    tables: Mapping[str, Condition]
    main_table: str
    figures: Mapping[str, FigureEntry]
