"""Writing an entanglement study's tables as CSV, Markdown and LaTeX, and the text of its HTML page.

The numbers come from `tables`. A `Panel` is one table ready for print: a caption, and rows of text by
heading. A *setting* is one experiment's task and model. A *cell* is a setting at one ratio with one method,
and has a run for each seed. `PAPER` puts the published figures beside ours.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.papers.claims import write_claims
from shortcut_probe.papers.page import Sections, write_page_text
from shortcut_probe.papers.published import PublishedLocation, section_title
from shortcut_probe.pipeline.registry import DESIGNS, SHORTCUTS
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.report.typesetting import MISSING, Panel, number, write_panels
from shortcut_probe.stats import SeedMean
from shortcut_probe.training.registry import method_entry

from . import repairs
from .cells import (
    PAPER,
    comparison_runs,
    keep_first,
    mean_columns,
    method_title,
    published_row_key,
    score_title,
    setting_headings,
    sweep_runs,
    with_task_titles,
)
from .claims import claims
from .signals import correlation_panel, correlations, ranking, ranking_panels, signal_notes
from .tables import (
    CELL_KEY,
    SCORES,
    EntanglementTables,
    means_over_seeds,
    own_metric_titles,
)

SWEEP_TITLES = {"aligned": "Aligned", "clean": "Clean", "gap": "Gap"}
METHODS_IN_PAPER = ("baseline", "cdre", "jtt")
TABLE1_TERMS = "OOD is accuracy (%) on the clean view; the gap is aligned minus clean."
CDRE_DIGITS = 3


def write_tables(
    tables: EntanglementTables,
    notes: Sequence[str],
    folder: Path,
    files: Sequence[str] = (),
    common: Sections | None = None,
) -> None:
    """Write the paper's tables and the page's text to `folder`. The notes stand under each typeset table.

    The page also gets the `common` sections. Every analysis is told the `files` that the study expects, but
    this one always writes all of its own.
    """
    runs = tables.runs
    compared = comparison_runs(runs)
    first_seed = keep_first(compared, "seed")  # the paper's Table 1 is of one seed
    _write_derived_csvs(runs, compared, first_seed, folder)

    seeds = ", ".join(map(str, first_seed["seed"].unique(maintain_order=True)))
    table1 = _table1(first_seed, f"Methods at the highest shortcut ratio, seed {seeds}.")
    final_cdre = _final_cdre_panel(compared)
    sweep = _sweep_panel(runs)
    by_method = repairs.repair_panels(runs)
    differences = repairs.difference_panel(runs)
    ranked = ranking_panels(runs)
    signals = [*ranked, correlation_panel(runs)]
    controls = _controls_panel(runs)
    summary = _summary_panel(runs)
    overview = repairs.overview_panels(runs)
    write_panels(
        folder / "table1", [table1, _details_panel(first_seed), _final_cdre_panel(first_seed)], notes
    )
    write_panels(folder / "sweep", [sweep, controls], notes)
    write_panels(folder / "repairs", [*by_method, differences], [repairs.REPAIRS_LEGEND, *notes])
    write_panels(folder / "signals", signals, [*signal_notes(ranked), *notes])
    write_panels(folder / "summary", [summary], notes)
    write_panels(folder / "overview", overview, [repairs.OVERVIEW_LEGEND, *notes])
    verdicts = claims(tables)
    write_claims(folder, verdicts)

    table1_means = _table1(compared, "Means over seeds, with 95% t intervals.")
    beside_paper = [table1_means, final_cdre, sweep]
    paper_title = section_title(beside_paper)
    sections = {
        "Which method to use": overview,
        **(common or {}),
        "Groups": repairs.group_panels(tables),
        paper_title: beside_paper,
        "Repairs": by_method,
        "Paired differences": [differences],
        "CDRE and its controls": [controls],
        "Signals": signals,
        "Settings": [_chosen_settings_panel(runs)],
        "Every cell": [summary],
    }
    legends = {"Which method to use": repairs.OVERVIEW_LEGEND, "Repairs": repairs.REPAIRS_LEGEND}
    (legends["Signals"],) = signal_notes(ranked)
    # A study of the user's own data or cue is not about the paper, so the paper moves to the page's end.
    is_built_in = set(runs["source"]) <= set(SOURCES) and set(runs["shortcut"]) <= set(SHORTCUTS)
    if not is_built_in:
        sections[paper_title] = sections.pop(paper_title)
    tests_a_claim = any(claim.is_tested for claim in verdicts)
    write_page_text(
        folder, PAPER, verdicts, sections, notes, legends, claims_first=tests_a_claim and is_built_in
    )


def _write_derived_csvs(
    runs: pl.DataFrame, compared: pl.DataFrame, first_seed: pl.DataFrame, folder: Path
) -> None:
    """Write the numbers behind the typeset tables. The paper's figures are further columns of two of them."""
    sweep_means = with_task_titles(means_over_seeds(sweep_runs(runs)))
    sweep = PAPER.with_columns(sweep_means, "sweep", lambda run: (published_row_key(run), SWEEP_TITLES))
    derived = {
        "summary": means_over_seeds(runs),
        "table1": PAPER.with_columns(first_seed, "table1", _place_in_table1).drop("task"),
        "sweep": sweep.drop("task"),
        "repairs": means_over_seeds(compared),
        "differences": repairs.differences(runs),
        "signals": correlations(runs),
        "signal_ranking": ranking(runs),
    }
    for name, table in derived.items():
        write_csv(table, folder / f"{name}.csv")


