"""The stages that bring models and data into the cache."""

import logging
from dataclasses import asdict
from typing import Any

from shortcut_probe.hub import download_model
from shortcut_probe.models.shapes import SHAPES
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import FetchSettings
from shortcut_probe.pipeline.store.artefacts import RANDOM_MODEL, write_rows
from shortcut_probe.pipeline.store.model_size import ModelSize
from shortcut_probe.pipeline.store.sources import read_source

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
