"""What a training job, or *run*, leaves for later jobs to pick up.

An *extraction* is a job that stores a model's hidden states and predictions. A run usually does the work of
its extractions while its weights are in memory, and leaves their results *waiting* in its own folder.
Otherwise it leaves the weights, and the extraction jobs load them.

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
from shortcut_probe.pipeline.store.manifest import MANIFEST, is_done

# Subfolders of a run's folder.
EXTRACTED = "extracted"  # the waiting results, in a folder for each extraction
CHECKPOINT = "checkpoint"  # the final weights
SNAPSHOTS = "snapshots"  # the weights at earlier steps
# Under `keep: none`, the final weights for an extraction that needs them. Snakemake deletes them afterwards.
SPARE_CHECKPOINT = f"{SNAPSHOTS}/{CHECKPOINT}"

FACTS = "facts.json"  # beside waiting results: the entries for their extraction's manifest
STAGED = "staged"  # the cache's folder for staged runs


def waiting_folder(run: Path, extraction: Job) -> Path:
    """Return where in a run's folder the results of one of its extractions wait."""
    return run / EXTRACTED / extraction.key


def is_waiting(job: Job) -> bool:
    """Return whether a job is an extraction whose results its run has left, whole, for it to collect."""
    if "run" not in job.inputs:
        return False
    folder = waiting_folder(job.input("run"), job)
    return all((folder / name).exists() for name in (FACTS, PREDICTIONS, STATES))


def needs_no_gpu(extraction: Job) -> bool:
    """Return whether an extraction will only have to collect what its run has left, or is going to leave."""
    if "run" not in extraction.inputs:
        return False
    # A new run waits for the rows of its extractions, so it will be able to do them all.
    will_be_done_by_run = not (extraction.input("run") / MANIFEST).exists() and not is_done(extraction)
    return will_be_done_by_run or is_waiting(extraction)


def collect_waiting(extraction: Job) -> dict[str, Any]:
    """Move an extraction's waiting results into its own folder, and return the entries for its manifest."""
    source = waiting_folder(extraction.input("run"), extraction)
    facts: dict[str, Any] = read_json(source / FACTS)
    shutil.rmtree(extraction.path(STATES), ignore_errors=True)
    for name in (STATES, PREDICTIONS):
        shutil.move(source / name, extraction.path(name))
    shutil.rmtree(source)
    with suppress(OSError):  # other results are still waiting
        source.parent.rmdir()
    return facts


def checkpoint_of(run: Path) -> Path | None:
    """Return the folder with a run's final weights, or None if they are gone."""
    for name in (CHECKPOINT, SPARE_CHECKPOINT):
        if (run / name).exists():
            return run / name
    return None


def will_train(run: Job) -> bool:
    """Return whether a run is unfinished, or must train again for an extraction whose weights are gone."""

    def lacks_weights(extraction: Job) -> bool:
        if is_done(extraction) or is_waiting(extraction):
            return False
        lacks_snapshots = extraction.stage == "extract_snapshots" and not run.path(SNAPSHOTS).exists()
        return lacks_snapshots or checkpoint_of(Path(run.folder)) is None

    return not is_done(run) or any(map(lacks_weights, run.context.extractions))


def can_extract(run: Job, stage: str, key: str) -> bool:
    """Return whether this job on a run's final weights is done, or can be done with no further training."""
    folder = Path(staged_job(run).folder if is_staged(run) else run.folder)
    is_stored = (run.cache / stage / key / MANIFEST).exists()
    is_left_waiting = (folder / EXTRACTED / key / FACTS).exists()
    trains_anyway = will_train(run) and not is_staged(run)
    return is_stored or is_left_waiting or trains_anyway or checkpoint_of(folder) is not None


def staged_job(run: Job) -> Job:
    """Return the same run, but writing to its staged folder."""
    return replace(run, folder=str(run.cache / STAGED / run.key))


def is_staged(run: Job) -> bool:
    """Return whether a run has finished in its staged folder, and has not been moved into place yet."""
    return is_done(staged_job(run))
