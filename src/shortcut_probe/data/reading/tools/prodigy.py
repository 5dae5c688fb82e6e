"""Prodigy's db-out: a task is accepted, rejected or ignored, and may have chosen options."""

import polars as pl

from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.tools import Export
from shortcut_probe.errors import listed

ANSWERS = {"accept", "reject", "ignore", ""}
BOOKKEEPING = ("answer", "accept", "options", "score", "priority", "meta.score")


def read_export(table: pl.DataFrame) -> Export | None:
    if "answer" not in table.columns:
        return None
    answers = table["answer"].replace_strict({cell: label_key(cell) for cell in table["answer"].unique()})
    column = next((name for name in ("accept", "label") if name in table.columns), None)
    if "_input_hash" not in table.columns and not (column and set(answers.unique()) <= ANSWERS):
        return None
    names = [name for name in table[column].unique() if name] if column else []
    if column == "accept" or (column and len(names) > 1):
        label = pl.when(answers == "accept").then(table[column]).otherwise(pl.lit(""))
        note, used = "Only accepted tasks have a label.", ["accept"]
    else:
        yes, no = (names[0], f"not {names[0]}") if names else ("accept", "reject")
        label = pl.lit(answers).replace_strict({"accept": yes, "reject": no}, default="")
        note, used = f"Accepted tasks are '{yes}', and rejected ones '{no}'.", ["accept", "reject"]
    counts = answers.filter(~answers.is_in(used)).value_counts().sort("answer").iter_rows()
    if left_out := listed(f"{count:,} with the answer '{name}'" for name, count in counts):
        note += f" Left out {left_out}."
    rows = table.drop(pl.selectors.starts_with("_", "config."), *BOOKKEEPING, strict=False)
    return Export(rows.with_columns(label=label), ["label"], [f"It is from Prodigy. {note}"])