def _place_in_table1(run: dict[str, Any]) -> PublishedLocation:
    """Return the row of the paper's Table 1 that matches a run, and its column for each of our scores."""
    method = method_entry(run["method"]).title
    return published_row_key(run), {"clean": f"{method} OOD", "gap": f"{method} gap"}


def _sweep_panel(runs: pl.DataFrame) -> Panel:
    """Return the table of accuracy at each ratio, with the paper's rows."""
    rows = [
        setting_headings(cell) | mean_columns(cell, SWEEP_TITLES)
        for cell in with_task_titles(sweep_runs(runs)).partition_by(CELL_KEY)
    ]
    caption = "Accuracy (%) by shortcut ratio: the mean over seeds, with its 95% t interval."
    return PAPER.beside(Panel(caption, rows), "sweep")


def _controls_panel(runs: pl.DataFrame) -> Panel:
    """Return the table of final CDRE at each ratio, beside its null and its controls."""
    rows = []
    for cell in with_task_titles(sweep_runs(runs)).partition_by(CELL_KEY):
        for design in DESIGNS:
            columns = {
                "CDRE": f"cdre_{design}",
                "Null": f"null_p95_{design}",
                "Random labels": f"cdre_{design}_random",
                "Unbiased model": f"cdre_{design}_unbiased",
            }
            means = {title: _measure_text(cell[column]) for title, column in columns.items()}
            rows.append(setting_headings(cell) | {"Design": design} | means)
    caption = (
        "Final deep CDRE by shortcut ratio: the mean over seeds, with its 95% t interval. It is evidence of "
        "entanglement only as far as it exceeds the three columns after it. A dash was not measured."
    )
    return Panel(caption, rows)


def _measure_text(values: pl.Series) -> str:
    """Format the mean over seeds of a measure such as CDRE. It is a dash if no seed has the measure."""
    return SeedMean.over_seeds(values).text(CDRE_DIGITS) if values.count() else "-"


def _table1(runs: pl.DataFrame, description: str) -> Panel:
    """Return these runs in the layout of the paper's Table 1, with the paper's rows.

    The columns are those of the paper's three methods. A study that has none of them shows its own instead.
    """
    listed = runs["method"].unique(maintain_order=True).to_list()
    methods = [method for method in listed if method in METHODS_IN_PAPER] or listed
    columns = {
        f"{method_entry(method).title} {title}": (method, score)
        for score, title in (("clean", "OOD"), ("gap", "gap"))
        for method in methods
    }
    rows = _rows_by_setting(runs, columns, digits=1)
    return PAPER.beside(Panel(f"Table 1. {description} {TABLE1_TERMS}", rows), "table1")


