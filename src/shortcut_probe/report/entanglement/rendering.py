"""The tables as CSV, Markdown and LaTeX."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.report.entanglement.tables import (
    DESIGNS,
    SCORES,
    Tables,
    first_of,
    make_tables,
    over_seeds,
    shortfalls,
    top_ratio,
    varying,
)
from shortcut_probe.report.entanglement.titles import with_task_titles
from shortcut_probe.report.results import RunResult
from shortcut_probe.report.typesetting import MISSING, Panel, number, write_notes, write_panels
from shortcut_probe.study.registry import METHODS


def write_report(
    results: Sequence[RunResult], notes: Sequence[str], folder: Path, files: Sequence[str]
) -> None:
    write_tables(make_tables(results), [*notes, *shortfalls(results)], folder)


def write_tables(tables: Tables, notes: Sequence[str], folder: Path) -> None:
    summary = over_seeds(tables.runs)
    compared = with_task_titles(first_of(top_ratio(varying(tables.runs, "method")), "seed"))
    tidy = {field.name: getattr(tables, field.name) for field in fields(tables)}
    for name, table in (tidy | {"summary": summary, "table1": compared.drop("task")}).items():
        table.write_csv(folder / f"{name}.csv", float_precision=4)
    write_panels(folder / "table1", [_paper_layout(compared), _details(compared)], notes)
    write_panels(folder / "summary", [_summary(with_task_titles(summary))], notes)
    write_notes(folder, notes)


def _paper_layout(compared: pl.DataFrame) -> Panel:
    methods = compared["method"].unique(maintain_order=True)
    rows = []
    for _, runs in compared.group_by("task", "model", maintain_order=True):
        by_method = {run["method"]: run for run in runs.to_dicts()}
        scores = {
            f"{METHODS[method].title} {title}": number(by_method[method][score])
            if method in by_method
            else "-"
            for score, title in (("clean", "OOD"), ("gap", "gap"))
            for method in methods
        }
        rows.append(_setting(runs.row(0, named=True)) | scores)
    seeds = ", ".join(map(str, compared["seed"].unique(maintain_order=True)))
    caption = (
        f"Table 1. Methods at the highest shortcut ratio, seed {seeds}. OOD is accuracy (%) on the clean "
        "view; the gap is aligned minus clean."
    )
    return Panel(caption, rows)


def _details(compared: pl.DataFrame) -> Panel:
    rows = [
        {"Task": run["task"], "Model": run["model"], "Method": METHODS[run["method"]].title}
        | {_heading(score): number(run[score]) for score in SCORES if score != "gap"}
        | {f"CDRE {d}": number(run[f"cdre_{d}"], 3, run[f"null_p95_{d}"]) for d in DESIGNS}
        | {"JTT errors": "-" if run["error_set"] is None else f"{run['error_set']}/{run['train_rows']}"}
        for run in compared.to_dicts()
    ]
    caption = (
        "The same runs in full. CDRE is the final deep-layer mean; in brackets, its null's 95th percentile."
    )
    return Panel(caption, rows)


def _summary(summary: pl.DataFrame) -> Panel:
    def estimate(row: dict[str, Any], name: str, digits: int) -> str:
        if not row["seeds"]:
            return MISSING
        interval = "" if row["seeds"] == 1 else f" ± {row[f'{name}_ci95']:.{digits}f}"
        return f"{row[name]:.{digits}f}{interval}"

    rows = [
        _setting(row)
        | {
            "Method": METHODS[row["method"]].title,
            "Seeds": str(row["seeds"])
            + (f" ({row['missing_seeds']} {MISSING})" if row["missing_seeds"] else ""),
        }
        | {_heading(score): estimate(row, score, 1) for score in SCORES}
        | {f"CDRE {design}": estimate(row, f"cdre_{design}", 3) for design in DESIGNS}
        for row in summary.to_dicts()
    ]
    return Panel("Every cell of the study: the mean over seeds and, with several, its 95% t interval.", rows)


def _setting(row: dict[str, Any]) -> dict[str, str]:
    return {"Task": row["task"], "Model": row["model"], "Ratio": f"{100 * row['ratio']:g}%"}


def _heading(score: str) -> str:
    return score.replace("_", " ").capitalize()
