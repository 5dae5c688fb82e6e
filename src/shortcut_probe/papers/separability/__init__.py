"""The separability study as the pipeline sees it: its config, its jobs, its tables and its figures."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from shortcut_probe.pipeline.analysis import Analysis, Condition, FigureEntry, always, typeset
from shortcut_probe.pipeline.store.planned_runs import PlannedRun

from .config import SeparabilityExperiment
from .jobs import add_runs


def _is_full(run: PlannedRun) -> bool:
    return run["selection"] == "all" and run["fraction"] == 1


def _any(test: Callable[[PlannedRun], bool]) -> Condition:
    return lambda runs: any(map(test, runs))


def _varies(key: str, test: Callable[[PlannedRun], bool]) -> Condition:
    def condition(runs: Sequence[PlannedRun]) -> bool:
        values = defaultdict(set)
        for run in filter(test, runs):
            values[run["experiment"], run["model"]].add(run[key])
        return any(len(found) > 1 for found in values.values())

    return condition


def _projection(
    function: str, role: str = "projection", selection: str = "all", paraphrases: bool = False
) -> tuple[FigureEntry, Condition]:
    def shown(run: PlannedRun) -> bool:
        return (
            role in run["jobs"] and run["selection"] == selection and (run["source"] == "qqp") == paraphrases
        )

    options = {"role": role, "selection": selection, "paraphrases": paraphrases}
    return FigureEntry(f"{__package__}.projections:{function}", options), _any(shown)


_BALANCED = _any(lambda run: run["selection"] == "balanced")
_REFITTED = _any(lambda run: "few_labels" in run["jobs"])
_TRACKED = _any(lambda run: "dynamics" in run["jobs"])
_FIGURES = {
    "few_labels": (FigureEntry(f"{__package__}.curves:few_labels_figure"), _REFITTED),
    "figure1": _projection("three_views"),
    "figure2": _projection("gold_and_predicted"),
    "figure3": (
        FigureEntry(f"{__package__}.curves:by_data_size"),
        _varies("fraction", lambda run: run["selection"] == "all"),
    ),
    "figure4": (FigureEntry(f"{__package__}.curves:overlap_histograms"), _BALANCED),
    "figure5": _projection("three_views", selection="balanced"),
    "figure6": _projection("scree"),
    "figure7": (FigureEntry(f"{__package__}.curves:by_step"), _TRACKED),
    "figure8": _projection("three_views", role="untuned_projection"),
    "figure9": _projection("three_views", paraphrases=True),
}

SEPARABILITY = Analysis(
    SeparabilityExperiment,
    add_runs,
    write_report=f"{__package__}.rendering:write_report",
    read_tables=f"{__package__}.tables:read_tables",
    write_page="shortcut_probe.papers.page:write_page",
    tables=typeset("table1", _any(lambda run: run["source"] == "mnli" and _is_full(run)))
    | typeset("table2")
    | typeset("table3", _BALANCED)
    | typeset("table4", _varies("seed", lambda run: _is_full(run) and "final:hans" in run["jobs"]))
    | typeset("table8", _any(lambda run: run["source"] == "snli" and _is_full(run)))
    | typeset("summary")
    | typeset("claims")
    | typeset("few_labels", _REFITTED)
    | dict.fromkeys(("scores.csv", "accuracies.csv", "dynamics.csv", "layers.csv", "overlap.csv"), always)
    | dict.fromkeys(("variance.csv", "few_labels.csv", "points.parquet", "notes.txt", "report.json"), always),
    main_table="table2.md",
    figures=lambda runs: {name: figure for name, (figure, condition) in _FIGURES.items() if condition(runs)},
)
