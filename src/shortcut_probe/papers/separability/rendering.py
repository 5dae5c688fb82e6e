"""Write a separability study's tables for readers, and the text of its report.

The paper's own tables are laid out in `paper_tables.py`. This module adds summaries of the whole study. In
those, a *cell* is one model, trained in one way and scored on one set, with all of its seeds.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from shortcut_probe.papers.claims import write_claims
from shortcut_probe.papers.page import Sections, write_page_text
from shortcut_probe.papers.published import Paper, section_title
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.report.typesetting import Panel, write_panels
from shortcut_probe.stats import SeedMean

from .advice import ADVICE_LEGEND, advice_panel, refit_curves, refit_panel
from .claims import claims
from .paper_tables import PAPER_TABLES, SELECTION_TITLES, locate_published, model_headings
from .tables import (
    MEASURE_TITLES,
    SeparabilityTables,
    first_experiment,
    paired_with_all_rows,
)

PAPER = Paper("separability")
CELL_KEYS = ("source", "model", "selection", "fraction", "set")


def write_tables(
    tables: SeparabilityTables,
    notes: Sequence[str],
    folder: Path,
    files: Sequence[str],
    common: Sections | None = None,
) -> None:
    """Write the paper's tables and the report's text into the folder. The page also shows `common`.

    `files` names the files that the study's runs can fill. The paper's tables and the table of refits are
    written only if they are among those.
    """
    beside_paper = []
    controls = []
    for name, make_table in PAPER_TABLES.items():
        if f"{name}.md" in files:
            numbers, (main_panel, *control_panels) = make_table(tables)
            main_panel = PAPER.beside(main_panel, name)
            numbers = PAPER.with_columns(numbers, name, partial(locate_published, name))
            write_csv(numbers, folder / f"{name}.csv")
            write_panels(folder / name, [main_panel, *control_panels], notes)
            beside_paper.append(main_panel)
            controls += control_panels

    means, summary = _summary(tables)
    changes = _change_panel(tables)
    write_csv(means, folder / "summary.csv")
    write_panels(folder / "summary", [summary, changes], notes)

    refits = [refit_panel(curve) for curve in refit_curves(tables)]
    if "few_labels.md" in files:
        write_panels(folder / "few_labels", refits, notes)

    verdicts = claims(tables)
    write_claims(folder, verdicts)
    sections = {
        "Which method to use": [advice_panel(tables)],
        **(common or {}),
        section_title(beside_paper): beside_paper,
        "Controls": controls,
        "Few labels": refits,
        "Paired differences": [changes],
        "Groups": [_group_panel(tables)],
        "Every cell": [summary],
    }
    write_page_text(folder, PAPER, verdicts, sections, notes, {"Which method to use": ADVICE_LEGEND})


def _summary(tables: SeparabilityTables) -> tuple[pl.DataFrame, Panel]:
    """Return every cell's accuracy and LS over its seeds: with a row for each measure, and as a panel."""
    numbers = []
    rows = []
    for runs in first_experiment(tables.scores, *CELL_KEYS).partition_by(CELL_KEYS):
        cell = runs.select(CELL_KEYS).row(0, named=True)
        row = _cell_headings(runs)
        for measure, title in MEASURE_TITLES.items():
            estimate = SeedMean.over_seeds(runs[measure])
            numbers.append(cell | {"measure": measure} | vars(estimate))
            row[title] = estimate.text()
        rows.append(row)
    caption = "Every cell of the study (%): the mean over seeds and, with several, its 95% t interval."
    return pl.DataFrame(numbers, infer_schema_length=None), Panel(caption, rows)


def _change_panel(tables: SeparabilityTables) -> Panel:
    """Tabulate how selecting the training rows changed each cell's accuracy."""
    rows = [
        _cell_headings(runs) | {"Accuracy": SeedMean.over_seeds(runs["change"]).text(sign="+")}
        for runs in paired_with_all_rows(tables.scores).partition_by(CELL_KEYS)
    ]
    caption = (
        "Accuracy after training on selected rows, minus accuracy after training on all rows. The "
        "differences are in points and paired by seed, with 95% t intervals."
    )
    return Panel(caption, rows)


def _cell_headings(runs: pl.DataFrame) -> dict[str, str]:
    """Return the first columns of a panel's row, which say what cell these runs are."""
    selection, fraction, set_name = runs.select("selection", "fraction", "set").row(0)
    training_rows = SELECTION_TITLES[selection]
    if fraction < 1:
        training_rows += f", {100 * fraction:g}%"
    return model_headings(runs) | {
        "Training rows": training_rows,
        "Set": set_title(set_name),
        "Seeds": str(runs["accuracy"].count()) if runs["seed"].count() else "-",
    }


def _group_panel(tables: SeparabilityTables) -> Panel:
    """Tabulate how many rows each model was scored on, in each set and each part of HANS."""
    parts = first_experiment(tables.accuracies.drop_nulls("rows"), "model", "set")
    sizes = parts.select("model", "set", "part", "rows").unique(maintain_order=True)
    rows = [
        {"Model": model, "Set": set_title(name), "Part": part.strip() or "all", "Rows": f"{count:,}"}
        for model, name, part, count in sizes.rows()
    ]
    return Panel("The rows that were scored. In HANS, + is entailment and - is non-entailment.", rows)
