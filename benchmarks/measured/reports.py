"""Write one report for each paper into results/measured, from the stored tables of all its studies.

A paper's folder is a study whose parts are the folders under `runs`, so `load_study` opens it without a
second copy of their tables. Nothing is trained here. `studies.py` runs the studies and stores their tables.
"""

import os
from pkgutil import resolve_name
from typing import Any

from benchmarks.measured.studies import MEASURED, STUDIES, MeasuredStudy
from shortcut_probe.pipeline.analysis import load_analysis
from shortcut_probe.pipeline.stages.drawing import Drawing
from shortcut_probe.pipeline.store.combined_studies import open_studies, write_tables_manifest
from shortcut_probe.pipeline.store.manifest import MANIFEST
from shortcut_probe.report.typesetting import write_notes


def stored_studies(analysis: str) -> list[MeasuredStudy]:
    """Return one paper's studies that are reported, and have at least one stored part."""
    reported = [study for study in STUDIES if study.is_reported and study.analysis == analysis]
    return [study for study in reported if study.folder.exists()]


def tables_of(analysis: str) -> Any:
    """Return the stored tidy tables of all of one paper's studies, joined into one set."""
    with open_studies([MEASURED / analysis]).as_one_folder() as folder:
        return resolve_name(load_analysis(analysis).read_tables)(folder)


def write_report(analysis: str) -> None:
    """Write one paper's tables for readers, and then its figures and its page."""
    studies = stored_studies(analysis)
    folder = MEASURED / analysis
    tables = folder / "tables"
    parts = [os.path.relpath(study.folder, tables) for study in studies]
    # At first the manifest lists no files, so that no table of an earlier report is read.
    write_tables_manifest(tables, analysis, [], parts=parts)

    notes = list(dict.fromkeys(note for study in studies for note in study.notes()))
    write_notes(tables, notes)
    planned_files = [name for study in studies for name in study.plan.table_names]
    write_tables = resolve_name(load_analysis(analysis).write_tables)
    write_tables(tables_of(analysis), notes, tables, planned_files)
    files = sorted(path.name for path in tables.iterdir() if path.name != MANIFEST)
    write_tables_manifest(tables, analysis, files, parts=parts)

    with open_studies([folder]).as_one_folder() as combined:
        Drawing(combined).write(folder)
    for pdf in folder.glob("figures/*.pdf"):
        pdf.unlink()
