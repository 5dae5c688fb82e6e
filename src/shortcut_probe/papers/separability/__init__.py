"""The study of Delbari and Pilehvar's paper on linear separability (LS), which docs/separability.md explains.

LS is the accuracy of a linear probe for the label, fitted on a model's hidden states. The paper's idea is
that it can stay high on a challenge set, such as HANS, where the model's own predictions fail.

    tables.py                               the results, as tidy tables
    claims.py, advice.py                    what the results say
    rendering.py, paper_tables.py           the tables for readers
    curves.py, projections.py               the figures

This module tells the pipeline where those parts are, and which tables and figures a study's runs can fill.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from shortcut_probe.pipeline.analysis import Analysis, Condition, FigureEntry, typeset_files
from shortcut_probe.pipeline.registry import NATURAL
from shortcut_probe.pipeline.store.planned_runs import PlannedRun, has_sets
from shortcut_probe.training.registry import EXTERNAL_METHOD

PLAIN_METHODS = ("baseline", EXTERNAL_METHOD)
DEFAULTS = {
    "source": "mnli",
    "nli_classes": 3,
    "models": ["distilbert/distilbert-base-uncased"],
    "shortcuts": None,
    "ratios": [NATURAL],
    "evaluate": "all",
    "sizes": {"train": "all", "eval": "all", "track": "all"},
    "tokens": {"eval_length": 256},
    "training": {"epochs": 5, "accumulation": 1, "weight_decay": 0.02},
    "snapshots": {"count": 1},
    "probe": {"layers": "last"},
}


def _is_plain(run: PlannedRun) -> bool:
    """Return whether a run is plain fine-tuning on natural rows, with an evaluation set.

    A run of an earlier release names no method.
    """
    return run.get("method", "baseline") in PLAIN_METHODS and "selection" in run and has_sets(run)


def _uses_all_rows(run: PlannedRun) -> bool:
    """Return whether a run is trained on its experiment's training rows without selecting among them."""
    return run["selection"] == "all" and run["fraction"] == 1


def _if_any_run(test: Callable[[PlannedRun], bool]) -> Condition:
    """Return the condition that a study has a run that passes the test."""
    return lambda runs: any(map(test, runs))


def _if_runs_differ_in(key: str, test: Callable[[PlannedRun], bool]) -> Condition:
    """Return the condition that one model of one experiment has runs with several values of `key`.

    Only the runs that pass the test are looked at.
    """

    def condition(runs: Sequence[PlannedRun]) -> bool:
        values_by_model = defaultdict(set)
        for run in filter(test, runs):
            values_by_model[run["experiment"], run["model"]].add(run[key])
        return any(len(values) > 1 for values in values_by_model.values())

    return condition


def _curve_figure(function: str, condition: Condition) -> tuple[FigureEntry, Condition]:
    """Return the figure that a function of curves.py draws, with the condition for a study to have it."""
    return FigureEntry(f"{__package__}.curves:{function}"), condition


def _projection_figure(
    function: str, role: str = "projection", selection: str = "all", paraphrases: bool = False
) -> tuple[FigureEntry, Condition]:
    """Return the figure that a function of projections.py draws, with the condition for a study to have it.

    The figure shows the runs with this selection of training rows that have a job in this role: those on QQP
    if `paraphrases` is set, and otherwise those on any other source.
    """

    def is_shown(run: PlannedRun) -> bool:
        is_on_qqp = run["source"] == "qqp"
        return role in run["jobs"] and run["selection"] == selection and is_on_qqp == paraphrases

    options = {"role": role, "selection": selection, "paraphrases": paraphrases}
    return FigureEntry(f"{__package__}.projections:{function}", options), _if_any_run(is_shown)


_HAS_BALANCED_RUN = _if_any_run(lambda run: run["selection"] == "balanced")
_HAS_REFIT = _if_any_run(lambda run: "few_labels" in run["jobs"])
_HAS_SNAPSHOTS = _if_any_run(lambda run: "dynamics" in run["jobs"])
_HAS_FRACTIONS = _if_runs_differ_in("fraction", lambda run: run["selection"] == "all")
_HAS_SEEDS_ON_HANS = _if_runs_differ_in(
    "seed", lambda run: _uses_all_rows(run) and "final:hans" in run["jobs"]
)

# Figures and tables have the numbers that they have in the paper.
_FIGURES = {
    "few_labels": _curve_figure("few_labels_figure", _HAS_REFIT),
    "figure1": _projection_figure("three_views"),
    "figure2": _projection_figure("gold_and_predicted"),
    "figure3": _curve_figure("by_data_size", _HAS_FRACTIONS),
    "figure4": _curve_figure("overlap_histograms", _HAS_BALANCED_RUN),
    "figure5": _projection_figure("three_views", selection="balanced"),
    "figure6": _projection_figure("scree_plot"),
    "figure7": _curve_figure("by_step", _HAS_SNAPSHOTS),
    "figure8": _projection_figure("three_views", role="untuned_projection"),
    "figure9": _projection_figure("three_views", paraphrases=True),
}
_TABLES = {
    **typeset_files("table1", _if_any_run(lambda run: run["source"] == "mnli" and _uses_all_rows(run))),
    **typeset_files("table2"),
    **typeset_files("table3", _HAS_BALANCED_RUN),
    **typeset_files("table4", _HAS_SEEDS_ON_HANS),
    **typeset_files("table8", _if_any_run(lambda run: run["source"] == "snli" and _uses_all_rows(run))),
    **typeset_files("summary"),
    **typeset_files("claims"),
    **typeset_files("few_labels", _HAS_REFIT),
}

SEPARABILITY = Analysis(
    defaults=DEFAULTS,
    kind="set",
    shows=_is_plain,
    read_tables=f"{__package__}.tables:read_tables",
    write_tables=f"{__package__}.rendering:write_tables",
    tables=_TABLES,
    paper_table="table2.md",
    paper_figures=lambda runs: {
        name: entry for name, (entry, condition) in _FIGURES.items() if condition(runs)
    },
)
