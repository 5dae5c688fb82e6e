"""The file of rows to label, as it goes out and as it comes back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from shortcut_probe.data.reading.labelled import LabelledFile, other_columns
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.targets import read_labelled
from shortcut_probe.data.repeats import TEXTS
from shortcut_probe.errors import UserError

WEIGHT = "stands_for"
FORMULA = r"'*\s*[=+@-]"
MAX_CHARACTERS = 30_000  # a spreadsheet's cell holds little more


def to_label_file(rows: Sequence[dict[str, Any]]) -> str:
    """With a byte order mark, for Excel. The model's answers are left out, so that they sway nobody."""
    texts = [name for name in TEXTS if rows[0][name] is not None]
    table = pl.DataFrame(rows).select(
        "row",
        pl.col(texts).str.head(MAX_CHARACTERS).str.replace(f"^({FORMULA})", "'$1"),
        pl.lit(None, pl.String).alias("label"),
        pl.col(f"^{WEIGHT}$"),
    )
    return table.write_csv(include_bom=True)


def read_given_back(source: Any, options: ReadOptions, texts: int) -> LabelledFile:
    own = ReadOptions(TEXTS[:texts], "label", options.no_label, target=options.target)
    file = read_labelled(source, own, role="labelled")
    rows = file.rows.select("row", pl.col(TEXTS).str.replace(f"^'({FORMULA})", "$1"), "label")
    if column := other_columns(file.rows).get(WEIGHT):
        weights = file.rows[column].str.replace(",", ".").cast(pl.Float64, strict=False)
        rows = rows.with_columns(weights.alias(WEIGHT))
    return replace(file, rows=rows)


def is_a_sample(file: LabelledFile) -> bool:
    """Only then do its labels say how accurate the model is. Any labelled rows will do to train on."""
    return WEIGHT in file.rows and file.rows[WEIGHT].fill_null(0).is_between(1, 1e9).all()


def require_sample(file: LabelledFile) -> None:
    if not is_a_sample(file):
        raise UserError(
            f"{file.name} needs its column {WEIGHT} as the audit wrote it, since that says how the rows were "
            "chosen. Fill in the label column of to_label.csv, and change nothing else."
        )
