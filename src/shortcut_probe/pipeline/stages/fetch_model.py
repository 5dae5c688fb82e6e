"""Download a model and record its commit."""

from dataclasses import asdict
from typing import Any

from shortcut_probe.hub import download_model
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.model_size import ModelSize
from shortcut_probe.pipeline.settings import FetchSettings


def run(job: Job, settings: FetchSettings) -> dict[str, Any]:
    if job.context.folder:  # its content is in the key already
        return {}
    repository, revision = settings.id, settings.revision
    folder = download_model(repository, revision)
    commit, size = folder.name, ModelSize.read(folder)
    return {
        "size": size and asdict(size),
        "commit": commit,
        "commits": [[job.key, f"{repository} at {revision}", commit]],
    }
