"""The interface between the pipeline and the papers, and the files that a study writes.

An *analysis* is a kind of study, such as entanglement or separability. It only chooses the config's defaults,
and which paper's tables and figures are drawn. Each package under `papers/` fills in an `Analysis`. Code that
planning does not need is named as "module:name", to save its import.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from shortcut_probe.errors import UserError, suggest
from shortcut_probe.pipeline.registry import ANALYSES
from shortcut_probe.pipeline.store.manifest import MANIFEST
from shortcut_probe.pipeline.store.planned_runs import PlannedRun, has_cue, has_sets
from shortcut_probe.training.registry import FROZEN_METHOD

FIGURE_FORMATS = ("png", "pdf")
PAGE = "report.html"
LOSS_TABLE = "losses.csv"
LOSS_FIGURE = "training"
CONFIG_FILE = "config.yaml"
VERSIONS_FILE = "versions.json"
PAGE_WRITER = "shortcut_probe.papers.page:write_page"
REPORT_WRITER = "shortcut_probe.papers.report:write_report"
_COMMON = "shortcut_probe.papers.common"
# The tidy tables of runs with a cue, and of runs on evaluation sets. Two names are in both lists.
CUE_TABLES = ("dynamics", "layers", "groups")
SET_TABLES = ("scores", "accuracies", "dynamics", "layers", "overlap", "variance", "few_labels", "points")
PROJECT_STYLE_FILE = Path("matplotlibrc")
# A model can do its task if its accuracy is at least this share of the way from chance to 100%.
MIN_SHARE_ABOVE_CHANCE = 0.4

# Given a study's planned runs, this returns those that a table or figure is made from. If there are none,
# the study does not have that table or figure.
RunChoice = Callable[[Sequence[PlannedRun]], Sequence[PlannedRun]]


def every_run(runs: Sequence[PlannedRun]) -> Sequence[PlannedRun]:
    """Choose all runs."""
    return runs


def typeset_files(stem: str, choice: RunChoice = every_run) -> dict[str, RunChoice]:
    """Return the entries of `Analysis.tables` for a table that is written as Markdown, CSV and LaTeX."""
    return {f"{stem}.{suffix}": choice for suffix in ("md", "csv", "tex")}


@dataclass(frozen=True)
class FigureEntry:
    """How to draw one figure."""

    code: str  # a function, which is called with the study's tables and with `options`
    options: Mapping[str, Any] = field(default_factory=dict)
    read_tables: str | None = None  # the function that reads those tables, if it is not the analysis's own


@dataclass(frozen=True)
class Analysis:
    """A kind of study. Its functions of several runs get only the runs that the paper shows."""

    defaults: Mapping[str, Any]  # a config, for the keys whose defaults differ from those of `Experiment`
    kind: Literal["cue", "set"]  # whether the paper is about runs with a cue, or about evaluation sets
    shows: Callable[[PlannedRun], bool]  # whether a run belongs in the paper's tables
    read_tables: str  # reads those runs' tidy tables
    write_tables: str  # writes the paper's tables from them, and the text of the report
    tables: Mapping[str, RunChoice]  # the file name of each of the paper's tables, and the runs that fill it
    paper_table: str  # the paper's main table
    paper_figures: Callable[[Sequence[PlannedRun]], dict[str, FigureEntry]]  # those that the runs can fill
    runs_shown_in: str  # chooses the runs for one of the paper's tables or figures, given its name

    def tidy_file(self, kind: str, table: str) -> str:
        """Return the file of a tidy table of this kind. Of two with one name, the paper's own keeps it."""
        if kind != self.kind and table in CUE_TABLES and table in SET_TABLES:
            table = f"{kind}_{table}"
        return f"{table}.parquet" if table == "points" else f"{table}.csv"

    def table_names(self, runs: Sequence[PlannedRun]) -> list[str]:
        """Return the files that a study of these runs writes to its `tables` folder."""
        shown = list(filter(self.shows, runs))
        names = [name for name, choose in self.tables.items() if choose(shown)]
        names += ["runs.csv", "candidates.csv", "ls_layers.csv"]
        if any(map(has_cue, runs)):
            names += [*typeset_files("measures"), *(self.tidy_file("cue", table) for table in CUE_TABLES)]
            names += typeset_files("interventions")
        if any(map(has_sets, runs)):
            names += [*typeset_files("by_set"), *(self.tidy_file("set", table) for table in SET_TABLES)]
        if _has_training(runs):
            names.append(LOSS_TABLE)
        return list(dict.fromkeys([*names, CONFIG_FILE, VERSIONS_FILE, "notes.txt", "report.json"]))

    def main_table(self, runs: Sequence[PlannedRun]) -> str:
        """Return the file that is printed when the study ends. The paper's has no methods by sets."""
        methods_on_sets = {run["method"] for run in runs if has_sets(run)}
        if any(map(self.shows, runs)) and len(methods_on_sets) < 2:
            return self.paper_table
        return "by_set.md" if methods_on_sets else "measures.md"

    def figures(self, runs: Sequence[PlannedRun]) -> dict[str, FigureEntry]:
        """Return the figures that these runs have data for, by file name, in the order of the report."""
        functions = {}
        if any(has_cue(run) and run["method"] != FROZEN_METHOD and "conflict" in run["jobs"] for run in runs):
            functions["cdre_and_ls"] = "measures_against_gap"
        if any(map(_probes_every_layer, runs)):
            functions["ls_by_layer"] = "ls_by_layer"
        common = {
            name: FigureEntry(f"{_COMMON}.figures:{function}", read_tables=f"{_COMMON}.cells:read_results")
            for name, function in functions.items()
        }
        if any("intervention" in run["jobs"] for run in runs):
            module = f"{_COMMON}.interventions"
            common["interventions"] = FigureEntry(
                f"{module}:draw", read_tables=f"{module}:read_interventions"
            )
        shown = list(filter(self.shows, runs))
        return common | (self.paper_figures(shown) if shown else {})

    def runs_needed(self, file: Path, runs: Sequence[PlannedRun]) -> Sequence[PlannedRun]:
        """Return the runs that must finish before this table or figure is whole."""
        shown = list(filter(self.shows, runs))
        if shown and (file.name in self.tables or file.stem in self.paper_figures(shown)):
            return list(resolve_name(self.runs_shown_in)(file.stem, shown))
        return runs

    def figure_names(self, runs: Sequence[PlannedRun]) -> list[str]:
        """Return the figures that a study of these runs draws, without a file suffix."""
        names = list(self.figures(runs))
        return [*names, LOSS_FIGURE] if _has_training(runs) else names


def _probes_every_layer(run: PlannedRun) -> bool:
    """Return whether a run has linear separability for each layer. Those of earlier releases do not say."""
    is_probed = "conflict" in run["jobs"] or has_sets(run)
    return is_probed and run.get("settings", {}).get("probe.layers") == "all"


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
