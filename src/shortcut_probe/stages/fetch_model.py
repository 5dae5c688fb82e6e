"""Download a model and record its commit."""

from typing import Any

from shortcut_probe.hub import download_model
from shortcut_probe.study.job import Job


def run(job: Job) -> dict[str, Any]:
    if "folder" in job.context:  # its content is in the key already
        return {}
    repository, revision = job.settings["id"], job.settings["revision"]
    commit = download_model(repository, revision)
    return {"commit": commit, "commits": [[job.key, f"{repository} at {revision}", commit]]}
