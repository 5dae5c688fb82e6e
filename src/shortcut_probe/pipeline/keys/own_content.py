"""Reading a user's rows and running their cue function, to learn what a study's jobs will really get."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import polars as pl

from shortcut_probe.data.reading.labelled import fingerprint_of
from shortcut_probe.errors import UserError
from shortcut_probe.papers.entanglement.settings import DatasetSettings
from shortcut_probe.papers.entanglement.stages import drawn_sets
from shortcut_probe.pipeline.config.own import OwnShortcut, OwnSource
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.keys.identities import Identities, Identity
from shortcut_probe.pipeline.keys.settings import FetchSettings, Variant
from shortcut_probe.pipeline.stages.fetch import read_own, read_source
from shortcut_probe.pipeline.store.artefacts import ROWS, cue_fingerprint, make_shortcut, read_rows
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest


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


def earlier_source(identities: Identities, content: str) -> Identity | None:
    for folder, settings in identities.unrecorded("fetch_data"):
        if (
            "options" in settings
            and (folder / ROWS).exists()
            and fingerprint_of(read_rows(folder)) == content
        ):
            return settings
    return None


def function_content(cue: OwnShortcut, source: Job) -> str:
    return cue_fingerprint(cue, _rows(source))


def earlier_cue(identities: Identities, cue: OwnShortcut, source: Job) -> Identity | None:
    """One whose data sets are just what this cue gives."""
    data_sets: dict[str, list[tuple[Path, Identity]]] = defaultdict(list)
    for folder, settings in identities.unrecorded("dataset", lambda settings: settings["shortcut"]):
        if settings["source"] == source.key and "code" in settings["shortcut"] and (folder / ROWS).exists():
            data_sets[str(settings["shortcut"])].append((folder, settings))
    for found in data_sets.values():
        shortcut = found[0][1]["shortcut"]
        if OwnShortcut(**shortcut["options"]).without_function() == cue.without_function():
            with suppress(UserError):
                if not cue.functions or all(_is_drawn_alike(*entry, cue, _rows(source)) for entry in found):
                    return dict(shortcut)
    return None


def _is_drawn_alike(folder: Path, settings: Identity, cue: OwnShortcut, source: pl.DataFrame) -> bool:
    ours = DatasetSettings(**settings | {"shortcut": settings["shortcut"] | {"options": cue.model_dump()}})
    labels = ours.labels or read_manifest(folder)["labels"]
    return drawn_sets(source, labels, ours.shortcut, ours)[0].equals(read_rows(folder))


def _rows(source: Job) -> pl.DataFrame:
    if is_done(source) and source.path(ROWS).exists():
        return read_rows(Path(source.folder))
    return read_source(source, FetchSettings(**source.settings))[0]
