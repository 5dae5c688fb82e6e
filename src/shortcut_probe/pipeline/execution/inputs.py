"""The files that each rule's jobs wait for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from shortcut_probe.pipeline.execution.failures import has_failed
from shortcut_probe.pipeline.execution.freshness import Freshness
from shortcut_probe.pipeline.execution.handover import CHECKPOINT, SNAPSHOTS, checkpoint_of, will_train
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES, PREDICTIONS, PROBE_STAGES, ROWS, STAGES
from shortcut_probe.pipeline.store.manifest import MANIFEST, is_done

Files = Callable[[Any], list[str]]  # of a job's wildcards


class RuleInputs:
    def __init__(self, plan: Plan, workflow: Any) -> None:
        self._plan, self._workflow, self._freshness = plan, workflow, Freshness(plan)
        self.passed = str(plan.results / "cache" / "preflight" / plan.aggregate.key / "passed")

    def upstream(self, stage: str, role: str, *names: str) -> Files:
        """Files of the inputs whose role starts with `role`. Only its manifest proves an input whole."""

        def files(wildcards: Any) -> list[str]:
            folders = self._plan.job(stage, wildcards.key).inputs_like(role)
            return [str(folder / name) for folder in folders for name in (*names, MANIFEST)]

        return files

    def of_fetched(self, stage: str) -> dict[str, Files]:
        """Of a job that starts from a model as it was fetched."""

        def rows(wildcards: Any) -> list[str]:
            job = self._plan.job(stage, wildcards.key)
            trains_again = stage == "finetune" and will_train(job) and not checkpoint_of(Path(job.folder))
            return (
                self.upstream(stage, "dataset", ROWS)(wildcards) if trains_again or not is_done(job) else []
            )

        return {
            "model": self._until_done(stage, self.upstream(stage, "model")),
            "check": self._until_done(stage, self.upstream(stage, "check")),
            "rows": rows,
            "preflight": self._until_done(stage, lambda wildcards: [self.passed]),
        }

    def of_extraction(self, stage: str) -> dict[str, Files]:
        """A run has usually done the work. If the weights that it would take are gone, it trains again."""
        if stage == "extract_pretrained":
            return self.of_fetched(stage)

        def weights(wildcards: Any) -> list[str]:
            run = self._plan.job(stage, wildcards.key).input("run")
            names = {SNAPSHOTS} if stage == "extract_snapshots" else set()
            if self._plan.study.keep != "none":
                names.add(CHECKPOINT)
            elif not (run / CHECKPOINT).exists():
                names.add(SNAPSHOTS)
            return self.upstream(stage, "run", *sorted(names))(wildcards)

        return {"run": self._until_current(stage, weights), "rows": self._rows(stage)}

    def of_collected(self, wildcards: Any) -> dict[str, list[str]]:
        return {role: files(wildcards) for role, files in self.of_extraction(wildcards.stage).items()}

    def of_probe(self, stage: str) -> dict[str, Files]:
        states = self.upstream(stage, "states", "states", PREDICTIONS)
        return {"states": self._until_current(stage, states), "rows": self._rows(stage)}

    def of_tables(self) -> list[str]:
        files = {stage: STAGES[stage].files for stage in (*GPU_STAGES, *PROBE_STAGES)}
        # The tables give these sets' sizes. They are cheap, and made again without reaching any model.
        files |= {"training_set": (), "evaluation_set": ()}
        if not self._plan.stamp.exists():  # a check may have become stricter since the runs were cached
            files["check"] = ()
        jobs = [job for stage in files for job in self._plan.jobs(stage)]
        return [str(job.path(name)) for job in jobs for name in (*files[job.stage], MANIFEST)]

    def fetched(self) -> list[str]:
        stages = ("fetch_model", "fetch_data")
        return [str(job.path(MANIFEST)) for stage in stages for job in self._plan.jobs(stage)]

    def preflight(self) -> list[str]:
        jobs = [job for stage in GPU_STAGES for job in self._plan.jobs(stage) if not is_done(job)]
        folders = {folder for job in jobs for folder in job.inputs_like("check") + job.inputs_like("dataset")}
        return sorted(str(folder / MANIFEST) for folder in folders)

    def probes_within_reach(self, wildcards: Any) -> list[str]:
        """On a cluster, a finished run's probes may have waited in one submission with a failed run's."""
        return [
            str(job.path(MANIFEST))
            for stage in PROBE_STAGES
            for job in self._plan.jobs(stage)
            if all(Path(folder, MANIFEST).exists() for folder in job.inputs.values())
            and not has_failed(self._plan.log(stage, job.key))
        ]

    def _rows(self, stage: str) -> Files:
        return self._until_done(stage, self.upstream(stage, "dataset", ROWS))

    def _until_done(self, stage: str, files: Files) -> Files:
        """Cheap inputs count only until the job is done, so touching or deleting them repeats no work."""
        return lambda wildcards: [] if is_done(self._plan.job(stage, wildcards.key)) else files(wildcards)

    def _until_current(self, stage: str, files: Files) -> Files:
        """Weights and states count only while the job may have to run: Snakemake would go by their dates."""

        def inputs(wildcards: Any) -> list[str]:
            asked, job = self._workflow.dag_settings, self._plan.job(stage, wildcards.key)
            is_forced = asked.forceall or asked.forcerun or asked.forcetargets
            return [] if not is_forced and self._freshness.is_current(job) else files(wildcards)

        return inputs
