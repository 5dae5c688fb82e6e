"""Write one report for each paper into results/measured, from the stored tables of all its studies.

Nothing is trained here. `studies.py` runs the studies and stores their tables.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measured.studies import MEASURED, STUDIES, MeasuredStudy, join_tables
from shortcut_probe.papers.entanglement import rendering as entanglement
from shortcut_probe.papers.page import write_page
from shortcut_probe.papers.separability import rendering as separability
from shortcut_probe.pipeline.analysis import PAGE, load_analysis
from shortcut_probe.pipeline.stages.drawing import make_figure, save_with_caption
from shortcut_probe.report.style import house_style


def stored_studies(analysis: str) -> list[MeasuredStudy]:
    """Return one paper's studies that have at least one stored seed."""
    return [study for study in STUDIES if study.analysis == analysis and study.folder.exists()]


def tables_of(analysis: str) -> Any:
    """Return the stored tidy tables of all of one paper's studies, joined into one set."""
    return join_tables([study.tables() for study in stored_studies(analysis)])


def write_report(analysis: str) -> None:
    """Write one paper's tables, figures and page. They are made in a scratch folder, and some are copied."""
    studies = stored_studies(analysis)
    tables = tables_of(analysis)
    notes = list(dict.fromkeys(note for study in studies for note in study.notes()))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, analysis)
        (folder / "tables").mkdir(parents=True)
        (folder / "figures").mkdir()
        if analysis == "entanglement":
            entanglement.write_tables(tables, notes, folder / "tables")
        else:
            files = [name for study in studies for name in study.plan.table_names]
            separability.write_tables(tables, notes, folder / "tables", files)

        runs = [run for study in studies for run in study.plan.runs]
        captions: dict[Path, str] = {}
        for name, entry in load_analysis(analysis).figures(runs).items():
            parts = [study.tables() for study in studies if name in study.plan.figure_names]
            if "role" in entry.options:  # a figure of the states' PCA, which needs stored points
                parts = [part for part in parts if len(part.points)]
            if parts:
                with house_style():
                    captions |= save_with_caption(
                        make_figure(entry, join_tables(parts)), folder / "figures", name
                    )
        write_page(folder / PAGE, folder / "tables", captions)

        # The tidy tables are stored already, by study. few_labels is also the name of a table for readers.
        tidy_tables = [f"{name}.*" for name in vars(tables) if name != "few_labels"]
        ignore = shutil.ignore_patterns("*.pdf", "report.json", *tidy_tables)
        shutil.copytree(folder, MEASURED / analysis, ignore=ignore, dirs_exist_ok=True)
