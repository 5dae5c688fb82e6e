"""How a study's tables hold its runs' settings, and a run that several of its experiments share.

In a file a shared run has its rows once, so that a user's group-by counts it once. The code that works on
one experiment at a time needs them once for each experiment.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

from shortcut_probe.pipeline.store.planned_runs import RunSettings

ALSO_IN = "also_in"  # the column with a row's other experiments, separated by spaces
# These change how a run is measured, and not the model. An entry that ends in a dot is a whole section.
MEASURING_SETTINGS = (
    "probe.",
    "snapshots.",
    "intervention.",
    "sizes.eval",
    "sizes.track",
    "sizes.probe",
    "tokens.eval_length",
)


def merge_shared_rows(table: pl.DataFrame) -> pl.DataFrame:
    """Merge the rows that differ only in `experiment`, which keeps the first. `also_in` gets the others."""
    if "experiment" not in table:
        return table
    others = pl.col("experiment").slice(1).str.join(" ").replace("", None).alias(ALSO_IN)
    rows = table.with_columns(pl.col("experiment").cast(pl.String))
    rows = rows.group_by(pl.exclude("experiment"), maintain_order=True).agg(pl.first("experiment"), others)
    return rows.select(*table.columns, ALSO_IN)


def split_shared_rows(table: pl.DataFrame) -> pl.DataFrame:
    """Undo `merge_shared_rows`: repeat each row for each of its experiments, and group them by experiment."""
    if ALSO_IN not in table:
        return table
    ranks = {name: rank for rank, name in enumerate(table["experiment"].unique(maintain_order=True))}
    experiments = pl.concat_str("experiment", ALSO_IN, separator=" ", ignore_nulls=True).str.split(" ")
    rows = table.with_columns(experiments).drop(ALSO_IN).explode("experiment", empty_as_null=False)
    # An experiment that shares all its rows with earlier ones comes last.
    rank = pl.col("experiment").replace_strict(ranks, default=len(ranks), return_dtype=pl.Int64)
    return rows.sort(rank, maintain_order=True)


def differing_settings(settings: Sequence[RunSettings]) -> list[str]:
    """Return the keys for which runs have different values. A run that a key does not apply to lacks it."""
    values: dict[str, set[str]] = {}
    for of_run in settings:
        for key, value in of_run.items():
            values.setdefault(key, set()).add(setting_text(value))
    return [key for key, texts in values.items() if len(texts) > 1]


def setting_text(value: Any) -> str:
    """Return a setting for its column. As text, a small learning rate is not rounded as the scores are."""
    if isinstance(value, list):
        return " ".join(map(setting_text, value)) or "none"
    return "none" if value is None else str(value)
