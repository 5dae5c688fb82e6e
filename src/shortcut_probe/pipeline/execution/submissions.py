"""What each job asks a cluster for, and which jobs share a submission.

A *submission* is one SLURM job. Short jobs of the workflow share one, as a Snakemake group, so that they wait
in the queue only once. Each takes the submission's single `turn`, a resource, so they run one after another.
"""

from collections.abc import Callable
from typing import Any

from shortcut_probe.pipeline.estimates.costs import Costs
from shortcut_probe.pipeline.estimates.profile import ProfileLimits, group_name
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import CHECK_STAGES, GPU_STAGES

CPUS_PER_GPU = 4


class Submissions:
    """The threads, resources and groups of a study's rules. `workflow` is Snakemake's object of that name."""

    def __init__(self, plan: Plan, workflow: Any) -> None:
        self._plan = plan
        self._workflow = workflow
        self._costs = Costs(plan)
        self._group_sizes: dict[str, int] = {}  # by a job's folder
        self.on_cluster = workflow.remote_exec or workflow.non_local_exec
        self.model_threads = 1 if self.on_cluster else max(1, workflow.cores // plan.study.parallel_runs)
        # The executor is not known yet while the submitting process reads the rules, but the profile is.
        self.is_submitting = self._global_resource("turn") is not None and not workflow.remote_exec

    def resources(self, stage: str) -> dict[str, Any]:
        """Return the `resources` of a stage's rule. Memory and time depend on the job and its attempt."""

        def for_each_job(estimate: Callable[[Job, int], int]) -> Callable[..., int]:
            # With `input`, Snakemake asks again once the job is ready, and by then its model is fetched.
            return lambda wildcards, input, attempt: estimate(self._plan.job(stage, wildcards.key), attempt)

        resources = {
            "mem_mb": for_each_job(self._costs.memory_mb),
            "runtime": for_each_job(self._minutes),
            "attempt_number": lambda wildcards, attempt: attempt,  # a command cannot read `attempt` itself
            "turn": 1,
        }
        if stage in GPU_STAGES:
            gpus = self._plan.study.gpus_per_run if stage == "finetune" else 1
            resources |= {"gpu": gpus, "cpus_per_task": CPUS_PER_GPU * gpus}
        elif stage in CHECK_STAGES:
            # A check uses a local GPU, but asks no cluster for one. The executor is not known yet.
            resources |= {"gpu": lambda wildcards: int(self._runs_locally()), "cpus_per_task": 1}
        return resources

    def group(self, stage: str) -> Callable[[Any], str | None]:
        """Return the `group` of a stage's rule: a function that gives None for a job that goes alone."""

        def group_of_job(wildcards: Any) -> str | None:
            job = self._plan.job(stage, wildcards.key)
            return group_name(stage) if self._group_size(job) > 1 else None

        return group_of_job

    def _runs_locally(self) -> bool:
        """Return whether the study runs on this machine, which is not so for a job on a cluster's node."""
        return bool(self._workflow.local_exec and not self._workflow.remote_exec)

    def _minutes(self, job: Job, attempt: int) -> int:
        """Return the time to request for a job, capped so that its whole submission fits the site's limit."""
        return self._limits().capped_minutes(self._costs.minutes(job, attempt), self._group_size(job))

    def _group_size(self, job: Job) -> int:
        """Return how many jobs may share this job's submission.

        The first answer is kept. Snakemake forms its groups before the models are fetched, which changes the
        estimates.
        """
        if job.folder not in self._group_sizes:
            overrides = self._workflow.resource_settings.overwrite_resources.get(job.stage, {})
            if any(name == "runtime" for name, _ in overrides.items()):
                size = 1  # Snakemake would add up a runtime that the user has set, past any limit
            else:
                size = self._limits().jobs_per_submission(job, self._costs.minutes(job, 1))
            self._group_sizes[job.folder] = size
        return self._group_sizes[job.folder]

    def _limits(self) -> ProfileLimits:
        """Return the profile's limits on the minutes and on the number of jobs of one submission."""
        return ProfileLimits(
            max_minutes=self._global_resource("max_minutes") or None,
            group_components=dict(self._workflow.group_settings.group_components),
        )

    def _global_resource(self, name: str) -> Any:
        """Return the value that the profile or `--resources` gives a resource, or None."""
        return self._workflow.global_resources.get(name).value
