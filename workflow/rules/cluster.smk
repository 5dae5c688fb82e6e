"""What each job asks a cluster for, and which jobs share a submission. A local run ignores nearly all of it."""

import re
from types import SimpleNamespace

from snakemake.resources import GroupResources

from shortcut_probe.pipeline.costs import SHARED_RUNS, START_MINUTES, Costs
from shortcut_probe.pipeline.handover import is_waiting
from shortcut_probe.pipeline.profile import Limits
from shortcut_probe.pipeline.registry import GPU_STAGES, PROBE_STAGES
from shortcut_probe.pipeline.sharing import STAGED, shared_runs, staged
from shortcut_probe.pipeline.slurm import OWN_SUBMISSION

CPUS_PER_GPU = 4
ON_CLUSTER = workflow.remote_exec or workflow.non_local_exec
MODEL_THREADS = 1 if ON_CLUSTER else max(1, workflow.cores // plan.study.parallel_runs)
# `threads` would be capped by the login node's cores, so on a cluster a model job asks for its CPUs by name.
CLUSTER_VARIABLES = f"OMP_NUM_THREADS={CPUS_PER_GPU} MKL_NUM_THREADS={CPUS_PER_GPU} {OWN_SUBMISSION}=1 "
RUN_MODEL_JOB = (CLUSTER_VARIABLES + RUN_ALONE if ON_CLUSTER else RUN_JOB) + " {resources.attempt_number}"
# The executor is not known yet while the submitting process reads this file, but the profile's resources are.
IS_SUBMITTING = workflow.global_resources.get("turn").value is not None and not workflow.remote_exec
given = {name: workflow.global_resources.get(name).value for name in ("max_minutes", "shared_minutes")}
limits = Limits(resources={name: value for name, value in given.items() if value})
costs = Costs(plan)
shared_minutes = 0 if workflow.remote_exec else limits.capped(limits.shared_minutes)
shared = shared_runs(costs, shared_minutes) if shared_minutes else []
plan.add(shared)


# The profile allows one `turn` in each submission, so the jobs of a group run one after another.
resource_scopes:
    turn="local",


def minutes(job, attempt):
    return limits.capped(costs.minutes(job, attempt))


def needs(stage):
    def estimate(method):
        # With `input`, Snakemake asks again once the job is ready, and by then its model has been fetched.
        return lambda wildcards, input, attempt: method(plan.job(stage, wildcards.key), attempt)

    resources = {
        "mem_mb": estimate(costs.memory_mb),
        "runtime": estimate(minutes),
        "attempt_number": lambda wildcards, attempt: attempt,
        "turn": 1,
    }
    if stage in (*GPU_STAGES, SHARED_RUNS):
        gpus = plan.study.gpus_per_run if stage == "finetune" else 1
        resources |= {"gpu": gpus, "cpus_per_task": CPUS_PER_GPU * gpus}
    return resources


def inference_group(stage):
    """Everything that runs one set of weights. It waits for no other run, and fails with none."""

    def name(wildcards):
        return _inference_group(plan.job(stage, wildcards.key))

    return name


def _inference_group(job):
    return f"read-{job.settings.get('run', job.settings['model'])[-10:]}"


def collected_keys():
    """A pattern for the extractions that their runs will have done."""
    keys = []
    for run in plan.jobs("finetune") if IS_SUBMITTING else []:
        is_new = not is_done(run)  # then it waits for their rows
        keys += [job.key for job in run.context.extractions if is_waiting(job) or (is_new and not is_done(job))]
    return "|".join(map(re.escape, keys)) or "(?!)"


def collected_inputs(wildcards):
    return {role: files(wildcards) for role, files in trained_inputs(wildcards.stage).items()}


def member_inputs(wildcards):
    runs = [SimpleNamespace(key=run.key) for run in costs.members(plan.job(SHARED_RUNS, wildcards.key))]
    roles = [files for role, files in fetched_inputs("finetune").items() if role != "preflight"]
    return sorted({file for run in runs for files in roles for file in files(run)})


def fit_groups(limit):
    """Snakemake adds up the times of a group's jobs, so fewer may share a submission."""
    sizes, add_up = dict(workflow.group_settings.group_components), GroupResources.basic_layered
    for group, stages in {"checks": ["check"], "read": GPU_STAGES[1:], "probes": PROBE_STAGES}.items():
        if times := [costs.minutes(job, 1) for stage in stages for job in plan.jobs(stage) if not is_done(job)]:
            fitting = (limit - START_MINUTES) // max(1, max(times) - START_MINUTES)
            sizes[group] = max(1, min(sizes.get(group, 1), fitting))
    workflow.group_settings.group_components = sizes

    def capped(*arguments, **keywords):
        found = add_up(*arguments, **keywords)
        return found | {"runtime": min(found.get("runtime", limit), limit)}

    GroupResources.basic_layered = capped


if IS_SUBMITTING and limits.minutes:
    fit_groups(limits.minutes)

# What the user sets for one run, such as its partition, also holds for several together.
overrides = workflow.resource_settings._parsed_overwrite_resources
if "finetune" in overrides:
    overrides.setdefault(SHARED_RUNS, overrides["finetune"])

# The profile sizes all of these groups under one name.
workflow.parent_groupids.update({_inference_group(job): "read" for stage in GPU_STAGES for job in plan.jobs(stage)})
