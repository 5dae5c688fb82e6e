"""What each job asks a cluster for, and which jobs share a submission."""

from collections.abc import Callable
from typing import Any

from shortcut_probe.pipeline.estimates.costs import Costs
from shortcut_probe.pipeline.estimates.profile import Limits, group_of
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import CHECK_STAGES, GPU_STAGES

CPUS_PER_GPU = 4


class Submissions:
    def __init__(self, plan: Plan, workflow: Any) -> None:
        self._plan, self._workflow, self._costs = plan, workflow, Costs(plan)
        self._sharing: dict[str, int] = {}
        self.on_cluster = workflow.remote_exec or workflow.non_local_exec
        self.model_threads = 1 if self.on_cluster else max(1, workflow.cores // plan.study.parallel_runs)
        # The executor is not known yet while the submitting process reads the rules, but the profile is.
        self.is_submitting = self._resource("turn") is not None and not workflow.remote_exec

    def resources(self, stage: str) -> dict[str, Any]:
        def estimate(method: Callable[[Job, int], int]) -> Callable[..., int]:
            # With `input`, Snakemake asks again once the job is ready, and by then its model is fetched.
            return lambda wildcards, input, attempt: method(self._plan.job(stage, wildcards.key), attempt)

        resources = {
            "mem_mb": estimate(self._costs.memory_mb),
            "runtime": estimate(self._minutes),
            "attempt_number": lambda wildcards, attempt: attempt,
            "turn": 1,
        }
        if stage in GPU_STAGES:
            gpus = self._plan.study.gpus_per_run if stage == "finetune" else 1
            resources |= {"gpu": gpus, "cpus_per_task": CPUS_PER_GPU * gpus}
        elif stage in CHECK_STAGES:
            # A function, because the executor is not known yet.
            resources |= {"gpu": lambda wildcards: int(self._runs_locally()), "cpus_per_task": 1}
        return resources

    def group(self, stage: str) -> Callable[[Any], str | None]:
        return lambda wildcards: (
            group_of(stage) if self._shares(self._plan.job(stage, wildcards.key)) > 1 else None
        )

    def _runs_locally(self) -> bool:
        return bool(self._workflow.local_exec and not self._workflow.remote_exec)

    def _minutes(self, job: Job, attempt: int) -> int:
        return self._limits().capped(self._costs.minutes(job, attempt), self._shares(job))

    def _shares(self, job: Job) -> int:
        """It is settled once: Snakemake forms its groups before the models are fetched."""
        if job.folder not in self._sharing:
            # Snakemake would add up a runtime that the user has set, past any limit.
            given = self._workflow.resource_settings.overwrite_resources.get(job.stage, {})
            is_set = any(name == "runtime" for name, _ in given.items())
            self._sharing[job.folder] = (
                1 if is_set else self._limits().sharing(job, self._costs.minutes(job, 1))
            )
        return self._sharing[job.folder]

    def _limits(self) -> Limits:
        groups = self._workflow.group_settings.group_components
        resources = {"max_minutes": self._resource("max_minutes") or None}
        return Limits.model_validate({"resources": resources, "group-components": dict(groups)})

    def _resource(self, name: str) -> Any:
        return self._workflow.global_resources.get(name).value
