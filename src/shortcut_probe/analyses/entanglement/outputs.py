"""The tables and figures of an entanglement study."""

from shortcut_probe.analyses.entanglement.config import EntanglementExperiment
from shortcut_probe.analyses.entanglement.jobs import add_runs
from shortcut_probe.pipeline.analysis import Analysis, FigureEntry, always, typeset

REPORT = "shortcut_probe.analyses.entanglement"


def _figure(function: str, *shortcuts: str) -> FigureEntry:
    """Of the given shortcuts, if the study has any of them; or of all."""
    return FigureEntry(
        f"{REPORT}.figures:{function}",
        lambda runs: not shortcuts or any(run["shortcut"] in shortcuts for run in runs),
        {"shortcuts": shortcuts},
    )


ENTANGLEMENT = Analysis(
    EntanglementExperiment,
    add_runs,
    write_report=f"{REPORT}.rendering:write_report",
    read_tables=f"{REPORT}.tables:read_tables",
    tables={
        name: always
        for stem in ("table1", "summary", "repairs", "signals", "claims")
        for name in typeset(stem)
    }
    | dict.fromkeys(("runs.csv", "dynamics.csv", "layers.csv", "candidates.csv", "differences.csv"), always)
    | dict.fromkeys(("notes.txt", "report.json"), always),
    main_table="table1.md",
    figures={
        "repairs": FigureEntry(
            f"{REPORT}.comparisons:repairs_figure", lambda runs: len({run["method"] for run in runs}) > 1
        ),
        "signals": FigureEntry(f"{REPORT}.comparisons:signals_figure"),
        "figure1": _figure("ratio_sweeps"),
        "figure2": _figure("shortcut_record", "lexical_overlap"),
        "figure3": _figure("mechanism", "capitalization", "speaker_prefix"),
        "figure4": _figure("shortcut_record", "capitalization"),
        "figure5": _figure("shortcut_record", "speaker_prefix"),
        "figure6": _figure("layer_heatmaps", "capitalization", "speaker_prefix"),
        "figure7": _figure("sweeps_by_seed"),
        "figure8": _figure("dynamics_by_seed"),
    },
)
