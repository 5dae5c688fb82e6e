"""Read every snapshot of a run."""

from pathlib import Path
from typing import Any

from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import read_manifest
from shortcut_probe.pipeline.stages.extracting import facts_of, open_checkpoint
from shortcut_probe.training.snapshots import load_snapshot


def run(job: Job) -> dict[str, Any]:
    extraction = open_checkpoint(job)
    *earlier, last = read_manifest(job.input("run"))["snapshot_steps"]

    def load(step: int) -> None:
        if step != last:  # the last one is the checkpoint, which is loaded already
            load_snapshot(extraction.classifier, job.input("run") / "snapshots", step)

    extraction.write(Path(job.folder), [last, *earlier], load)
    return facts_of(extraction)
