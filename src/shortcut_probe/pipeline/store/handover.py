"""What a training job leaves for later jobs to pick up. Nothing here needs torch.

A run usually does its extractions while its weights are in memory, and leaves their results waiting in its
own folder. Otherwise it leaves the weights, and the extraction jobs load them.

On a cluster a run writes to a *staged* folder, and a local rule then moves that into place. Short runs share
a submission, and Snakemake deletes the outputs of all its jobs if one of them fails.
"""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from shortcut_probe.files import read_json
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import PREDICTIONS, STATES
from shortcut_probe.pipeline.store.manifest import is_done

EXTRACTED, FACTS = "extracted", "facts.json"
CHECKPOINT, SNAPSHOTS = "checkpoint", "snapshots"
SPARE_CHECKPOINT = f"{SNAPSHOTS}/{CHECKPOINT}"  # under `keep: none`. Snakemake deletes it with that folder.

STAGED = "staged"


def waiting_folder(run: Path, job: Job) -> Path:
    return run / EXTRACTED / job.key


def is_waiting(job: Job) -> bool:
    if "run" not in job.inputs:
        return False
    return all(
        (waiting_folder(job.input("run"), job) / name).exists() for name in (FACTS, PREDICTIONS, STATES)
    )


def collect(job: Job) -> dict[str, Any]:
    """Moves the results into the job's own folder. Returns the facts for its manifest."""
    source = waiting_folder(job.input("run"), job)
    facts: dict[str, Any] = read_json(source / FACTS)
    shutil.rmtree(job.path(STATES), ignore_errors=True)
    for name in (STATES, PREDICTIONS):
        shutil.move(source / name, job.path(name))
    shutil.rmtree(source)
    with suppress(OSError):  # other results are still waiting
        source.parent.rmdir()
    return facts


def checkpoint_of(run: Path) -> Path | None:
    return next((run / name for name in (CHECKPOINT, SPARE_CHECKPOINT) if (run / name).exists()), None)


def will_train(run: Job) -> bool:
    """A finished run is trained again if an extraction needs weights that are gone."""

    def can_be_done(job: Job) -> bool:
        has_snapshots = job.stage != "extract_snapshots" or run.path(SNAPSHOTS).exists()
        return is_waiting(job) or (has_snapshots and checkpoint_of(Path(run.folder)) is not None)

    return not (is_done(run) and all(is_done(job) or can_be_done(job) for job in run.context.extractions))


def staged(run: Job) -> Job:
    return replace(run, folder=str(Path(run.folder).parents[1] / STAGED / run.key))


def is_staged(run: Job) -> bool:
    return is_done(staged(run))
