"""Write one report for each paper into results/measured, from the stored tables of all its studies.

A paper's folder is a study whose parts are the folders under `runs`, so `load_study` opens it without a
second copy of their tables. Nothing is trained here. `studies.py` runs the studies and stores their tables.
"""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measured.studies import MEASURED, STUDIES, TABLES, MeasuredStudy, tidy_table_names
from shortcut_probe.papers.entanglement import rendering as entanglement
from shortcut_probe.papers.separability import rendering as separability
from shortcut_probe.pipeline.stages.drawing import Drawing
from shortcut_probe.pipeline.store.combined_studies import open_studies, write_tables_manifest

TYPESET = (".md", ".tex")  # few_labels is the name both of a tidy table and of one for readers


def stored_studies(analysis: str) -> list[MeasuredStudy]:
    """Return one paper's studies that have at least one stored seed."""
    return [study for study in STUDIES if study.analysis == analysis and study.folder.exists()]


def tables_of(analysis: str) -> Any:
    """Return the stored tidy tables of all of one paper's studies, joined into one set."""
    with open_studies([MEASURED / analysis]).as_one_folder() as folder:
        return TABLES[analysis].read_tables(folder)


def write_report(analysis: str) -> None:
    """Write one paper's tables for readers, and then its figures and its page."""
    studies = stored_studies(analysis)
    folder = MEASURED / analysis
    parts = [os.path.relpath(study.folder, folder / "tables") for study in studies]
    # At first the manifest lists no files, so that no table of an earlier report is read.
    write_tables_manifest(folder / "tables", analysis, [], parts=parts)
    files = _write_tables_for_readers(analysis, studies)
    write_tables_manifest(folder / "tables", analysis, files, parts=parts)

    with open_studies([folder]).as_one_folder() as tables:
        Drawing(tables).write(folder)
    for pdf in folder.glob("figures/*.pdf"):
        pdf.unlink()


def _write_tables_for_readers(analysis: str, studies: list[MeasuredStudy]) -> list[str]:
    """Write a paper's tables without the tidy ones, which its studies store. Return the files' names."""
    tables = tables_of(analysis)
    notes = list(dict.fromkeys(note for study in studies for note in study.notes()))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, analysis, "tables")  # a LaTeX table's label has the name of the study's folder
        folder.mkdir(parents=True)
        if analysis == "entanglement":
            entanglement.write_tables(tables, notes, folder)
        else:
            files = [name for study in studies for name in study.plan.table_names]
            separability.write_tables(tables, notes, folder, files)
        tidy_names = tidy_table_names(tables)
        written = sorted(
            path.name for path in folder.iterdir() if path.stem not in tidy_names or path.suffix in TYPESET
        )
        for name in written:
            shutil.copy(folder / name, MEASURED / analysis / "tables")
    return written
