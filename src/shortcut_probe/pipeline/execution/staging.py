"""Where a run on a cluster leaves its results, until a local rule moves them into place.

Short runs share a submission, and Snakemake deletes the outputs of all its jobs if one of them fails.
"""

from dataclasses import replace
from pathlib import Path

from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.store.manifest import is_done

STAGED = "staged"


def staged(run: Job) -> Job:
    return replace(run, folder=str(Path(run.folder).parents[1] / STAGED / run.key))


def is_staged(run: Job) -> bool:
    return is_done(staged(run))
