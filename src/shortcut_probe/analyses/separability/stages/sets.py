"""The stages that choose rows."""

from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.analyses.separability.rows import balanced, evaluation_rows, with_overlap_bins
from shortcut_probe.analyses.separability.settings import EvaluationSetSettings, TrainingSetSettings
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.stages.artefacts import read_rows, write_rows


def training_set(job: Job, settings: TrainingSetSettings) -> dict[str, Any]:
    """Choose the training rows of a separability run."""
    source = read_rows(job.input("source"))
    size, labels, facts = settings.rows or len(source), settings.labels, {}
    if size > len(source):
        raise UserError(
            f"sizes.train is {size:,}, but {job.input('source').name} has {len(source):,} rows. Lower it."
        )
    rng = np.random.default_rng(settings.seed)
    rows = source[rng.permutation(len(source))[:size]]
    if settings.selection != "all":
        pool = with_overlap_bins(rows)
        even = balanced(pool)
        # Shuffled again, since the front of `even` is still biased, and a fraction takes the front.
        rows = even[rng.permutation(len(even))] if settings.selection == "balanced" else pool.head(len(even))
        facts["overlap"] = {"before": _histogram(pool), "after": _histogram(rows)}
    rows = rows.head(round(settings.fraction * len(rows)))
    if rows["label"].n_unique() < len(labels):
        raise UserError(
            f"The selection '{settings.selection}' at the fraction {settings.fraction:g} leaves "
            f"{len(rows)} training rows, which lack a label. Raise sizes.train or the fraction."
        )
    numbers = pl.col("label").replace_strict({name: index for index, name in enumerate(labels)})
    write_rows(job, rows.select(pl.lit("train").alias("set"), "id", "text", "text_pair", numbers))
    return facts | {"rows": len(rows)}


def _histogram(rows: pl.DataFrame) -> list[tuple[int, str, int]]:
    """In tenths: (lowest overlap in percent, label, rows)."""
    return rows.group_by(pl.col("bin") // 10 * 10, "label").len().sort("bin", "label").rows()


def evaluation_set(job: Job, settings: EvaluationSetSettings) -> dict[str, Any]:
    """Build one evaluation set of the separability study."""
    source = read_rows(job.input("source"))
    rows = evaluation_rows(source, settings.set, settings.suffixes, settings.rows)
    if min(rows["label"].n_unique(), rows["premise"].n_unique()) < 2:
        raise UserError(
            f"The {len(rows):,} rows of the set {settings.set} have one label or one premise, so no "
            "probe can be cross-validated on them. Raise its size, or add rows to its file."
        )
    write_rows(job, rows)
    return {"rows": len(rows), "source_rows": len(source)}
