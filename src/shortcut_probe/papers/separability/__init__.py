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

from shortcut_probe.pipeline.analysis import Analysis, FigureEntry, RunChoice, every_run, typeset_files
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


def _runs_where(test: Callable[[PlannedRun], bool]) -> RunChoice:
    """Return the choice of the runs that pass the test."""
    return lambda runs: list(filter(test, runs))


def _of_models_where(test: Callable[[list[PlannedRun]], bool], among: RunChoice = every_run) -> RunChoice:
    """Return the choice of each experiment's runs of a model, if together they pass the test."""

    def choose(runs: Sequence[PlannedRun]) -> list[PlannedRun]:
        runs_by_model = defaultdict(list)
        for run in among(runs):
            runs_by_model[run["experiment"], run["model"]].append(run)
        return [run for of_model in runs_by_model.values() if test(of_model) for run in of_model]

    return choose


def _differ_in(key: str) -> Callable[[list[PlannedRun]], bool]:
    """Return the test of whether runs have several values of `key`."""
    return lambda runs: len({run[key] for run in runs}) > 1


def _tuned_on_all_of(source: str) -> RunChoice:
    return _runs_where(lambda run: run["source"] == source and _uses_all_rows(run))


def _on_most_rows(runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    """Choose the runs on all rows. A model that an experiment never trains so keeps all of its runs."""
    lacking = _of_models_where(lambda of_model: not any(map(_uses_all_rows, of_model)))(runs)
    return [*filter(_uses_all_rows, runs), *lacking]


def _curve_figure(function: str, choice: RunChoice) -> tuple[FigureEntry, RunChoice]:
    """Return the figure that a function of curves.py draws, with the choice of its runs."""
    return FigureEntry(f"{__package__}.curves:{function}"), choice


def _projection_figure(
    function: str, role: str = "projection", selection: str = "all", paraphrases: bool = False
) -> tuple[FigureEntry, RunChoice]:
    """Return the figure that a function of projections.py draws, with the choice of its runs.

    The figure shows the runs with this selection of training rows that have a job in this role: those on QQP
    if `paraphrases` is set, and otherwise those on any other source.
    """

    def is_shown(run: PlannedRun) -> bool:
        is_on_qqp = run["source"] == "qqp"
        return role in run["jobs"] and run["selection"] == selection and is_on_qqp == paraphrases

    options = {"role": role, "selection": selection, "paraphrases": paraphrases}
    return FigureEntry(f"{__package__}.projections:{function}", options), _runs_where(is_shown)


_BALANCED = _runs_where(lambda run: run["selection"] == "balanced")
_BESIDE_BALANCED = _of_models_where(lambda runs: bool(_BALANCED(runs)))
_WITH_REFIT = _runs_where(lambda run: "few_labels" in run["jobs"])
_WITH_SNAPSHOTS = _runs_where(lambda run: "dynamics" in run["jobs"])
_ON_FRACTIONS = _of_models_where(_differ_in("fraction"), _runs_where(lambda run: run["selection"] == "all"))
_SEEDS_ON_HANS = _of_models_where(
    _differ_in("seed"), _runs_where(lambda run: _uses_all_rows(run) and "final:hans" in run["jobs"])
)

# Figures and tables have the numbers that they have in the paper.
_FIGURES = {
    "few_labels": _curve_figure("few_labels_figure", _WITH_REFIT),
    "figure1": _projection_figure("three_views"),
    "figure2": _projection_figure("gold_and_predicted"),
    "figure3": _curve_figure("by_data_size", _ON_FRACTIONS),
    "figure4": _curve_figure("overlap_histograms", _BALANCED),
    "figure5": _projection_figure("three_views", selection="balanced"),
    "figure6": _projection_figure("scree_plot"),
    "figure7": _curve_figure("by_step", _WITH_SNAPSHOTS),
    "figure8": _projection_figure("three_views", role="untuned_projection"),
    "figure9": _projection_figure("three_views", paraphrases=True),
}
_TABLES = {
    **typeset_files("table1", _tuned_on_all_of("mnli")),
    **typeset_files("table2", _on_most_rows),
    **typeset_files("table3", _BESIDE_BALANCED),
    **typeset_files("table4", _SEEDS_ON_HANS),
    **typeset_files("table8", _tuned_on_all_of("snli")),
    **typeset_files("summary"),
    **typeset_files("claims"),
    **typeset_files("few_labels", _WITH_REFIT),
}


def runs_shown_in(name: str, runs: Sequence[PlannedRun]) -> Sequence[PlannedRun]:
    """Return the runs that the table or figure of this name needs."""
    choose = _FIGURES[name][1] if name in _FIGURES else _TABLES[f"{name}.md"]
    return choose(runs)


SEPARABILITY = Analysis(
    defaults=DEFAULTS,
    kind="set",
    shows=_is_plain,
    read_tables=f"{__package__}.tables:read_tables",
    write_tables=f"{__package__}.rendering:write_tables",
    tables=_TABLES,
    paper_table="table2.md",
    paper_figures=lambda runs: {name: entry for name, (entry, choose) in _FIGURES.items() if choose(runs)},
    runs_shown_in=f"{__package__}:runs_shown_in",
)
