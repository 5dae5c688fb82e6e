"""The stages that bring models and data into the cache."""

import logging
from dataclasses import asdict
from functools import partial
from pkgutil import resolve_name
from typing import Any

import polars as pl

from shortcut_probe.data.own_source import own_rows
from shortcut_probe.data.public import read_split, repository_tables, with_our_names
from shortcut_probe.data.reading.labelled import fingerprint_of
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.tables import read_table
from shortcut_probe.data.reading.targets import read_labelled
from shortcut_probe.data.repeats import Distinct, shared_rows
from shortcut_probe.data.sources import SOURCES, Source
from shortcut_probe.errors import UserError, about, counted
from shortcut_probe.hub import dataset_commit, download_model
from shortcut_probe.hub_ids import is_data_set_id
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.config.own import OwnSource
from shortcut_probe.pipeline.estimates.model_size import ModelSize
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.keys.origins import require_same, wanted_splits
from shortcut_probe.pipeline.keys.settings import FetchSettings
from shortcut_probe.pipeline.store.artefacts import RANDOM_MODEL, write_rows

logger = logging.getLogger(__name__)


def fetch_model(job: Job, settings: FetchSettings) -> dict[str, Any]:
    """Download a model and record its commit."""
    if job.context.folder:  # its content is in the key already
        return {}
    repository, revision = settings.id, settings.revision
    if settings.random:
        from shortcut_probe.models.random_weights import save_random_model  # brings torch in

        save_random_model(SHAPES[repository], job.path(RANDOM_MODEL))
        return {"notes": [f"{repository} has random weights here, so its results mean nothing."]}
    folder = download_model(repository, revision)
    commit, size = folder.name, ModelSize.read(folder)
    return {
        "size": size and asdict(size),
        "commit": commit,
        "commits": [[job.key, f"{repository} at {revision}", commit]],
    }


def fetch_data(job: Job, settings: FetchSettings) -> dict[str, Any]:
    """Bring a source's rows into the cache, in one form wherever they came from."""
    rows, facts = read_source(job, settings)
    write_rows(job, rows)
    for note in facts["notes"] if job.context.own else []:
        logger.info(note)
    return facts


def read_source(job: Job, settings: FetchSettings) -> tuple[pl.DataFrame, dict[str, Any]]:
    if job.context.source:
        rows, facts = read_own(settings.source, keys := OwnSource(**job.context.source))
        require_same(" or ".join(keys.paths.values()), job.context.content, fingerprint_of(rows))
        return rows, facts
    source = SOURCES[settings.source]
    required, optional = wanted_splits(settings.source, settings.splits)
    tables, commit = _tables(job, settings, source, required, optional)
    files = {}
    for split, table in tables.items():
        with about((job.context.paths or {}).get(split, f"{source.title}, split {split}")):
            files[split] = read_split(split, table, source)
            if files[split].rows.is_empty() and split in required:
                raise UserError("it has no row with both a text and a label. Check its columns.")
    counts = {
        split: {"rows": len(file.rows), "unlabelled": file.unlabelled, "empty": file.empty}
        for split, file in files.items()
    }
    notes = _notes(source, counts)
    if source.hub and source.hub.note and settings.id == source.hub.id:
        notes.append(source.hub.note)
    origin = f"{source.title} at {settings.revision}"
    facts = {"splits": counts, "commits": [[job.key, origin, commit]] if commit else [], "notes": notes}
    return pl.concat(file.rows for file in files.values()), facts


def read_own(name: str, keys: OwnSource) -> tuple[pl.DataFrame, dict[str, Any]]:
    paths = keys.paths
    commits = {split: dataset_commit(path, "main") for split, path in paths.items() if is_data_set_id(path)}
    options = partial(
        ReadOptions,
        keys.text or (),
        keys.label,
        keys.no_label,
        keys.encoding,
        target=keys.target,
        threshold=keys.threshold,
    )
    parts = {"train": keys.part, "validation": keys.validation_part}
    files = {
        split: read_labelled(path, options(parts[split]), commits.get(split)) for split, path in paths.items()
    }
    notes = [
        f"{name}, {split}: {' '.join([*file.account(), *Distinct.of(file.rows).notes()])}"
        for split, file in files.items()
    ]
    if "validation" in files and (shared := shared_rows(files["train"].rows, files["validation"].rows)):
        notes.append(
            f"{name}: {len(shared):,} training rows are also validation rows, and are not trained on."
        )
    return own_rows(files, keys.validation_share), {"labels": list(files["train"].labels), "notes": notes}


def _notes(source: Source, counts: dict[str, dict[str, int]]) -> list[str]:
    notes = []
    if source.generator:
        notes.append(f"The {source.title} are generated by the package. They are not real data.")
    for split, found in counts.items():
        if found["unlabelled"] or found["empty"]:
            notes.append(
                f"{source.title}, {split}: left out {counted(found['unlabelled'], 'row')} with no label and "
                f"{found['empty']:,} with no text."
            )
        if found["rows"] < (published := source.published_rows.get(split, 0)):
            notes.append(
                f"{source.title}, {split}: the data holds {found['rows']:,} of the published {published:,} "
                "rows."
            )
    return notes


def _tables(
    job: Job, settings: FetchSettings, source: Source, required: list[str], optional: list[str]
) -> tuple[dict[str, pl.DataFrame], str | None]:
    if source.generator:
        return resolve_name(source.generator)(), None
    assert source.hub
    if job.context.paths:
        tables = {}
        for split, path in job.context.paths.items():
            with about(path):
                tables[split] = with_our_names(read_table(path, ReadOptions()).rows, source.hub)
        return tables, None
    commit = None if job.context.clone else dataset_commit(settings.id, settings.revision)
    return repository_tables(job.context.clone or settings.id, source.hub, commit, required, optional), commit
