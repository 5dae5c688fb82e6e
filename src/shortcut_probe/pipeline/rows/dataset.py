"""The `dataset` stage, which draws and stores every set of rows that the runs with one cue use."""

from functools import partial
from typing import Any

import polars as pl
from pydantic import TypeAdapter

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.errors import UserError, prefix_errors
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import NATURAL
from shortcut_probe.pipeline.rows.cue_sets import Sizes, build_natural_sets, build_sets, require_repair_rows
from shortcut_probe.pipeline.rows.plain_sets import trainable_rows
from shortcut_probe.pipeline.settings import DatasetSettings, Variant
from shortcut_probe.pipeline.store.artefacts import (
    current_shortcut,
    make_shortcut,
    read_rows,
    task_labels,
    write_rows,
)
from shortcut_probe.pipeline.store.manifest import read_manifest


def dataset(job: Job, settings: DatasetSettings) -> dict[str, Any]:
    """Draw and store every set of rows for one source, shortcut, ratio and seed."""
    source = read_rows(job.input("source"))
    source_name = read_manifest(job.input("source"))["settings"]["source"]
    labels = task_labels(job, settings.labels)
    with prefix_errors(source_name):
        shortcut = current_shortcut(job, settings.shortcut, source)
        if settings.ratio == NATURAL:
            training = read_rows(job.input("source_trained")).filter(set="train")
            sets, facts = build_natural_sets(
                source,
                labels,
                partial(make_shortcut, shortcut),
                training.select("id", "text", "text_pair", "label"),
                # A built-in source's training rows may be fetched alone, and then none is left out of them.
                source.filter(split="train") if source_name in SOURCES else trainable_rows(source),
                settings.seed,
                _sizes(settings),
                settings.edits,
            )
        else:
            sets, facts = draw_sets(source, labels, shortcut, settings)
        if facts["rows"]["train"] < settings.min_train_rows:
            raise UserError(
                f"a run on {facts['rows']['train']:,} training rows would end before cdre.warmup_steps, so "
                "the regulariser would never act. Lower cdre.warmup_steps, or raise training.epochs."
            )
        if settings.refits:
            require_repair_rows(sets, labels, facts["edited"])
    write_rows(job, sets)
    return facts | {"labels": labels}


def draw_sets(
    source: pl.DataFrame, labels: list[str], shortcut: Variant, settings: DatasetSettings
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return the table of sets that a `dataset` job with a numeric ratio stores, and its manifest's facts."""
    make = partial(make_shortcut, shortcut)
    ratio = float(settings.ratio)
    return build_sets(source, labels, make, ratio, settings.seed, _sizes(settings), settings.edits)


def _sizes(settings: DatasetSettings) -> Sizes:
    return TypeAdapter(Sizes).validate_python(settings.sizes | {"random_draws": settings.random_draws})
