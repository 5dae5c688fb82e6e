"""Reading a user's rows and running their cue function, to learn what a study's jobs will really get."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.reading.labelled import fingerprint_of
from shortcut_probe.pipeline.config.own import OwnShortcut, OwnSource
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import FetchSettings, Variant
from shortcut_probe.pipeline.store.artefacts import ROWS, cue_fingerprint, make_shortcut, read_rows
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest
from shortcut_probe.pipeline.store.sources import read_own, read_source


def source_content(name: str, source: OwnSource) -> str:
    return fingerprint_of(read_own(name, source)[0])


def source_shape(name: str, source: OwnSource) -> str:
    """What a built-in source declares, as JSON."""
    rows, facts = read_own(name, source)
    shape = {"labels": facts["labels"], "published_rows": dict(rows["split"].value_counts().iter_rows())}
    return json.dumps(shape | {"text_columns": ["text", "text_pair"][: 2 - rows["text_pair"].has_nulls()]})


def agreeing_share(variant: Variant, labels: list[str], source: Job) -> str:
    """The share of the source's training rows in which the cue points at the label."""
    rows, facts = read_source(source, FetchSettings(**source.settings))
    train, labels = rows.filter(split="train"), labels or facts["labels"]
    shortcut = make_shortcut(variant, train, labels)
    sides = dict(zip(labels, shortcut.sides(labels), strict=True))
    concepts = train["label"].replace_strict(sides, default=sides[labels[0]])
    return f"{(shortcut.values(train) == concepts).sum() / len(train):.2f}"


def has_rows(content: str, folder: Path) -> bool:
    """Return whether the rows in a job's folder have this fingerprint."""
    return fingerprint_of(read_rows(folder)) == content


def function_content(cue: OwnShortcut, source: Job) -> str:
    return cue_fingerprint(cue, _rows(source))


def gives_same_sets(
    cue: OwnShortcut,
    source: Job,
    draw_sets: Callable[..., pl.DataFrame],
    folder: Path,
    settings: dict[str, Any],
) -> bool:
    """Return whether a cue gives the rows of the cached `dataset` job that has this folder and settings."""
    cached_cue = OwnShortcut(**settings["shortcut"]["options"])
    if cached_cue.without_function() != cue.without_function():
        return False
    if not cue.functions:
        return True
    with_this_cue = settings | {"shortcut": settings["shortcut"] | {"options": cue.model_dump()}}
    labels = settings["labels"] or read_manifest(folder)["labels"]
    return draw_sets(_rows(source), labels, with_this_cue).equals(read_rows(folder))


def _rows(source: Job) -> pl.DataFrame:
    if is_done(source) and source.path(ROWS).exists():
        return read_rows(Path(source.folder))
    return read_source(source, FetchSettings(**source.settings))[0]
