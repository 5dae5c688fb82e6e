"""The corrected training rows, and the file that holds them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from shortcut_probe.cues.redrawing import cue_values, redrawn
from shortcut_probe.data.reading.labelled import LabelledFile, other_columns
from shortcut_probe.effects.contrasts import Target, editable
from shortcut_probe.files import atomic
from shortcut_probe.stats import resampled, unbiasing_weights

MAX_GROWTH = 3


def unedited_values(rows: pl.DataFrame, targets: Sequence[Target]) -> np.ndarray | None:
    cues = [target.cue for target in targets if not target.is_edited]
    return cue_values(rows, cues) if cues else None


def corrected(rows: pl.DataFrame, targets: Sequence[Target]) -> pl.DataFrame:
    """Editable cues are redrawn. For the others, the rows that conflict with them are repeated."""
    if (values := unedited_values(rows, targets)) is not None:
        weights, rng = unbiasing_weights(rows["label"].to_numpy(), values), np.random.default_rng(0)
        size = int(np.ceil(min(weights.sum() / weights.min(), MAX_GROWTH * len(rows))))
        rows = rows[rng.permutation(resampled(weights, size, rng))]
    return redrawn(rows, editable(targets))


def write_rows(rows: pl.DataFrame, file: LabelledFile, labels: Mapping[str, str], path: Path) -> None:
    """With the user's names for the columns and, by `labels`, for the labels."""
    columns = dict(zip(file.text_columns, ("text", "text_pair"), strict=False))
    columns |= {file.label_column: "label"} | other_columns(rows)
    table = rows.with_columns(pl.col("label").replace(dict(labels))).select(
        pl.col(ours).alias(name) for name, ours in columns.items()
    )
    with atomic(path) as partial:
        header = _as_text(pl.Series(table.columns))
        pl.DataFrame(dict(zip(header, map(_as_text, table), strict=True))).write_csv(partial)


def _as_text(cells: pl.Series) -> pl.Series:
    """A space keeps a spreadsheet from running a cell as a formula, and changes less than a quote would."""
    is_formula = cells.str.contains("^[=+@-]") & cells.cast(pl.Float64, strict=False).is_null()
    return (" " + cells).zip_with(is_formula, cells).alias(cells.name)
