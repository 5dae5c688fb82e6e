"""The lines of `shortcut-probe plan` on what a study needs of a machine: disk, GPU memory and submissions.

A *run* is a training job. A *model job* is a run, or an extraction of predictions and hidden states.
"""

import math
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tqdm import tqdm

from shortcut_probe.errors import counted
from shortcut_probe.pipeline.estimates.costs import MARGIN, Costs
from shortcut_probe.pipeline.estimates.gpus import CARD_RESOURCE, GPUS, USABLE_GPU_SHARE, Gpu
from shortcut_probe.pipeline.estimates.grouping import Grouping, local_jobs_at_once
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import MODEL_STAGES, PROBE_STAGES
from shortcut_probe.pipeline.store.handover import is_staged, needs_no_gpu

ADVISED_RANK = 16  # of LoRA
_format_bytes = partial(tqdm.format_sizeof, suffix="B")


def disk(grouping: Grouping, jobs: Sequence[Job]) -> str:
    """Say how much disk these model jobs need at the peak, which is when the largest runs train together."""
    costs = grouping.costs
    study = costs.plan.study
    at_once = grouping.limits.jobs or local_jobs_at_once(costs)
    if at_once == sys.maxsize:  # which is how Snakemake reads `jobs: unlimited`
        at_once = len(jobs)
    kept = sum(costs.kept_bytes(job) for job in jobs)
    runs = [job for job in jobs if job.stage == "finetune"]
    minutes = study.save_every_minutes
    if grouping.limits.scratch and runs:  # a state reaches the cache later, or when a submission ends
        minutes = min(runs[0].context.copy_every_minutes, grouping.limits.max_minutes or math.inf)

    saving = _lasting_over(costs, runs, minutes)
    peak = kept + _temporary_bytes(grouping, runs, saving, at_once)
    text = (
        f"Peak disk: about {_format_bytes(peak)} more than now with {at_once} at a time, "
        f"of which {_format_bytes(kept)} stays."
    )
    if saving:
        largest = _format_bytes(max(map(costs.temporary_bytes, saving)))
        text += (
            f" The rest is up to {largest} for each run that lasts over {minutes:g} minutes, to resume from."
        )
    elif runs:
        text += f" No run should last the {minutes:g} minutes after which it adds a state to resume from."
    slow_peak = kept + _temporary_bytes(grouping, runs, _lasting_over(costs, runs, minutes / MARGIN), at_once)
    if slow_peak > peak:
        text += f" If runs take {MARGIN} times as long as expected, the peak is {_format_bytes(slow_peak)}."
    if study.keep == "none" and not costs.gpus:
        text += " States take twice the room on hardware without bf16."
    return text


