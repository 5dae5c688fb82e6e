"""Short runs that share one submission and one process.

Snakemake deletes all the outputs of a job that fails. So each run leaves its results in a folder of its own,
and a local rule moves that into place.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

from shortcut_probe.pipeline.costs import SHARED_RUNS, START_MINUTES, Costs
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import is_done

STAGED = "staged"


def staged(run: Job) -> Job:
    return replace(run, folder=str(Path(run.folder).parents[1] / STAGED / run.key))


def shared_runs(costs: Costs, minutes: int) -> list[Job]:
    """Jobs of two runs or more, which each ask for at most `minutes`."""
    groups: list[list[Job]] = []
    left = 0
    for run in costs.plan.jobs("finetune"):
        needed = costs.minutes(run, 1) - START_MINUTES
        if is_done(run) or is_done(staged(run)) or run.context.processes > 1:
            continue
        if needed > (minutes - START_MINUTES) / 2:
            continue
        if needed > left:
            groups.append([])
            left = minutes - START_MINUTES
        groups[-1].append(run)
        left -= needed
    return [_job_of(runs) for runs in groups if len(runs) > 1]


def _job_of(runs: list[Job]) -> Job:
    digest = hashlib.sha256(" ".join(run.key for run in runs).encode()).hexdigest()
    key = f"{len(runs)}-runs-{digest[:10]}"
    folder = Path(runs[0].folder).parents[1] / SHARED_RUNS / key
    inputs = {f"member_{number}": run.folder for number, run in enumerate(runs)}
    return Job(SHARED_RUNS, key, str(folder), {}, inputs)
