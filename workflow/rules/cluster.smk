"""What each job asks a cluster for, and which jobs share a submission. A local run ignores nearly all of it."""

import math
import re

from snakemake.resources import GroupResources

from shortcut_probe.pipeline.costs import PROBE_STAGES, START_MINUTES, Costs
from shortcut_probe.pipeline.handover import is_waiting
from shortcut_probe.pipeline.registry import GPU_STAGES
from shortcut_probe.pipeline.slurm import OWN_SUBMISSION

CPUS_PER_GPU = 4
ON_CLUSTER = workflow.remote_exec or workflow.non_local_exec
MODEL_THREADS = 1 if ON_CLUSTER else max(1, workflow.cores // plan.study.parallel_runs)
# `threads` would be capped by the login node's cores, so on a cluster a model job asks for its CPUs by name.
CLUSTER_VARIABLES = f"OMP_NUM_THREADS={CPUS_PER_GPU} MKL_NUM_THREADS={CPUS_PER_GPU} {OWN_SUBMISSION}=1 "
RUN_MODEL_JOB = (CLUSTER_VARIABLES if ON_CLUSTER else "") + RUN_JOB + " {resources.attempt_number}"
# The executor is not known yet while the submitting process reads this file, but the profile's resources are.
IS_SUBMITTING = workflow.global_resources.get("turn").value is not None and not workflow.remote_exec
MAX_MINUTES = workflow.global_resources.get("max_minutes").value
costs = Costs(plan)


# The profile allows one `turn` in each submission, so the jobs of a group run one after another.
resource_scopes:
    turn="local",


def minutes(job, attempt):
    return min(costs.minutes(job, attempt), MAX_MINUTES or math.inf)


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
    if stage in GPU_STAGES:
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


if IS_SUBMITTING and MAX_MINUTES:
    fit_groups(MAX_MINUTES)

# The profile sizes all of these groups under one name.
workflow.parent_groupids.update({_inference_group(job): "read" for stage in GPU_STAGES for job in plan.jobs(stage)})
