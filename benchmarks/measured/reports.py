"""One report for each paper, from the stored tables of all its measured studies."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measured.studies import MEASURED, STUDIES, MeasuredStudy, joined
from shortcut_probe.analyses.entanglement import rendering as entanglement
from shortcut_probe.analyses.page import write_page
from shortcut_probe.analyses.registry import ANALYSES
from shortcut_probe.analyses.separability import rendering as separability
from shortcut_probe.pipeline.analysis import PAGE
from shortcut_probe.pipeline.stages.report import draw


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
        pictures = {
            draw(ANALYSES[analysis], name, shown, folder / "figures"): folder / f"figures/{name}.png"
            for name in ANALYSES[analysis].figures
            if (shown := _shown_in(name, studies))
        }
        write_page(folder / PAGE, folder / "tables", pictures)
        # The tidy tables are stored already, by study.
        left_out = [f"{name}.*" for name in vars(tables) if name != "few_labels"]
        ignore = shutil.ignore_patterns("*.pdf", "report.json", *left_out)
        shutil.copytree(folder, MEASURED / analysis, ignore=ignore, dirs_exist_ok=True)


def _shown_in(figure: str, studies: list[MeasuredStudy]) -> Any:
    """The tables that a figure is drawn from, or None if no study has what it needs."""
    studies = [study for study in studies if figure in study.plan.figure_names]
    parts = [study.tables() for study in studies]
    if studies and "role" in ANALYSES[studies[0].analysis].figures[figure].options:
        parts = [part for part in parts if len(part.points)]
    return joined(parts) if parts else None
