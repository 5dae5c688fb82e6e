"""What each job asks a cluster for, and which jobs share a submission.

A *submission* is one SLURM job. Short jobs of the workflow share one, as a Snakemake group, so that they wait
in the queue only once. Each takes the submission's single `turn`, a resource, so they run one after another.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from shortcut_probe.pipeline.estimates.costs import Costs
from shortcut_probe.pipeline.estimates.grouping import ALONE, Group, Grouping, local_jobs_at_once
from shortcut_probe.pipeline.estimates.profile import ProfileLimits, with_borrowed_resources
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import CHECK_STAGES, GPU_STAGES
from shortcut_probe.pipeline.store.manifest import is_done

CPUS_PER_GPU = 4


class Submissions:
    """The threads, resources and groups of a study's rules. `workflow` is Snakemake's object of that name."""

    def __init__(self, plan: Plan, workflow: Any) -> None:
        self._plan = plan
        self._workflow = workflow
        self._costs = Costs(plan)
        self._groups: dict[str, Group] = {}  # by a job's folder
        self._scheduled: dict[tuple[str, str], Any] = {}  # Snakemake's own jobs, by their rule and key
        self.on_cluster = workflow.remote_exec or workflow.non_local_exec
        self._jobs_at_once: int | None = None  # on this machine. It is fixed once the models are fetched.
        # The executor is not known yet while the submitting process reads the rules, but the profile is.
        has_turns = workflow.global_resources.get("turn").value is not None
        self.is_submitting = has_turns and not workflow.remote_exec
        resources = workflow.resource_settings
        resources.overwrite_resources = with_borrowed_resources(resources.overwrite_resources)

    def model_threads(self, wildcards: Any, input: Any) -> int:
        """Return the `threads` of a rule that runs a model. The jobs that run at once share the cores."""
        if self.on_cluster:
            return 1
        at_once = self._jobs_at_once or local_jobs_at_once(self._costs)
        if all(map(is_done, self._plan.jobs("fetch_model"))):
            self._jobs_at_once = at_once
        return max(1, self._workflow.cores // at_once)

    def longest_first(self, wildcards: Any) -> float:
        """Return a run's `priority`, from 0 to 1, so that no long run is left to end the study alone."""
        return self._plan.job("finetune", wildcards.key).context.load.tokens / self._most_tokens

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
            return self._group(self._plan.job(stage, wildcards.key)).name or None

        return group_of_job

    def _runs_locally(self) -> bool:
        """Return whether the study runs on this machine, which is not so for a job on a cluster's node."""
        return bool(self._workflow.local_exec and not self._workflow.remote_exec)

    def _minutes(self, job: Job, attempt: int) -> int:
        """Return the time to request for a job, capped so that its whole submission fits the site's limit."""
        return self._grouping.minutes(job, attempt, self._sharing(job))

    def _group(self, job: Job) -> Group:
        """Return a job's group, and tell Snakemake its size.

        The first answer is kept. Snakemake forms its groups before the models are fetched, which changes the
        estimates.
        """
        if job.folder not in self._groups:
            group = self._grouping.group(job)
            self._groups[job.folder] = group
            if group != ALONE:
                settings = self._workflow.group_settings
                settings.group_components = {**settings.group_components, group.name: group.size}
        return self._groups[job.folder]

    def _sharing(self, job: Job) -> int:
        """Return how many jobs are in this job's submission. The last one of a group is seldom full.

        Snakemake asks for a job's resources again just before it submits, and by then it has its groups.
        """
        if self._workflow.remote_exec or self._group(job) == ALONE:
            return 1
        dag = self._workflow.dag
        if (job.stage, job.key) not in self._scheduled:
            self._scheduled = {(other.rule.name, other.wildcards.get("key")): other for other in dag.jobs}
        submission = dag.get_job_group(self._scheduled.get((job.stage, job.key)))
        return len(submission.jobs) if submission else 1

    @cached_property
    def _most_tokens(self) -> int:
        """The tokens that the study's longest run trains on."""
        return max([1, *(run.context.load.tokens for run in self._plan.jobs("finetune"))])

    @cached_property
    def _grouping(self) -> Grouping:
        """The grouping under this profile. Snakemake gives its group settings after it has read the rules."""
        resources = self._workflow.resource_settings
        limits = ProfileLimits.from_resources(
            self._workflow.global_resources,
            resources.default_resources,
            resources.overwrite_resources,
            group_components=dict(self._workflow.group_settings.group_components),
        )
        return Grouping(Costs(self._plan, limits.gpus), limits)
