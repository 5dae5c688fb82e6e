"""The entanglement study, after Singh's paper on shortcut reliance. docs/entanglement.md explains it.

The study fine-tunes models on rows in which a cue, such as upper case, points at the label in a chosen share
of the rows. It measures how much accuracy depends on the cue, and CDRE: how far the label and the cue share
a direction in the hidden states. This module tells the pipeline which parts the study has.

`tables` reads the results, and `cells` selects runs from them. `repairs`, `signals`, `excess`, `claims`
and `method_claims` analyse them. `rendering`, `figures` and `panels` show them. `needs` says which runs
to train for one table or figure.

The reporting code is named in strings, so that a dry run does not import polars or matplotlib.
"""

from collections.abc import Sequence
from typing import Any

from shortcut_probe.pipeline.analysis import Analysis, FigureEntry, every_run, typeset_files
from shortcut_probe.pipeline.registry import SHORTCUTS
from shortcut_probe.pipeline.store.planned_runs import PlannedRun, has_cue, layer_measures
from shortcut_probe.training.registry import FROZEN_METHOD, PROMPTED_METHOD

# The paper has one figure of its own for each built-in shortcut.
SHORTCUT_FIGURES = {"lexical_overlap": "figure2", "capitalization": "figure4", "speaker_prefix": "figure5"}
TABLE_FILES = [
    name
    for stem in ("table1", "sweep", "summary", "repairs", "signals", "claims")
    for name in typeset_files(stem)
]
TABLE_FILES += ["differences.csv", "signal_ranking.csv", "overview.md", "overview.tex"]


def figure_entries(runs: Sequence[PlannedRun]) -> dict[str, FigureEntry]:
    """Return the figures that a study with these runs gets, by file name, in the order of the report.

    Our comparisons come first, then the paper's figures, and then those of the user's own cues and metrics.
    """
    comparisons = {}
    if len({run["method"] for run in runs}) > 1:
        comparisons["repairs"] = _figure("repairs_figure")
    comparisons["signals"] = _figure("signals_figure")

    # The other figures are drawn against the ratio or the step, and a prompted model has neither.
    runs = [run for run in runs if run["method"] != PROMPTED_METHOD]
    if not runs:
        return comparisons
    comparisons["controls"] = _figure("cdre_and_controls")
    from_paper = {
        "figure1": _figure("ratio_sweeps"),
        "figure7": _figure("sweeps_by_seed"),
        "figure8": _figure("dynamics_by_seed"),
    }
    shortcuts = dict.fromkeys(run["shortcut"] for run in runs)
    # The paper leaves overlap out of these two figures.
    without_overlap = [name for name in shortcuts if name != "lexical_overlap"]
    if without_overlap:
        from_paper["figure3"] = _figure("cdre_by_shortcut", shortcuts=without_overlap)
        from_paper["figure6"] = _figure("layer_heatmaps", shortcuts=without_overlap)

    from_user: dict[str, FigureEntry] = {}
    for name in shortcuts:
        section = from_paper if name in SHORTCUTS else from_user
        section[SHORTCUT_FIGURES.get(name, f"cue-{name}")] = _figure("sweep_and_dynamics", shortcuts=[name])
    measures = dict.fromkeys(name for run in runs for name in layer_measures(run))
    for name in measures:
        if name != "probe":
            from_user[f"layers-{name}"] = _figure("layer_heatmaps", metric=name)
            from_user[f"dynamics-{name}"] = _figure("dynamics_by_seed", metric=name)
    return comparisons | dict(sorted(from_paper.items())) | from_user


def _figure(function: str, **options: Any) -> FigureEntry:
    """Return the entry of a figure that this function of `figures` draws, when called with `options`."""
    return FigureEntry(f"{__package__}.figures:{function}", options=options)


ENTANGLEMENT = Analysis(
    defaults={},
    kind="cue",
    shows=lambda run: has_cue(run) and run["method"] != FROZEN_METHOD,
    read_tables=f"{__package__}.tables:read_tables",
    write_tables=f"{__package__}.rendering:write_tables",
    tables=dict.fromkeys(TABLE_FILES, every_run),
    paper_table="overview.md",
    paper_figures=figure_entries,
    runs_shown_in=f"{__package__}.needs:runs_shown_in",
)
