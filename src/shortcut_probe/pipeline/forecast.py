"""What `shortcut-probe plan` prints."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tabulate import tabulate
from tqdm import tqdm

from shortcut_probe.pipeline.costs import GPU_STAGES, Costs
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import is_done, read_manifest
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import STAGES


def forecast(plan: Plan) -> str:
    costs, rows = Costs(plan), []
    for stage in STAGES:
        if stage not in ("aggregate", "figures") and (jobs := plan.jobs(stage)):
            left = [job for job in jobs if not is_done(job)]
            tokens = sum(job.context.load.tokens for job in left) if stage in GPU_STAGES else 0
            rows.append((stage, len(jobs) - len(left), len(left), f"{tokens:,}" if tokens else ""))
    table = tabulate(
        rows,
        ("Stage", "Cached", "To do", "Tokens, roughly"),
        colalign=("left", *3 * ["right"]),
        disable_numparse=True,
    )
    left = [job for stage in GPU_STAGES for job in plan.jobs(stage) if not is_done(job)]
    if not left:
        return f"{table}\n\nNo model has to run."
    if any(costs.model_size(job) is None for job in left):
        return (
            f"{table}\n\nDisk and time need the models' sizes. Run `snakemake fetch` with the same config "
            "first."
        )
    return f"{table}\n\n{_disk(costs, left)}\n{_time(costs, left)}"


def _disk(costs: Costs, left: Sequence[Job]) -> str:
    kept, at_once = sum(map(costs.kept_bytes, left)), costs.plan.study.parallel_runs
    temporary = sorted((costs.temporary_bytes(job) for job in left if job.stage == "finetune"), reverse=True)
    size = partial(tqdm.format_sizeof, suffix="B")
    peak = kept + sum(temporary[:at_once])
    line = f"Peak disk: about {size(peak)} more than now, of which {size(kept)} stays."
    if temporary[at_once:]:
        line += f" Each further run in parallel adds up to {size(temporary[0])}."
    return line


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
        return "Time: unknown until one run of this study has finished."
    # A check does little but import the libraries and load the model.
    start_up = min((value for (stage, _), value in seconds.items() if stage == "check"), default=0.0)
    total = 0.0
    for job in left:
        stage = [other for other in measured if other.stage == job.stage] or measured
        alike = [other for other in stage if other.settings["model"] == job.settings["model"]] or stage
        working = sum(max(seconds[other.stage, other.key] - start_up, 0) for other in alike)
        total += start_up + costs.flops(job) * working / sum(map(costs.flops, alike))
    devices = sorted({read_manifest(Path(job.folder))["device"] for job in measured})
    return (
        f"Time: about {total / 60:,.0f} minutes of training and extraction, one job after "
        f"another, going by {len(measured)} finished on {', '.join(devices)}."
    )
