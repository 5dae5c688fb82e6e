"""What a setting is called in a table or a figure."""

from typing import Any

import polars as pl

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.papers.published import Paper
from shortcut_probe.pipeline.registry import SHORTCUTS

PAPER = Paper("entanglement")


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
