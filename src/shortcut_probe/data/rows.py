"""From a source's own columns and labels to ours: id, text, text_pair, label."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from shortcut_probe.data.labels import canonical
from shortcut_probe.errors import UserError

NO_GOLD_LABEL = ("-1", "-", "")


@dataclass(frozen=True)
class Split:
    table: pl.DataFrame
    origin: str  # for messages
    label_names: Sequence[str] | None = None  # what the label ids mean, if the file says


def normalise(
    name: str,
    split: Split,
    text_columns: Sequence[str],
    labels: Sequence[str],
    extra_columns: Sequence[str] = (),
) -> tuple[pl.DataFrame, dict[str, int]]:
    """The usable rows, with labels as names, and a count of those that were left out."""
    table, columns = split.table, (*text_columns, "label", *extra_columns)
    if missing := [column for column in columns if column not in table.columns]:
        raise UserError(
            f"{split.origin} has no column '{missing[0]}'. It needs {', '.join(columns)}, "
            f"and has {', '.join(table.columns)}. Rename the columns."
        )
    for column in columns:
        if table.schema[column].is_nested():
            raise UserError(f"{split.origin}: '{column}' holds lists or records. Store one value a row.")
        try:
            table[column].cast(pl.String)
        except pl.exceptions.PolarsError:
            raise UserError(f"{split.origin}: '{column}' is not UTF-8 text. Store it as strings.") from None
    # Stripped because a decoder's head reads the last token, and only some SST-2 splits end in a space.
    texts = [pl.col(column).cast(pl.String).str.strip_chars().fill_null("") for column in text_columns]
    rows = table.select(
        id=pl.format(f"{name}:{{}}", pl.int_range(pl.len())),
        text=texts[0],
        text_pair=texts[1] if len(texts) == 2 else pl.lit(None, pl.String),
        label=_label_names(split, labels),
        **{column: pl.col(column).cast(pl.String) for column in extra_columns},
    )
    labelled = rows.drop_nulls("label")
    usable = labelled.filter(pl.col("text") != "", pl.col("text_pair").ne_missing(""))
    counts = {"unlabelled": len(rows) - len(labelled), "empty": len(labelled) - len(usable)}
    return usable, {"rows": len(usable)} | counts


def _label_names(split: Split, labels: Sequence[str]) -> pl.Series:
    declared = [canonical(name) for name in split.label_names or labels]
    if declared == [str(index) for index in range(len(labels))]:  # names that say no more than the ids
        declared = list(labels)
    if sorted(declared) != sorted(labels):
        raise UserError(
            f"{split.origin} calls its labels {', '.join(declared)}, but this source has "
            f"{', '.join(labels)}. Labels are matched by name: rename them."
        )
    meanings = {str(index): name for index, name in enumerate(declared)} | {name: name for name in labels}
    values = (
        split.table["label"].fill_nan(None) if split.table["label"].dtype.is_float() else split.table["label"]
    )
    values = values.cast(pl.String).str.strip_chars().str.to_lowercase().str.strip_suffix(".0")
    meanings |= {
        value: canonical(value) for value in values.drop_nulls().unique() if canonical(value) in labels
    }
    if unknown := sorted(set(values.drop_nulls()) - set(meanings) - set(NO_GOLD_LABEL)):
        known = ", ".join(f"{index} or {name}" for index, name in enumerate(declared))
        raise UserError(f"{split.origin} has the label '{unknown[0]}'. Use {known}; or -1 for no label.")
    return values.replace_strict(meanings, default=None, return_dtype=pl.String)
