"""What `shortcut-probe plan` prints."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from shortcut_probe.pipeline.estimates.costs import Costs
from shortcut_probe.pipeline.estimates.gpu_hours import gpu_hours
from shortcut_probe.pipeline.estimates.reasons import reasons
from shortcut_probe.pipeline.execution.handover import will_train
from shortcut_probe.pipeline.execution.profile import Limits
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, STAGES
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
    disk = _disk(costs, left, limits.jobs or plan.study.parallel_runs)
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
    """Each job costs a start-up, and its arithmetic at the rate of the most similar finished jobs."""
    plan = costs.plan
    seconds = {
        (job.stage, job.key): read_manifest(Path(job.folder))["seconds"]
        for job in plan.jobs()
        if job.stage not in ("aggregate", "figures") and is_done(job)
    }
    measured = [job for stage in GPU_STAGES for job in plan.jobs(stage) if is_done(job)]
    if (
        not any(job.stage == "finetune" for job in measured) and any(job.stage == "finetune" for job in left)
    ) or not measured:
        return f"{gpu_hours(costs, left)}\nTime here: unknown until one run of this study has finished."
    # A check does little but import the libraries and load the model.
    loading = min((value for (stage, _), value in seconds.items() if stage == "check"), default=0.0)
    total = 0.0

    def start_up(job: Job) -> float:
        return 0.0 if "run" in job.inputs else loading  # a run does its own extractions

    for job in left:
        stage = [other for other in measured if other.stage == job.stage] or measured
        alike = [other for other in stage if other.settings["model"] == job.settings["model"]] or stage
        working = sum(max(seconds[other.stage, other.key] - start_up(other), 0) for other in alike)
        total += start_up(job) + costs.flops(job) * working / sum(map(costs.flops, alike))
    devices = sorted({read_manifest(Path(job.folder))["device"] for job in measured})
    return (
        f"Time: about {total / 60:,.0f} minutes of training and extraction, one job after "
        f"another, going by {len(measured)} finished on {', '.join(devices)}."
    )
