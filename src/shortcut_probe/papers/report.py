"""Write all of a study's tables, and the text of its report. The `aggregate` stage calls this.

The tidy tables come first. Everything else is made from those files, and not from the cache.
"""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name

from shortcut_probe.papers.common import interventions, panels
from shortcut_probe.papers.common.cells import read_table
from shortcut_probe.papers.page import Sections, write_page_text
from shortcut_probe.papers.tidy.choosing import choose_runs
from shortcut_probe.papers.tidy.cue_tables import short_view_notes
from shortcut_probe.papers.tidy.gathering import write_tidy_tables
from shortcut_probe.papers.tidy.set_tables import sample_notes
from shortcut_probe.pipeline.analysis import Analysis
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.report.typesetting import Panel, write_notes, write_panels

NOTHING_FINISHED = "None of this table's runs has finished yet."


def write_report(
    analysis: Analysis, runs: Sequence[StoredRun], notes: Sequence[str], folder: Path, files: Sequence[str]
) -> None:
    """Write the tables that `files` names into the folder, with `notes` under each typeset one."""
    choices = list(choose_runs(runs))
    write_tidy_tables(analysis, choices, folder, files)
    finished = [choice.run for choice in choices if not choice.run.missing]
    notes = [*notes, *short_view_notes(finished), *sample_notes(runs)]
    has_cue_results = any("shortcut" in run.place for run in finished)
    if has_cue_results:
        notes += panels.weak_run_notes(read_table(folder / "runs.csv"))
    write_notes(folder, notes)

    common = _write_common_tables(folder, notes, "by_set.md" in files, has_cue_results)
    if any(analysis.shows(run.planned) for run in finished):
        tables = resolve_name(analysis.read_tables)(folder)
        resolve_name(analysis.write_tables)(tables, notes, folder, files, common)
    else:
        write_page_text(folder, None, [], common, notes, {})
    for name in files:  # only `snakemake partial` can lack a table's runs
        if name.endswith(".md") and not (folder / name).exists():
            (folder / name).write_text(f"{NOTHING_FINISHED}\n", encoding="utf-8")


def _write_common_tables(folder: Path, notes: Sequence[str], has_sets: bool, has_cues: bool) -> Sections:
    """Write the tables that a study has under any analysis, and return them as sections of the report."""
    runs = read_table(folder / "runs.csv")
    sections = {}
    if has_sets:
        numbers, tables = panels.by_set(runs, read_table(folder / "scores.csv"))
        write_csv(numbers, folder / "by_set.csv")
        write_panels(folder / "by_set", tables, notes)
        sections["Methods by set"] = tables
    if has_cues:
        numbers, tables = panels.measures(runs)
        write_csv(numbers, folder / "measures.csv")
        write_panels(folder / "measures", tables, [panels.MEASURES_LEGEND, *notes])
        # The page has no other place for the legend, so it follows the last table's caption.
        *others, last = tables
        sections["Head or encoder"] = [*others, Panel(f"{last.caption} {panels.MEASURES_LEGEND}", last.rows)]
        erasures = interventions.tabulate(interventions.read_interventions(folder))
        legend = interventions.LEGEND if erasures else interventions.NONE_MEASURED
        write_panels(folder / "interventions", erasures, [legend, *notes])
    return sections
