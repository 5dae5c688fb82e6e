"""The two stages that take rows as a source has them: `training_set` and `evaluation_set`.

Each writes its rows to its job's folder, and returns facts for the job's manifest. A pair's *word overlap* is
the share of the hypothesis's words that are also in the premise. In MNLI, a high overlap predicts entailment,
and balancing removes that link from the training rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.cues.kinds.traits import overlaps
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.data.source_rows import without_texts_like
from shortcut_probe.errors import UserError, counted, suggest
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.rows.splits import class_names, class_numbers
from shortcut_probe.pipeline.settings import EvaluationSetSettings, TrainingSetSettings
from shortcut_probe.pipeline.store.artefacts import read_rows, task_labels, write_rows
from shortcut_probe.pipeline.store.manifest import inherited

OVERLAP_BINS = 100
ONLY_GROUP = "all"  # the `group` of rows that have no cue, so that their worst group is all of them
CLOSING_PUNCTUATION = r"""\s*[.!?]+["'”’)\]]*$"""  # noqa: RUF001  (with any quotes or brackets after it)


def training_set(job: Job, settings: TrainingSetSettings) -> dict[str, Any]:
    """Choose a run's training rows: a random sample, then a selection of that, then a fraction of that.

    The rows stay in their shuffled order and a fraction takes the front, so a smaller fraction is a subset of
    a larger one. Training rows that are also in another split of the fetched source are left out. If
    `settings.validation` asks for them, further rows become the set "validation".
    """
    labels = task_labels(job, settings.labels)
    available = trainable_rows(read_rows(job.input("source"))).with_columns(label=class_names(labels))
    if available.is_empty():
        raise UserError(
            f"Every training row of {job.input('source').name} is also in another of its files, so none can "
            "be trained on. Name a file with other rows as `train`."
        )
    if (settings.rows or 0) > len(available):
        raise UserError(
            f"sizes.train is {settings.rows:,}, but {job.input('source').name} has {len(available):,} rows. "
            "Lower it."
        )
    rng = np.random.default_rng(settings.seed)
    shuffled = available[rng.permutation(len(available))]
    rows, validation = _sample_and_validation(shuffled, settings)

    facts: dict[str, Any] = {}
    if settings.selection != "all":
        sample = with_overlap_bins(rows)
        balanced = balance_labels(sample)
        if settings.selection == "balanced":
            # Shuffled again, since the front of the balanced rows is still biased.
            rows = balanced[rng.permutation(len(balanced))]
        else:
            rows = sample.head(len(balanced))
        facts["overlap"] = {"before": _overlap_histogram(sample), "after": _overlap_histogram(rows)}

    rows = rows.head(round(settings.fraction * len(rows)))
    if rows["label"].n_unique() < len(labels):
        raise UserError(
            f"The selection '{settings.selection}' at the fraction {settings.fraction:g} leaves "
            f"{len(rows)} training rows, which lack a label. Raise sizes.train or the fraction."
        )
    columns = ("id", "text", "text_pair", class_numbers(labels))
    table = rows.select(pl.lit("train").alias("set"), *columns)
    if settings.validation:
        validation = validation.select(pl.lit("validation").alias("set"), *columns)
        table = pl.concat([table, validation]).with_columns(group=pl.lit(ONLY_GROUP))
    write_rows(job, table)
    return facts | {"rows": len(rows)}


def trainable_rows(source: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of a source's train split whose texts are in none of its other splits."""
    return _without_texts_of(source.filter(split="train"), source.filter(pl.col("split") != "train"))


def _sample_and_validation(
    shuffled: pl.DataFrame, settings: TrainingSetSettings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the sample to select from, from the front of the rows, and the validation rows from the back.

    The two share no text. A sample with a size is drawn first, and one without gets what validation leaves.
    """
    wanted = settings.validation
    if settings.rows is None:
        if wanted >= len(shuffled):
            raise UserError(
                f"sizes.validation is {wanted:,}, which leaves none of the {len(shuffled):,} training rows "
                "to train on. Lower it."
            )
        validation = shuffled.tail(wanted)
        return without_texts_like(shuffled, validation), validation

    sample = shuffled.head(settings.rows)
    spare = without_texts_like(shuffled, sample) if wanted else shuffled.clear()
    if len(spare) < wanted:
        raise UserError(
            f"sizes.validation is {wanted:,}, but sizes.train = {settings.rows:,} leaves {len(spare):,} rows "
            "with other texts. Lower either, or set sizes.train to `all`, which sets these rows aside first."
        )
    return sample, spare.tail(wanted)


def with_overlap_bins(rows: pl.DataFrame) -> pl.DataFrame:
    """Add the column `bin`, each pair's word overlap in whole percent, rounded down. Bin 99 includes 100%."""
    # The small addition is there because 0.29 * 100 is just under 29 in floating point.
    bins = [min(int(share * OVERLAP_BINS + 1e-9), OVERLAP_BINS - 1) for share in overlaps(rows)]
    return rows.with_columns(bin=pl.Series(bins))


def balance_labels(rows: pl.DataFrame) -> pl.DataFrame:
    """In each bin of overlap, keep the first rows of every label, as many as the bin's rarest label has.

    A bin that lacks one of the labels is dropped.
    """
    with_counts = rows.with_columns(count=pl.len().over("bin", "label"))
    has_every_label = pl.col("label").n_unique().over("bin") == rows["label"].n_unique()
    position = pl.int_range(pl.len()).over("bin", "label")
    return with_counts.filter(has_every_label, position < pl.col("count").min().over("bin")).drop("count")


def _overlap_histogram(rows: pl.DataFrame) -> list[tuple[int, str, int]]:
    """Count the rows in ten bins, as (the bin's lowest overlap in percent, label, rows)."""
    return rows.group_by(pl.col("bin") // 10 * 10, "label").len().sort("bin", "label").rows()


def _without_texts_of(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows whose text, or pair of texts, is also among the other rows."""
    return rows.join(others, ["text", "text_pair"], "anti", nulls_equal=True, maintain_order="left")


def evaluation_set(job: Job, settings: EvaluationSetSettings) -> dict[str, Any]:
    """Build one evaluation set. For a user's own task, its training rows and pool rows are left out."""
    source = read_rows(job.input("source")).with_columns(pl.col("label").replace(settings.labels))
    notes = inherited(job, "notes")
    if settings.split:
        source = source.filter(split=settings.split)
    if settings.subcase:
        columns = other_columns(source)
        if settings.subcase not in columns:
            fix = suggest(settings.subcase, columns) if columns else "It has only its texts and label."
            raise UserError(f"challenge_sets.{settings.set}: there is no column '{settings.subcase}'. {fix}")
        source = source.with_columns(subcase=columns[settings.subcase])
    if "source_trained" in job.inputs:
        task_rows = read_rows(job.input("source_trained"))
        for split, kind in (("train", "training"), ("pool", "pool")):
            unseen = _without_texts_of(source, task_rows.filter(split=split))
            if dropped := len(source) - len(unseen):
                seen = counted(dropped, f"row is also a {kind} row", f"rows are also {kind} rows")
                notes.append(f"{settings.set}: {seen}, and not scored.")
            source = unseen
    rows = evaluation_rows(source, settings.set, settings.suffixes, settings.rows)
    if rows["label"].n_unique() < 2 or rows["premise"].n_unique() < 2:
        raise UserError(
            f"The {len(rows):,} rows of the set {settings.set} have one label or one premise, so no "
            "probe can be cross-validated on them. Raise its size under `sizes`, or add rows to its file."
        )
    write_rows(job, rows)
    return {"rows": len(rows), "source_rows": len(source), "notes": notes}


def evaluation_rows(
    source: pl.DataFrame, name: str, suffixes: Sequence[str], size: int | None
) -> pl.DataFrame:
    """Return a sample of `size` rows, or all with None, with a suffix added to each of their two texts.

    The sample is the same for every seed, and for every set that is built from the same rows. The column
    `premise` numbers the distinct first texts, so that folds can keep their rows together.
    """
    if size is not None:
        sampled = np.random.default_rng(0).permutation(len(source))[:size]
        source = source[np.sort(sampled)]
    optional_columns = {
        column: pl.col(column) if column in source else pl.lit(None, pl.String)
        for column in ("heuristic", "subcase")
    }
    return source.select(
        set=pl.lit(name),
        id="id",
        text=_with_suffix(pl.col("text"), suffixes[0]),
        text_pair=_with_suffix(pl.col("text_pair"), suffixes[1]),
        label="label",
        premise=pl.col("text").rank("dense").cast(pl.Int64),
        **optional_columns,
    )


def _with_suffix(text: pl.Expr, suffix: str) -> pl.Expr:
    """Put a Stress Test's suffix before the closing punctuation, as in "He ran and true is true."."""
    if not suffix:
        return text
    punctuation = text.str.extract(CLOSING_PUNCTUATION, 0).fill_null("").str.strip_chars()
    return text.str.replace(CLOSING_PUNCTUATION, "") + suffix + punctuation
