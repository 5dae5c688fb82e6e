"""The tables as CSV, Markdown and LaTeX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.papers.claims import write_claims
from shortcut_probe.papers.page import write_text
from shortcut_probe.papers.published import Place
from shortcut_probe.pipeline.registry import SHORTCUTS
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.report.typesetting import MISSING, Panel, number, write_notes, write_panels
from shortcut_probe.stats import SeedMean
from shortcut_probe.training.registry import method_entry

from . import repairs
from .cells import PAPER, papers_cells, score_title, setting_cells, with_task_titles
from .claims import claims
from .signals import correlations, signal_panel
from .tables import (
    CELL,
    DESIGNS,
    SCORES,
    EntanglementTables,
    first_of,
    make_tables,
    over_seeds,
    own_columns,
    shortfalls,
    swept,
    write_tidy,
)

SWEPT = {"aligned": "Aligned", "clean": "Clean", "gap": "Gap"}
PAPERS_METHODS = ("baseline", "cdre", "jtt")
OOD = "OOD is accuracy (%) on the clean view; the gap is aligned minus clean."


def write_report(
    results: Sequence[StoredRun], notes: Sequence[str], folder: Path, files: Sequence[str]
) -> None:
    tables = make_tables(results)
    write_tables(tables, [*notes, *shortfalls(results, tables.runs)], folder)


def write_tables(tables: EntanglementTables, notes: Sequence[str], folder: Path) -> None:
    runs, compared = tables.runs, repairs.compared(tables.runs)
    first = first_of(compared, "seed")
    write_tidy(tables, folder)
    tidy = {
        "summary": over_seeds(runs),
        "table1": PAPER.with_columns(first, "table1", _place_in_table1).drop("task"),
        "sweep": PAPER.with_columns(
            with_task_titles(over_seeds(swept(runs))), "sweep", lambda row: (papers_cells(row), SWEPT)
        ).drop("task"),
        "repairs": over_seeds(compared),
        "differences": repairs.differences(runs),
        "signals": correlations(runs),
    }
    for name, table in tidy.items():
        write_csv(table, folder / f"{name}.csv")

    seeds = ", ".join(map(str, first["seed"].unique(maintain_order=True)))
    table1 = _paper_layout(first, f"Table 1. Methods at the highest shortcut ratio, seed {seeds}. {OOD}")
    by_method = repairs.repair_panels(runs)
    differences, signals, summary = repairs.difference_panel(runs), signal_panel(runs), _summary(runs)
    sweep, final_cdre = sweep_panel(runs), PAPER.beside(_final_cdre(compared), "final_cdre")
    write_panels(folder / "table1", [PAPER.beside(table1, "table1"), _details(first), final_cdre], notes)
    write_panels(folder / "sweep", [sweep], notes)
    write_panels(folder / "repairs", [*by_method, differences], [repairs.LEGEND, *notes])
    write_panels(folder / "signals", [signals], notes)
    write_panels(folder / "summary", [summary], notes)
    advice, groups = repairs.overview_panels(runs), repairs.group_panels(tables)
    write_panels(folder / "overview", advice, [repairs.OVERVIEW_LEGEND, *notes])
    write_notes(folder, notes)

    verdicts = claims(tables)
    write_claims(folder, verdicts)
    means = _paper_layout(compared, f"Table 1. Means over seeds, with 95% t intervals. {OOD}")
    sections = {
        "Which method to use": advice,
        "Groups": groups,
        "Beside the paper": [PAPER.beside(means, "table1"), final_cdre, sweep],
        "Repairs": by_method,
        "Paired differences": [differences],
        "Signals": [signals],
        "Settings": [_settings(runs)],
        "Every cell": [summary],
    }
    legends = {"Which method to use": repairs.OVERVIEW_LEGEND, "Repairs": repairs.LEGEND}
    is_own = not (set(runs["source"]) <= set(SOURCES) and set(runs["shortcut"]) <= set(SHORTCUTS))
    if is_own:
        sections["Beside the paper"] = sections.pop("Beside the paper")
    is_tested = any(found.verdict for claim in verdicts for found in claim.findings)
    write_text(folder, PAPER, verdicts, sections, notes, legends, claims_first=is_tested and not is_own)


def _place_in_table1(run: dict[str, Any]) -> Place:
    method = method_entry(run["method"]).title
    return papers_cells(run), {"clean": f"{method} OOD", "gap": f"{method} gap"}


def sweep_panel(runs: pl.DataFrame) -> Panel:
    rows = [
        setting_cells(own.row(0, named=True))
        | {title: SeedMean.over_seeds(own[score]).text() for score, title in SWEPT.items()}
        for own in with_task_titles(swept(runs)).partition_by(CELL[:-1])
    ]
    caption = "Accuracy (%) by shortcut ratio: the mean over seeds, with its 95% t interval."
    return PAPER.beside(Panel(caption, rows), "sweep")


def _paper_layout(runs: pl.DataFrame, caption: str) -> Panel:
    """The paper's three methods; or, in a study that has none of them, its own."""
    listed = runs["method"].unique(maintain_order=True).to_list()
    methods = [method for method in listed if method in PAPERS_METHODS] or listed
    columns = {
        f"{method_entry(method).title} {title}": (method, score)
        for score, title in (("clean", "OOD"), ("gap", "gap"))
        for method in methods
    }
    return Panel(caption, _by_method(runs, columns, 1))


