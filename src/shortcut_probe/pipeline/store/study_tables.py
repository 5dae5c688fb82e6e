"""A run that several experiments share has one row in a file, so that a group-by counts it once."""

import polars as pl

ALSO_IN = "also_in"


def once_each(table: pl.DataFrame) -> pl.DataFrame:
    """`experiment` is the first that has the row, and `also_in` the others, apart by spaces."""
    if "experiment" not in table:
        return table
    others = pl.col("experiment").slice(1).str.join(" ").replace("", None).alias(ALSO_IN)
    rows = table.with_columns(pl.col("experiment").cast(pl.String))
    rows = rows.group_by(pl.exclude("experiment"), maintain_order=True).agg(pl.first("experiment"), others)
    return rows.select(*table.columns, ALSO_IN)


def by_experiment(table: pl.DataFrame) -> pl.DataFrame:
    """The reverse: a row for each experiment."""
    if ALSO_IN not in table:
        return table
    order = {name: place for place, name in enumerate(table["experiment"].unique(maintain_order=True))}
    names = pl.concat_str("experiment", ALSO_IN, separator=" ", ignore_nulls=True).str.split(" ")
    rows = table.with_columns(names).drop(ALSO_IN).explode("experiment", empty_as_null=False)
    place = pl.col("experiment").replace_strict(order, default=len(order), return_dtype=pl.Int64)
    return rows.sort(place, maintain_order=True)
