"""Read a run's final checkpoint."""

from pathlib import Path
from typing import Any

from shortcut_probe.stages.extracting import facts_of, open_checkpoint
from shortcut_probe.study.job import Job
from shortcut_probe.study.manifest import read_manifest


def run(job: Job) -> dict[str, Any]:
    extraction = open_checkpoint(job)
    extraction.write(Path(job.folder), read_manifest(job.input("run"))["snapshot_steps"][-1:])
    return facts_of(extraction)