def scratch(grouping: Grouping, jobs: Sequence[Job]) -> list[str]:
    """Say how much room a run needs in the profile's scratch folder. Without one, there is no such line."""
    costs = grouping.costs
    runs = [job for job in jobs if job.stage == "finetune"]
    if not (runs and grouping.limits.scratch):
        return []
    saving = {run.key for run in _lasting_over(costs, runs, costs.plan.study.save_every_minutes / MARGIN)}

    def needed_bytes(run: Job) -> int:
        results = sum(map(costs.kept_bytes, (run, *run.context.extractions)))
        # Beside the two of a state that is being replaced, a third may be on its way to the cache.
        return results + (costs.temporary_bytes(run) * 3 // 2 if run.key in saving else 0)

    most = _format_bytes(max(map(needed_bytes, runs)))
    return [f"Scratch: up to {most} in {grouping.limits.scratch} for each submission that trains on a node."]


def _lasting_over(costs: Costs, runs: Sequence[Job], minutes: float) -> list[Job]:
    """Return the runs that are expected to last longer than this. On hardware that is not named, any may."""
    return [run for run in runs if run.stage not in costs.gpus or costs.expected_seconds(run) > 60 * minutes]


def _temporary_bytes(grouping: Grouping, runs: Sequence[Job], saving: Sequence[Job], at_once: int) -> int:
    """Return the most disk that the `saving` runs' states can take. A submission trains one at a time."""
    groups = Counter(grouping.group(submission[0]) for submission in grouping.submissions(runs))
    sizes = []
    for run in sorted(saving, key=grouping.costs.temporary_bytes, reverse=True):
        group = grouping.group(run)
        if groups[group]:
            groups[group] -= 1
            sizes.append(grouping.costs.temporary_bytes(run))
    return sum(sizes[:at_once])


def gpu_memory(costs: Costs, jobs: Sequence[Job]) -> list[str]:
    """Say how much GPU memory these model jobs need, and which will not fit the card that is named."""
    text = f"GPU memory: about {_format_bytes(max(map(costs.gpu_bytes, jobs)))} on each GPU."
    too_large: dict[Gpu, list[Job]] = {}
    for job in jobs:
        gpu = costs.gpus.get(job.stage)
        if gpu and not needs_no_gpu(job) and not _fits(costs, job, min(gpu.gigabytes)):
            too_large.setdefault(gpu, []).append(job)
    return [text, *(_misfit(costs, gpu, misfits) for gpu, misfits in too_large.items())]


def _fits(costs: Costs, job: Job, gigabytes: int) -> bool:
    return costs.gpu_bytes(job) <= USABLE_GPU_SHARE * 1e9 * gigabytes


def _misfit(costs: Costs, gpu: Gpu, jobs: Sequence[Job]) -> str:
    """Say that these jobs are too large for the smallest version of a card, and name the least that helps."""
    gigabytes = min(gpu.gigabytes)
    largest = max(jobs, key=costs.gpu_bytes)
    text = (
        f"Warning: the profile's {gpu.name} with {gigabytes} GB is too small for "
        f"{counted(len(jobs), 'job')}, such as {largest.key}."
    )
    if _fits(costs, largest, max(gpu.gigabytes)):
        text += f" The version with {max(gpu.gigabytes)} GB should do."
    if all(job.stage == "finetune" for job in jobs):
        checkpointing = "`gradient_checkpointing: true`"
        lora = f"`training: {{lora: {ADVISED_RANK}}}`"
        remedies = {
            checkpointing: map(_with_checkpointing, jobs),
            lora: map(_with_lora, jobs),
            f"{lora} and {checkpointing}": map(_with_lora, map(_with_checkpointing, jobs)),
        }
        for remedy, changed in remedies.items():
            if all(_fits(costs, job, gigabytes) for job in changed):
                return f"{text} To fit {gigabytes} GB, set {remedy}."
        text += " LoRA and gradient checkpointing do not save enough."
    return f"{text} Use a larger GPU or a smaller model."


def _with_checkpointing(run: Job) -> Job:
    return replace(run, context=replace(run.context, gradient_checkpointing=True))


def _with_lora(run: Job) -> Job:
    training = run.settings["training"]
    return replace(run, settings=run.settings | {"training": training | {"lora": ADVISED_RANK}})


def time_requests(grouping: Grouping, jobs: Sequence[Job]) -> str:
    """Say the longest time that one of these model jobs will ask a cluster for, and for which GPU."""
    costs = grouping.costs
    longest = max(jobs, key=lambda job: costs.minutes(job, attempt=1))
    needed = costs.minutes(longest, attempt=1)
    requested = grouping.limits.capped_minutes(needed)
    text = f"Longest time request of one job: {requested:,} minutes."
    if needed > requested:
        condition = "At worst" if longest.stage in costs.gpus else "On a slow GPU"
        text += f" {condition} it may need {needed:,}; a run goes on over several submissions."
    names = dict.fromkeys(gpu.name for gpu in costs.gpus.values())
    if names:
        text += (
            f" Requests allow {MARGIN} times what the data sheet of the {' or '.join(names)} suggests. "
            "That is arithmetic, not a measurement."
        )
    elif grouping.limits.submits:
        known = ", ".join(gpu.name for gpu in GPUS)
        text += (
            f" Requests are for a slow GPU, since the profile names none of {known}. Naming one, as "
            f"`gpu_model` or `{CARD_RESOURCE}`, gives closer requests and fewer submissions."
        )
    return text


def submissions(grouping: Grouping, to_do: Sequence[Job]) -> str:
    """Say how many SLURM jobs it takes to do these jobs, if none fails."""
    submitted = [
        job
        for job in to_do
        if job.stage in (*MODEL_STAGES, *PROBE_STAGES) and not needs_no_gpu(job) and not is_staged(job)
    ]
    packed = grouping.submissions(submitted)
    training = sum(first.stage == "finetune" for first, *_ in packed)
    return f"Submissions: {len(packed):,} for {counted(len(submitted), 'job')}. {training:,} of them train."
