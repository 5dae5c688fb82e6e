"""The tables and figures of an entanglement study."""

from shortcut_probe.pipeline.analysis import Analysis, FigureEntry, always, typeset

from .config import EntanglementExperiment
from .jobs import add_runs


def _figure(function: str, *shortcuts: str) -> FigureEntry:
    """Of the given shortcuts, if the study has any of them; or of all."""
    return FigureEntry(
        f"{__package__}.figures:{function}",
        lambda runs: not shortcuts or any(run["shortcut"] in shortcuts for run in runs),
        {"shortcuts": shortcuts},
    )


ENTANGLEMENT = Analysis(
    EntanglementExperiment,
    add_runs,
    write_report=f"{__package__}.rendering:write_report",
    read_tables=f"{__package__}.tables:read_tables",
    tables={
        name: always
        for stem in ("table1", "sweep", "summary", "repairs", "signals", "claims")
        for name in typeset(stem)
    }
    | dict.fromkeys(("runs.csv", "dynamics.csv", "layers.csv", "candidates.csv", "differences.csv"), always)
    | dict.fromkeys(("groups.csv", "overview.md", "overview.tex", "notes.txt", "report.json"), always),
    main_table="overview.md",
    figures={
        "repairs": FigureEntry(
            f"{__package__}.comparisons:repairs_figure", lambda runs: len({run["method"] for run in runs}) > 1
        ),
        "signals": FigureEntry(f"{__package__}.comparisons:signals_figure"),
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
