"""Download a model and record its commit."""

from typing import Any

from shortcut_probe.hub import download_model
from shortcut_probe.study.job import Job


def run(job: Job) -> dict[str, Any]:
    if "folder" in job.context:  # its content is in the key already
        return {"model_commit": None}
    return {"model_commit": download_model(job.settings["id"], job.settings["revision"])}
