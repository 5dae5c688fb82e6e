"""The runs that a claim reads, and what a cell is called in a table or a figure."""

from typing import Any

import polars as pl

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.papers.published import Paper
from shortcut_probe.pipeline.registry import SHORTCUTS

from .tables import SETTING, EntanglementTables, top_ratio

PAPER = Paper("entanglement")

HIGH_RATIO = 0.9


def with_task_titles(table: pl.DataFrame) -> pl.DataFrame:
    """Add `task`: the shortcut and its data, and the experiment if those do not tell the rows apart."""
    title = pl.format(
        "{}, {}",
        pl.col("shortcut").replace({name: entry.title for name, entry in SHORTCUTS.items()}),
        pl.col("source").replace({name: entry.title for name, entry in SOURCES.items()}),
    )
    ambiguous = pl.col("experiment").n_unique().over("source", "shortcut", "model") > 1
    return table.with_columns(
        task=pl.when(ambiguous).then(pl.format("{} ({})", title, "experiment")).otherwise(title)
    )


def setting_cells(row: dict[str, Any]) -> dict[str, str]:
    return {"Task": row["task"], "Model": row["model"], "Ratio": f"{100 * row['ratio']:g}%"}


def papers_cells(row: dict[str, Any]) -> dict[str, str]:
    """The row of the paper that a run compares with."""
    return {"Task": row["task"].split(" (")[0], "Ratio": setting_cells(row)["Ratio"]}


def score_title(score: str) -> str:
    return score.replace("_", " ").capitalize()


def finished(tables: EntanglementTables) -> pl.DataFrame:
    return tables.runs.drop_nulls("run")


def most_biased(tables: EntanglementTables, *methods: str) -> pl.DataFrame:
    """The settings that have all of these methods. Of experiments that share runs, the largest."""
    runs = top_ratio(finished(tables)).filter(pl.col("ratio") >= HIGH_RATIO, pl.col("method").is_in(methods))
    runs = runs.filter(pl.col("method").n_unique().over(SETTING) == len(methods))
    kept: list[pl.DataFrame] = []
    for setting in sorted(runs.partition_by(SETTING), key=len, reverse=True):
        if not any(set(setting["run"]) <= set(other["run"]) for other in kept):
            kept.append(setting)
    return with_task_titles(pl.concat(kept) if kept else runs)


def cell_title(rows: pl.DataFrame, design: str = "") -> str:
    return f"{rows['task'][0]}, {rows['model'][0]}" + (design and f", {design} probes")
