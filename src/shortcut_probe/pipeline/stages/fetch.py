"""The two stages that bring models and data into the cache. No other stage uses the network."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shortcut_probe.hub import download_model
from shortcut_probe.models.shapes import SHAPES, save_random_model
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import FetchSettings
from shortcut_probe.pipeline.store.artefacts import RANDOM_MODEL, write_rows
from shortcut_probe.pipeline.store.model_size import ModelSize
from shortcut_probe.pipeline.store.sources import read_source

logger = logging.getLogger(__name__)


def fetch_model(job: Job, settings: FetchSettings) -> dict[str, Any]:
    """Download a model into the Hugging Face cache, and record its commit and its size."""
    if job.context.folder:  # a local model, whose content is in the key already
        return _size_of(Path(job.context.folder))
    if settings.random:
        save_random_model(SHAPES[settings.id], job.path(RANDOM_MODEL))
        return {"notes": [f"{settings.id} has random weights here, so its results mean nothing."]}
    folder = download_model(settings.id, settings.revision)
    commit = folder.name  # the Hugging Face cache names a model's folder after its commit
    return _size_of(folder) | {
        "commit": commit,
        "commits": [[job.key, f"{settings.id} at {settings.revision}", commit]],
    }


def _size_of(folder: Path) -> dict[str, Any]:
    """Return the manifest's entry with a model's dimensions. It is None if its files do not give them."""
    size = ModelSize.read(folder)
    return {"size": asdict(size) if size else None}


def fetch_data(job: Job, settings: FetchSettings) -> dict[str, Any]:
    """Bring a source's rows into the cache, in one form wherever they came from."""
    rows, facts = read_source(job, settings)
    write_rows(job, rows)
    if job.context.own:  # the user should see how their own files were understood
        for note in facts["notes"]:
            logger.info(note)
    return facts
