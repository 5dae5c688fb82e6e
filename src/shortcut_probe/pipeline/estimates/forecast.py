"""What `shortcut-probe plan` prints."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from shortcut_probe.pipeline.estimates.costs import FAST, SLOW, UPDATE_BYTES, Card, Costs
from shortcut_probe.pipeline.estimates.profile import Limits
from shortcut_probe.pipeline.estimates.reasons import reasons
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, STAGES
from shortcut_probe.pipeline.store.handover import will_train
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest

LISTED = [stage for stage in STAGES if stage not in ("aggregate", "figures")]
_size = partial(tqdm.format_sizeof, suffix="B")


def forecast(plan: Plan, limits: Limits) -> str:
    costs, rows, to_do = Costs(plan), [], _to_do(plan)
    for stage in LISTED:
        if jobs := plan.jobs(stage):
            left = [job for job in to_do if job.stage == stage]
            tokens = sum(job.context.load.tokens for job in left) if stage in GPU_STAGES else 0
            rows.append((stage, len(jobs) - len(left), len(left), f"{tokens:,}" if tokens else ""))
    table = tabulate(
        rows,
        ("Stage", "Cached", "To do", "Tokens, roughly"),
        colalign=("left", *3 * ["right"]),
        disable_numparse=True,
    )
    if why := reasons(plan, to_do):
        table += "\n\nWhy:\n" + "\n".join(f"  {line}" for line in why)
    left = [job for job in to_do if job.stage in GPU_STAGES]
    if not left:
        return f"{table}\n\nNo model has to run."
    if any(costs.model_size(job) is None for job in left):
        return (
            f"{table}\n\n{gpu_hours(costs, left)}\nDisk and memory need the models' sizes. Run `snakemake "
            "fetch` with the same config first."
        )
    at_once = limits.jobs or plan.study.parallel_runs
    if at_once == sys.maxsize:  # which is how Snakemake reads `jobs: unlimited`
        at_once = len(left)
    disk = _disk(costs, left, at_once)
    return f"{table}\n\n{disk}\n{_requests(costs, left, limits)}\n{_time(costs, left)}"


def _to_do(plan: Plan) -> list[Job]:
    """With what follows from a run that is trained again."""
    again = {run.folder for run in plan.jobs("finetune") if will_train(run)}
    jobs = [job for stage in LISTED for job in plan.jobs(stage)]
    for job in jobs:
        if again & {*job.inputs.values()}:
            again.add(job.folder)
    return [job for job in jobs if job.folder in again or not is_done(job)]


def _disk(costs: Costs, left: Sequence[Job], at_once: int) -> str:
    kept, study = sum(map(costs.kept_bytes, left)), costs.plan.study
    temporary = sorted((costs.temporary_bytes(job) for job in left if job.stage == "finetune"), reverse=True)
    line = (
        f"Peak disk: about {_size(kept + sum(temporary[:at_once]))} more than now with {at_once} at a time, "
        f"of which {_size(kept)} stays."
    )
    if temporary:
        line += (
            f" The rest is up to {_size(temporary[0])} for each run that lasts over "
            f"{study.save_every_minutes:g} minutes, to resume from."
        )
    return f"{line} States take twice the room on hardware without bf16." if study.keep == "none" else line


def _requests(costs: Costs, left: Sequence[Job], limits: Limits) -> str:
    minutes = max(costs.minutes(job, 1) for job in left)
    sharing = [limits.sharing(job, costs.minutes(job, 1)) for job in left if job.stage == "finetune"]
    line = f"Longest time request of one job: {limits.capped(minutes):,} minutes."
    if minutes > limits.capped(minutes):
        line += f" On a slow GPU it may need {minutes:,}; a run goes on over several submissions."
    if shared := [jobs for jobs in sharing if jobs > 1]:
        line += f" Runs that are short enough to share a submission, {shared[0]} to each: {len(shared)}."
    return f"GPU memory: about {_size(max(map(costs.gpu_bytes, left)))} on each GPU.\n{line}"


def _time(costs: Costs, left: Sequence[Job]) -> str:
    """Say how long the jobs will take here, at the speed of the most similar jobs that have finished."""
    plan = costs.plan
    finished = [job for stage in GPU_STAGES for job in plan.jobs(stage) if is_done(job)]
    has_trained = any(job.stage == "finetune" for job in finished)
    has_to_train = any(job.stage == "finetune" for job in left)
    if not finished or (has_to_train and not has_trained):
        return f"{gpu_hours(costs, left)}\nTime here: unknown until one run of this study has finished."

    checks = [job for job in plan.jobs("check") if is_done(job)]
    manifests = {job.key: read_manifest(Path(job.folder)) for job in (*checks, *finished)}
    # A check does little but import the libraries and load the model, so it measures a job's start.
    start_seconds = min((manifests[job.key]["seconds"] for job in checks), default=0.0)
    work = {job.key: costs.work(job) for job in (*finished, *left)}

    def computing_seconds(job: Job) -> float:
        return max(manifests[job.key]["seconds"] - work[job.key].starts * start_seconds, 0)

    total = 0.0
    for job in left:
        same_stage = [other for other in finished if other.stage == job.stage] or finished
        same_model = [other for other in same_stage if other.settings["model"] == job.settings["model"]]
        similar = same_model or same_stage
        seconds = sum(computing_seconds(other) for other in similar)
        flops = sum(work[other.key].flops for other in similar)
        total += work[job.key].starts * start_seconds + work[job.key].flops * seconds / flops
    devices = sorted({manifests[job.key]["device"] for job in finished})
    return (
        f"Time: about {total / 60:,.0f} minutes of training and extraction, one job after "
        f"another, going by {len(finished)} finished on {', '.join(devices)}."
    )


def gpu_hours(costs: Costs, jobs: Sequence[Job]) -> str:
    """Give a rough range of the jobs' GPU hours, from arithmetic alone, with what it assumes."""

    def hours_on(card: Card) -> float:
        return sum(card.seconds(costs.work(job, card.unknown_model)) for job in jobs) / 3600

    low = hours_on(FAST)
    high = hours_on(SLOW)
    text = (
        f"GPU hours: roughly {_rounded(low)} to {_rounded(high)}, from a card like an H100 to one like a "
        "V100. That is arithmetic, not a measurement: 6 operations for each weight and token in training and "
        f"2 in extraction, at {FAST.teraflops:g} to {SLOW.teraflops:g} TFLOP/s; {UPDATE_BYTES} bytes a "
        f"weight for each step, at {FAST.terabytes:g} to {SLOW.terabytes:g} TB/s; at least "
        f"{1000 * FAST.step_seconds:g} to {1000 * SLOW.step_seconds:g} ms a step; and "
        f"{FAST.start_seconds:g} to {SLOW.start_seconds:g} s to start a job."
    )
    if any(costs.model_size(job) is None for job in jobs):
        text += (
            f" A model that has not been fetched counts as {FAST.unknown_model.parameters / 1e6:,.0f} to "
            f"{SLOW.unknown_model.parameters / 1e6:,.0f} million weights."
        )
    return text


def _rounded(hours: float) -> str:
    return f"{float(f'{hours:.2g}'):,g}"
