"""Write the text that `shortcut-probe plan` prints: which jobs have to run, why, and what they will need.

A *run* is a training job. A *model job* is a run, or an extraction of predictions and hidden states.
"""

from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from shortcut_probe.pipeline.estimates.costs import FAST, SLOW, UPDATE_BYTES, Card, Costs
from shortcut_probe.pipeline.estimates.grouping import Grouping
from shortcut_probe.pipeline.estimates.needs import disk, gpu_memory, scratch, submissions, time_requests
from shortcut_probe.pipeline.estimates.profile import ProfileLimits
from shortcut_probe.pipeline.estimates.reasons import reasons
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, REPORT_STAGES, STAGES
from shortcut_probe.pipeline.store.handover import will_train
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest

# The tables and the figures are not in the cache, so they are not counted.
CACHED_STAGES = [stage for stage in STAGES if stage not in REPORT_STAGES]


def forecast(plan: Plan, limits: ProfileLimits) -> str:
    """Return a table of the study's jobs by stage, the reasons why some have to run, and the estimates."""
    to_do = _jobs_to_do(plan)
    paragraphs = [_stage_table(plan, to_do)]
    why = reasons(plan, to_do)
    if why:
        paragraphs.append("\n  ".join(["Why:", *why]))
    grouping = Grouping(Costs(plan, limits.gpus), limits)
    estimates = _estimates(grouping, [job for job in to_do if job.stage in GPU_STAGES])
    if limits.submits:
        estimates.append(submissions(grouping, to_do))
    paragraphs.append("\n".join(estimates))
    return "\n\n".join(paragraphs)


def _jobs_to_do(plan: Plan) -> list[Job]:
    """Return the unfinished jobs, and the finished ones that depend on a run which will be trained again."""
    stale = {run.folder for run in plan.jobs("finetune") if will_train(run)}
    jobs = plan.jobs(*CACHED_STAGES)
    for job in jobs:  # in the order of the chain, so one pass reaches every dependant
        if stale.intersection(job.inputs.values()):
            stale.add(job.folder)
    return [job for job in jobs if job.folder in stale or not is_done(job)]


def _stage_table(plan: Plan, to_do: Sequence[Job]) -> str:
    """Return a table with each stage's cached jobs, its jobs to do, and the tokens that a model will read."""
    rows = []
    for stage in CACHED_STAGES:
        jobs = plan.jobs(stage)
        if jobs:
            remaining = [job for job in to_do if job.stage == stage]
            tokens = sum(job.context.load.tokens for job in remaining) if stage in GPU_STAGES else 0
            rows.append((stage, len(jobs) - len(remaining), len(remaining), f"{tokens:,}" if tokens else ""))
    headers = ("Stage", "Cached", "To do", "Tokens, roughly")
    return tabulate(rows, headers, colalign=("left", "right", "right", "right"), disable_numparse=True)


def _estimates(grouping: Grouping, jobs: Sequence[Job]) -> list[str]:
    """Return the lines on what these model jobs need, as far as the sizes of their models are known."""
    costs = grouping.costs
    if not jobs:
        return ["No model has to run."]
    if any(costs.model_size(job) is None for job in jobs):
        advice = "Disk and memory need the models' sizes. Run `snakemake fetch` with the same config first."
        return [_gpu_hours(costs, jobs), advice]
    return [
        disk(grouping, jobs),
        *scratch(grouping, jobs),
        *gpu_memory(costs, jobs),
        time_requests(grouping, jobs),
        _time(costs, jobs),
    ]


def _time(costs: Costs, jobs: Sequence[Job]) -> str:
    """Say how long the jobs will take here, at the speed of the most similar jobs that have finished."""
    plan = costs.plan
    finished = [job for job in plan.jobs(*GPU_STAGES) if is_done(job)]
    has_trained = any(job.stage == "finetune" for job in finished)
    has_to_train = any(job.stage == "finetune" for job in jobs)
    if not finished or (has_to_train and not has_trained):
        return f"{_gpu_hours(costs, jobs)}\nTime here: unknown until one run of this study has finished."

    checks = [job for job in plan.jobs("check") if is_done(job)]
    manifests = {job.key: read_manifest(Path(job.folder)) for job in (*checks, *finished)}
    # A check does little but import the libraries and load the model, so it measures a job's start.
    start_seconds = min((manifests[job.key]["seconds"] for job in checks), default=0.0)
    work = {job.key: costs.work(job) for job in (*finished, *jobs)}

    def computing_seconds(job: Job) -> float:
        return max(manifests[job.key]["seconds"] - work[job.key].starts * start_seconds, 0)

    total = 0.0
    for job in jobs:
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


def _gpu_hours(costs: Costs, jobs: Sequence[Job]) -> str:
    """Give a rough range of the jobs' GPU hours, from arithmetic alone, with what it assumes."""

    def hours_on(card: Card) -> float:
        return sum(card.seconds(costs.work(job, card.unknown_model)) for job in jobs) / 3600

    low = _two_digits(hours_on(FAST))
    high = _two_digits(hours_on(SLOW))
    text = (
        f"GPU hours: roughly {low} to {high}, from a card like an H100 to one like a "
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


def _two_digits(hours: float) -> str:
    """Write a number to two significant digits, such as 1,200 or 0.034."""
    rounded = float(f"{hours:.2g}")
    return f"{rounded:,g}"
