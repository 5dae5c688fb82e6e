"""The runs that a claim reads, and what their cell is called."""

import polars as pl

from .tables import SETTING, EntanglementTables, top_ratio
from .titles import with_task_titles

HIGH_RATIO = 0.9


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
