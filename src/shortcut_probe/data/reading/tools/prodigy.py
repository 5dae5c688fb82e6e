"""Prodigy's db-out: a task is accepted, rejected or ignored, and may have chosen options."""

import polars as pl

from shortcut_probe.data.reading.tools import Export
from shortcut_probe.errors import listed

ANSWER = pl.col("answer")


def read_export(table: pl.DataFrame) -> Export | None:
    if "answer" not in table.columns or not set(table["answer"].unique()) <= {
        "accept",
        "reject",
        "ignore",
        "",
    }:
        return None
    column = next((name for name in ("accept", "label") if name in table.columns), None)
    if column is None and "_input_hash" not in table.columns:
        return None
    rows = table.drop(
        pl.selectors.starts_with("_", "config."), "options", "score", "priority", "meta.score", strict=False
    )
    names = [] if column is None else [name for name in rows[column].unique() if name]
    if column != "accept" and len(names) < 2:
        yes, no = (names[0], f"not {names[0]}") if names else ("accept", "reject")
        label = ANSWER.replace_strict({"accept": yes, "reject": no}, default="")
        note, unused = (
            f"It is from Prodigy. Accepted tasks are '{yes}', and rejected ones '{no}'.",
            ["ignore"],
        )
    else:
        label = pl.when(ANSWER == "accept").then(pl.col(str(column))).otherwise(pl.lit(""))
        note, unused = "It is from Prodigy. Only accepted tasks have a label.", ["reject", "ignore"]
    counts = [
        f"{count:,} with answer: {name}" for name in unused if (count := int((rows["answer"] == name).sum()))
    ]
    notes = [note + (f" Left out {listed(counts)}." if counts else "")]
    return Export(rows.with_columns(label=label).drop("answer", "accept", strict=False), ["label"], notes)
