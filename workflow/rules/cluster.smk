"""What each job asks a cluster for, and which jobs share a submission. A local run ignores nearly all of it."""

from shortcut_probe.pipeline.costs import GPU_STAGES, Costs

CPUS_PER_GPU = 4
ON_CLUSTER = workflow.remote_exec or workflow.non_local_exec
MODEL_THREADS = 1 if ON_CLUSTER else max(1, workflow.cores // plan.study.parallel_runs)
# `threads` would be capped by the login node's cores, so on a cluster a model job asks for its CPUs by name.
THREAD_COUNTS = f"OMP_NUM_THREADS={CPUS_PER_GPU} MKL_NUM_THREADS={CPUS_PER_GPU} " if ON_CLUSTER else ""
RUN_MODEL_JOB = THREAD_COUNTS + RUN_JOB + " {resources.attempt_number}"
costs = Costs(plan)


# The profile allows one `turn` in each submission, so the jobs of a group run one after another.
resource_scopes:
    turn="local",


def needs(stage):
    def estimate(method):
        # With `input`, Snakemake asks again once the job is ready, and by then its model has been fetched.
        return lambda wildcards, input, attempt: method(plan.job(stage, wildcards.key), attempt)

    resources = {
        "mem_mb": estimate(costs.memory_mb),
        "runtime": estimate(costs.minutes),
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


# The profile sizes all of these groups under one name.
workflow.parent_groupids.update({_inference_group(job): "read" for stage in GPU_STAGES for job in plan.jobs(stage)})
