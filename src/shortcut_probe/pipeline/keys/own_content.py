"""Read a user's rows and run their cue functions while a study is planned, to learn what its jobs will get.

This module needs polars, so planning imports it only for a study that has such things. The functions that
return text are called through `Identities.compute_once`, which saves their results with the config.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.reading.labelled import fingerprint_of
from shortcut_probe.pipeline.config.own import OwnShortcut, OwnSource
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import NATURAL, ROWS
from shortcut_probe.pipeline.settings import FetchSettings, Variant
from shortcut_probe.pipeline.store.artefacts import cue_fingerprint, make_shortcut, read_rows
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest
from shortcut_probe.pipeline.store.sources import read_own_source, read_source


def source_hash(name: str, source: OwnSource) -> str:
    """Read a user's source, and return the fingerprint of its rows."""
    rows, _ = read_own_source(name, source)
    return fingerprint_of(rows)


def source_shape(name: str, source: OwnSource) -> str:
    """Read a user's source. Return as JSON the fields of `Source` that a built-in source declares."""
    rows, facts = read_own_source(name, source)
    rows_by_split = dict(rows["split"].value_counts().iter_rows())
    text_columns = ["text"] if rows["text_pair"].has_nulls() else ["text", "text_pair"]
    return json.dumps(
        {"labels": facts["labels"], "published_rows": rows_by_split, "text_columns": text_columns}
    )


def agreeing_share(variant: Variant, labels: list[str], source: Job) -> str:
    """Return the share of a source's training rows in which a cue points at the label, to two decimals.

    `labels` is empty for a user's own source, whose labels are read with its rows.
    """
    rows, facts = read_source(source, FetchSettings(**source.settings))
    train = rows.filter(split="train")
    labels = labels or facts["labels"]
    shortcut = make_shortcut(variant, train, labels)
    cue_value_by_label = dict(zip(labels, shortcut.sides(labels), strict=True))
    agreeing_values = train["label"].replace_strict(cue_value_by_label, default=cue_value_by_label[labels[0]])
    share = (shortcut.values(train) == agreeing_values).sum() / len(train)
    return f"{share:.2f}"


def has_rows(content: str, folder: Path) -> bool:
    """Return whether the rows in a job's folder have this fingerprint."""
    return fingerprint_of(read_rows(folder)) == content


def cue_results_hash(cue: OwnShortcut, source: Job) -> str:
    """Run a cue's functions on the rows of a `fetch_data` job, and return a hash of what they return."""
    return cue_fingerprint(cue, _source_rows(source))


def gives_same_sets(
    cue: OwnShortcut,
    source: Job,
    draw_sets: Callable[..., pl.DataFrame],
    folder: Path,
    settings: dict[str, Any],
) -> bool:
    """Return whether a cue gives the rows of the cached `dataset` job that has this folder and settings.

    Earlier releases recorded no hash of what a cue's function returns, so the rows are drawn again to tell.
    """
    cached_cue = OwnShortcut(**settings["shortcut"]["options"])
    if cached_cue.without_function() != cue.without_function():
        return False
    if not cue.functions:
        return True
    if settings["ratio"] == NATURAL:  # these rows cannot be drawn from the source alone
        return False
    with_this_cue = settings | {"shortcut": settings["shortcut"] | {"options": cue.model_dump()}}
    labels = settings["labels"] or read_manifest(folder)["labels"]
    return draw_sets(_source_rows(source), labels, with_this_cue).equals(read_rows(folder))


def _source_rows(source: Job) -> pl.DataFrame:
    """Return the rows of a `fetch_data` job, from the cache if it has run, and otherwise from its source."""
    if is_done(source) and source.path(ROWS).exists():
        return read_rows(Path(source.folder))
    rows, _ = read_source(source, FetchSettings(**source.settings))
    return rows
