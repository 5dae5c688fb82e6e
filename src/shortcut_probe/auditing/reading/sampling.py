"""Drawing the rows that an audit scores, in an order that its seed fixes.

Labelled rows are simply shuffled. Production's texts are weighted by how often each occurs.
"""

import numpy as np
import polars as pl

from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.auditing.reading.to_label import WEIGHT, random_sample
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.errors import counted


def shuffled(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Return the rows in the random order of this seed."""
    return rows[np.random.default_rng(seed).permutation(len(rows))]


def production_rows(request: Request, files: dict[str, LabelledFile], notes: list[str]) -> pl.DataFrame:
    """Return the distinct texts of production in a random order, sampled down to --max-rows.

    Beside the file's columns, `repeats` is how often a text occurs. For a text of the user's random sample,
    `label` is their label and `stands_for` its sampling weight; for any other text they are null and 0.
    """
    file = files["unlabelled"]
    rows = file.rows.with_columns(repeats=pl.len().over(TEXT_COLUMNS).cast(pl.Float64))
    rows = rows.unique(TEXT_COLUMNS, keep="first", maintain_order=True)
    copies = len(file.rows) - len(rows)
    if copies:
        repeat = counted(copies, "row repeats", "rows repeat")
        notes.append(f"In {file.name}, {repeat} an earlier text. Each text counts as often as it occurs.")
    rows = shuffled(rows, request.seed)

    if "labelled" in files:
        sample = (
            random_sample(files["labelled"])
            .unique(TEXT_COLUMNS, keep="first")
            .select(*TEXT_COLUMNS, "label", WEIGHT)
        )
        rows = rows.drop("label").join(sample, TEXT_COLUMNS, "left", nulls_equal=True, maintain_order="left")
        rows = rows.select(*file.rows.columns, "repeats", pl.col(WEIGHT).fill_null(0.0))
    else:
        rows = rows.with_columns(pl.lit(0.0).alias(WEIGHT))
    if len(rows) <= request.max_rows:
        return rows
    notes.append(f"The audit used a random {request.max_rows:,} of the {len(rows):,} texts of --unlabelled.")
    return _priority_sample(rows, request.max_rows)


def _priority_sample(rows: pl.DataFrame, size: int) -> pl.DataFrame:
    """Keep `size` of the shuffled texts by priority sampling, in which a frequent text is likelier to stay.

    `repeats` becomes each text's weight among those that are kept, so that weighted means still estimate
    production's. Texts that the user labelled are always kept, even if there are more than `size` of them.
    """
    # The rows are shuffled, so a row's position, from 0 to 1, serves as its uniform random number.
    positions = np.arange(1, len(rows) + 1) / len(rows)
    ranks = positions / rows["repeats"].to_numpy()  # the lowest are kept
    chance_of_a_single_text = np.sort(ranks)[size]
    rows = rows.with_columns((pl.col("repeats") * chance_of_a_single_text).clip(lower_bound=1))
    is_labelled = rows[WEIGHT].to_numpy() > 0
    labelled_first = np.lexsort((ranks, ~is_labelled))
    kept = labelled_first[: max(size, int(is_labelled.sum()))]
    return rows[np.sort(kept)]