def _final_cdre_panel(runs: pl.DataFrame) -> Panel:
    """Return the table of how far the regulariser lowers CDRE, with the paper's rows."""
    columns = {
        f"{method_entry(method).title}, {design}": (method, f"cdre_{design}")
        for design in DESIGNS
        for method in ("baseline", "cdre")
    }
    for design in DESIGNS:
        columns[f"Random labels, {design}"] = ("baseline", f"cdre_{design}_random")
        columns[f"Unbiased, {design}"] = ("baseline", f"cdre_{design}_unbiased")
    caption = (
        "Final deep CDRE, with and without the regulariser, by probe design. The last four columns are its "
        "controls: the baseline's CDRE for random labels, and after training with no bias."
    )
    return PAPER.beside(Panel(caption, _rows_by_setting(runs, columns, CDRE_DIGITS)), "final_cdre")


def _rows_by_setting(
    runs: pl.DataFrame, columns: dict[str, tuple[str, str]], digits: int
) -> list[dict[str, str]]:
    """Return a row of means over seeds for each setting. `columns` gives a heading's method and measure."""
    rows = []
    for setting in runs.partition_by("task", "model"):
        row = setting_headings(setting)
        for title, (method, measure) in columns.items():
            of_method = setting.filter(method=method)
            is_measured = of_method[measure].count() or of_method["run"].has_nulls()  # or yet to be
            row[title] = SeedMean.over_seeds(of_method[measure]).text(digits) if is_measured else "-"
        rows.append(row)
    return rows


def _details_panel(runs: pl.DataFrame) -> Panel:
    """Return the table under Table 1, which has a row for each of its runs."""
    rows = []
    for index, run in enumerate(runs.to_dicts()):
        row = {"Task": run["task"], "Model": run["model"], "Method": method_entry(run["method"]).title}
        row |= {score_title(score): number(run[score]) for score in repairs.ACCURACIES}
        for design in DESIGNS:
            row[f"CDRE {design}"] = number(run[f"cdre_{design}"], CDRE_DIGITS, run[f"null_p95_{design}"])
        for column, title in own_metric_titles(runs).items():
            row[title] = "-" if run[column] is None else number(run[column], CDRE_DIGITS)
        row["JTT errors"] = (
            "-" if run["error_set"] is None else f"{run['error_set']:.0f}/{run['train_rows']:.0f}"
        )
        rows.append(row | repairs.cost_columns(runs[index]))
    caption = (
        "The same runs in full. CDRE is the final mean over the deep layers. In brackets is the 95th "
        "percentile of its null, which is CDRE for a shuffled shortcut."
    )
    return Panel(caption, rows)


def _cell_headings(cell: pl.DataFrame) -> dict[str, str]:
    return setting_headings(cell) | {"Method": method_title(cell)}


def _summary_panel(runs: pl.DataFrame) -> Panel:
    """Return the table that has every measure of every cell."""
    rows = []
    for cell in with_task_titles(runs).partition_by(CELL_KEY):
        row = _cell_headings(cell)
        row["Seeds"] = str(cell["clean"].count())
        if unfinished := cell["clean"].null_count():
            row["Seeds"] += f" ({unfinished} {MISSING})"
        row |= mean_columns(cell, SCORES)
        for design in DESIGNS:
            row[f"CDRE {design}"] = SeedMean.over_seeds(cell[f"cdre_{design}"]).text(CDRE_DIGITS)
        row["Cosine of the means"] = _measure_text(cell["mean_cosine"])
        for column, title in own_metric_titles(runs).items():
            row[title] = _measure_text(cell[column])
        rows.append(row | repairs.cost_columns(cell))
    return Panel("Every cell of the study: the mean over seeds and, with several, its 95% t interval.", rows)


def _chosen_settings_panel(runs: pl.DataFrame) -> Panel:
    """Return the table of what each seed decided for itself, for the cells in which anything was decided."""
    rows = []
    for cell in with_task_titles(runs).partition_by(CELL_KEY):
        settings = "; ".join(cell["settings"].drop_nulls())
        penalty_on = ", ".join(f"{share:.0%}" for share in cell["penalty_on"].drop_nulls())
        if settings or penalty_on:
            rows.append(_cell_headings(cell) | {"Settings": settings or "-", "Penalty on": penalty_on or "-"})
    caption = (
        "For each seed: the candidate with the best worst-group accuracy on the validation rows, and the "
        "share of refits at which adaptive CDRE's penalty was on. candidates.csv has every candidate."
    )
    return Panel(caption, rows)
