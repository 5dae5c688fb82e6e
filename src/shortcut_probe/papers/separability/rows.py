"""The stages that choose rows: evaluation sets, and training rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.cues.scales import overlaps
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.errors import UserError, counted, suggest
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.store.artefacts import read_rows, write_rows
from shortcut_probe.pipeline.store.manifest import inherited

from .config import EvaluationSetSettings, TrainingSetSettings

BINS = 100


# Closing punctuation, and any quotes or brackets after it.
ENDING = r"""\s*[.!?]+["'”’)\]]*$"""  # noqa: RUF001


def with_suffix(text: pl.Expr, suffix: str) -> pl.Expr:
    """The Stress Test's rule: "He ran." becomes "He ran and true is true."."""
    if not suffix:
        return text
    return text.str.replace(ENDING, "") + suffix + text.str.extract(ENDING, 0).fill_null("").str.strip_chars()


def evaluation_rows(
    source: pl.DataFrame, name: str, suffixes: Sequence[str], size: int | None
) -> pl.DataFrame:
    """A sample is the same for every seed, and for every set that is built from the same rows."""
    if size is not None:
        source = source[np.sort(np.random.default_rng(0).permutation(len(source))[:size])]
    extra = {
        column: pl.col(column) if column in source else pl.lit(None, pl.String)
        for column in ("heuristic", "subcase")
    }
    return source.select(
        set=pl.lit(name),
        id="id",
        text=with_suffix(pl.col("text"), suffixes[0]),
        text_pair=with_suffix(pl.col("text_pair"), suffixes[1]),
        label="label",
        premise=pl.col("text").rank("dense").cast(pl.Int64),  # folds keep these together
        **extra,
    )


def with_overlap_bins(rows: pl.DataFrame) -> pl.DataFrame:
    """Bin 88 is [88%, 89%). The last one includes 100%."""
    shares = overlaps(rows)
    # 0.29 * 100 is just under 29 in floating point.
    return rows.with_columns(bin=pl.Series([min(int(share * BINS + 1e-9), BINS - 1) for share in shares]))


def balanced(rows: pl.DataFrame) -> pl.DataFrame:
    """In each bin, the first rows of every label, as many as the rarest label has."""
    label, classes = pl.col("label"), rows["label"].n_unique()
    sized = rows.with_columns(count=pl.len().over("bin", "label"))
    is_complete = label.n_unique().over("bin") == classes
    is_early = pl.int_range(pl.len()).over("bin", "label") < pl.col("count").min().over("bin")
    return sized.filter(is_complete & is_early).drop("count")


def training_set(job: Job, settings: TrainingSetSettings) -> dict[str, Any]:
    """Choose the training rows of a separability run."""
    source = read_rows(job.input("source"))
    source = _without(source.filter(split="train"), source.filter(pl.col("split") != "train"))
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


def _without(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    return rows.join(others, ["text", "text_pair"], "anti", nulls_equal=True, maintain_order="left")


def _histogram(rows: pl.DataFrame) -> list[tuple[int, str, int]]:
    """In tenths: (lowest overlap in percent, label, rows)."""
    return rows.group_by(pl.col("bin") // 10 * 10, "label").len().sort("bin", "label").rows()


def evaluation_set(job: Job, settings: EvaluationSetSettings) -> dict[str, Any]:
    """Build one evaluation set of the separability study."""
    source, notes = read_rows(job.input("source")), inherited(job, "notes")
    source = source.with_columns(pl.col("label").replace(settings.labels))
    if settings.split:
        source = source.filter(split=settings.split)
    if settings.subcase:
        if settings.subcase not in (others := other_columns(source)):
            fix = suggest(settings.subcase, others) if others else "It has only its texts and label."
            raise UserError(f"challenge_sets.{settings.set}: there is no column '{settings.subcase}'. {fix}")
        source = source.with_columns(subcase=others[settings.subcase])
    if "source_trained" in job.inputs:
        unseen = _without(source, read_rows(job.input("source_trained")).filter(split="train"))
        if len(unseen) < len(source):
            seen = counted(
                len(source) - len(unseen), "row is also a training row", "rows are also training rows"
            )
            notes.append(f"{settings.set}: {seen}, and not scored.")
        source = unseen
    rows = evaluation_rows(source, settings.set, settings.suffixes, settings.rows)
    if min(rows["label"].n_unique(), rows["premise"].n_unique()) < 2:
        raise UserError(
            f"The {len(rows):,} rows of the set {settings.set} have one label or one premise, so no "
            "probe can be cross-validated on them. Raise its size, or add rows to its file."
        )
    write_rows(job, rows)
    return {"rows": len(rows), "source_rows": len(source), "notes": notes}
