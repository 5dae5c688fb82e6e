"""Read a run's final checkpoint."""

from pathlib import Path
from typing import Any

from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import read_manifest
from shortcut_probe.pipeline.stages.extracting import facts_of, open_checkpoint


def run(job: Job) -> dict[str, Any]:
    extraction = open_checkpoint(job)
    extraction.write(Path(job.folder), read_manifest(job.input("run"))["snapshot_steps"][-1:])
    return facts_of(extraction)
