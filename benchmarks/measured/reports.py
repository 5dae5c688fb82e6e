"""One report for each paper, from the stored tables of all its measured studies."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measured.studies import MEASURED, STUDIES, MeasuredStudy, joined
from shortcut_probe.papers.entanglement import rendering as entanglement
from shortcut_probe.papers.page import write_page
from shortcut_probe.papers.separability import rendering as separability
from shortcut_probe.pipeline.analysis import PAGE, load_analysis
from shortcut_probe.pipeline.stages.drawing import make_figure, saved
from shortcut_probe.report.style import house_style


def stored(analysis: str) -> list[MeasuredStudy]:
    return [study for study in STUDIES if study.analysis == analysis and study.folder.exists()]


def tables_of(analysis: str) -> Any:
    return joined([study.tables() for study in stored(analysis)])


def write_report(analysis: str) -> None:
    studies, tables = stored(analysis), tables_of(analysis)
    notes = [*dict.fromkeys(note for study in studies for note in study.notes())]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, analysis)
        for name in ("tables", "figures"):
            (folder / name).mkdir(parents=True)
        if analysis == "entanglement":
            entanglement.write_tables(tables, notes, folder / "tables")
        else:
            files = [name for study in studies for name in study.plan.table_names]
            separability.write_tables(tables, notes, folder / "tables", files)
        pictures: dict[Path, str] = {}
        for name, entry in (
            load_analysis(analysis).figures([run for study in studies for run in study.plan.runs]).items()
        ):
            if shown := _shown_in(name, "role" in entry.options, studies):
                with house_style():
                    pictures |= saved(make_figure(entry, shown), folder / "figures", name)
        write_page(folder / PAGE, folder / "tables", pictures)
        # The tidy tables are stored already, by study.
        left_out = [f"{name}.*" for name in vars(tables) if name != "few_labels"]
        ignore = shutil.ignore_patterns("*.pdf", "report.json", *left_out)
        shutil.copytree(folder, MEASURED / analysis, ignore=ignore, dirs_exist_ok=True)


def _shown_in(figure: str, shows_points: bool, studies: list[MeasuredStudy]) -> Any:
    """The tables that a figure is drawn from, or None if no study has what it needs."""
    studies = [study for study in studies if figure in study.plan.figure_names]
    parts = [study.tables() for study in studies]
    if shows_points:
        parts = [part for part in parts if len(part.points)]
    return joined(parts) if parts else None
