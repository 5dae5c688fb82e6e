"""The entanglement study as the pipeline sees it: its config, its jobs, its tables and its figures."""

from collections.abc import Sequence
from typing import Any

from shortcut_probe.pipeline.analysis import Analysis, FigureEntry, always, typeset
from shortcut_probe.pipeline.registry import SHORTCUTS
from shortcut_probe.pipeline.store.planned_runs import PlannedRun

from .config import EntanglementExperiment
from .jobs import add_runs

RECORDS = {"lexical_overlap": "figure2", "capitalization": "figure4", "speaker_prefix": "figure5"}


def _figure(function: str, **options: Any) -> FigureEntry:
    return FigureEntry(f"{__package__}.figures:{function}", options=options)


def figure_entries(runs: Sequence[PlannedRun]) -> dict[str, FigureEntry]:
    """The paper's, and the same for each own cue and metric."""
    shortcuts = list(dict.fromkeys(run["shortcut"] for run in runs))
    papers = {
        "figure1": _figure("ratio_sweeps"),
        "figure7": _figure("sweeps_by_seed"),
        "figure8": _figure("dynamics_by_seed"),
    }
    if shown := [name for name in shortcuts if name != "lexical_overlap"]:  # as in the paper
        papers |= {
            "figure3": _figure("mechanism", shortcuts=shown),
            "figure6": _figure("layer_heatmaps", shortcuts=shown),
        }
    own: dict[str, FigureEntry] = {}
    for name in shortcuts:
        (papers if name in SHORTCUTS else own)[RECORDS.get(name, f"cue-{name}")] = _figure(
            "shortcut_record", shortcuts=[name]
        )
    for name in dict.fromkeys(role.partition(":")[0] for run in runs for role in run["jobs"] if ":" in role):
        if name != "probe":
            own[f"layers-{name}"] = _figure("layer_heatmaps", metric=name)
            own[f"dynamics-{name}"] = _figure("dynamics_by_seed", metric=name)
    found = {"signals": FigureEntry(f"{__package__}.figures:signals_figure")}
    if len({run["method"] for run in runs}) > 1:
        found = {"repairs": FigureEntry(f"{__package__}.figures:repairs_figure")} | found
    return found | dict(sorted(papers.items())) | own


ENTANGLEMENT = Analysis(
    EntanglementExperiment,
    add_runs,
    write_report=f"{__package__}.rendering:write_report",
    read_tables=f"{__package__}.tables:read_tables",
    write_page="shortcut_probe.papers.page:write_page",
    tables={
        name: always
        for stem in ("table1", "sweep", "summary", "repairs", "signals", "claims")
        for name in typeset(stem)
    }
    | dict.fromkeys(("runs.csv", "dynamics.csv", "layers.csv", "candidates.csv", "differences.csv"), always)
    | dict.fromkeys(("groups.csv", "overview.md", "overview.tex", "notes.txt", "report.json"), always),
    main_table="overview.md",
    figures=figure_entries,
)