def _final_cdre(runs: pl.DataFrame) -> Panel:
    columns = {
        f"{method_entry(method).title}, {design}": (method, f"cdre_{design}")
        for design in DESIGNS
        for method in ("baseline", "cdre")
    }
    return Panel(
        "Final deep CDRE, with and without the regulariser, by probe design.", _by_method(runs, columns, 3)
    )


def _by_method(runs: pl.DataFrame, columns: dict[str, tuple[str, str]], digits: int) -> list[dict[str, str]]:
    """A row for each setting. A column is a method and a measure."""
    return [
        setting_cells(setting.row(0, named=True))
        | {
            title: SeedMean.over_seeds(setting.filter(method=method)[measure]).text(digits)
            if method in setting["method"]
            else "-"
            for title, (method, measure) in columns.items()
        }
        for setting in runs.partition_by("task", "model")
    ]


def _details(runs: pl.DataFrame) -> Panel:
    rows = [
        {"Task": run["task"], "Model": run["model"], "Method": method_entry(run["method"]).title}
        | {score_title(score): number(run[score]) for score in SCORES if score != "gap"}
        | {f"CDRE {d}": number(run[f"cdre_{d}"], 3, run[f"null_p95_{d}"]) for d in DESIGNS}
        | {
            title: "-" if run[name] is None else number(run[name], 3)
            for name, title in own_columns(runs).items()
        }
        | {"JTT errors": "-" if run["error_set"] is None else f"{run['error_set']}/{run['train_rows']}"}
        | repairs.cost_cells(runs[index])
        for index, run in enumerate(runs.to_dicts())
    ]
    return Panel(
        "That seed in full. CDRE is the final deep-layer mean; in brackets, its null's 95th percentile.", rows
    )


def _cells(runs: pl.DataFrame) -> list[tuple[dict[str, str], pl.DataFrame]]:
    """Each cell's headings, and its runs: one for each seed."""
    return [
        (setting_cells(own.row(0, named=True)) | {"Method": method_entry(own["method"][0]).title}, own)
        for own in with_task_titles(runs).partition_by(CELL[:-1])
    ]


def _summary(runs: pl.DataFrame) -> Panel:
    rows = [
        headings
        | {
            "Seeds": f"{own['clean'].count()}"
            + (f" ({own['clean'].null_count()} {MISSING})" if own["clean"].has_nulls() else "")
        }
        | {score_title(score): SeedMean.over_seeds(own[score]).text() for score in SCORES}
        | {f"CDRE {design}": SeedMean.over_seeds(own[f"cdre_{design}"]).text(3) for design in DESIGNS}
        | {
            title: SeedMean.over_seeds(own[name]).text(3) if own[name].count() else "-"
            for name, title in own_columns(runs).items()
        }
        | repairs.cost_cells(own)
        for headings, own in _cells(runs)
    ]
    return Panel("Every cell of the study: the mean over seeds and, with several, its 95% t interval.", rows)


def _settings(runs: pl.DataFrame) -> Panel:
    rows = [
        headings
        | {"Settings": "; ".join(own["settings"].drop_nulls()) or "-"}
        | {"Penalty on": ", ".join(f"{share:.0%}" for share in own["penalty_on"].drop_nulls()) or "-"}
        for headings, own in _cells(runs)
        if own["settings"].count() or own["penalty_on"].count()
    ]
    caption = (
        "For each seed: the candidate with the best worst-group accuracy on the validation rows, and the "
        "share of refits at which adaptive CDRE's penalty was on. candidates.csv has every candidate."
    )
    return Panel(caption, rows)
