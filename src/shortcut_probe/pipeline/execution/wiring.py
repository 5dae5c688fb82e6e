"""What the rules in `rules/` ask about a study. An artefact is the folder cache/<stage>/<key>."""

import atexit
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

from snakemake.io import report
from snakemake.settings.types import DeploymentMethod

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.execution.executor import replace_slurm_executor
from shortcut_probe.pipeline.execution.failures import Failures
from shortcut_probe.pipeline.execution.handover import is_waiting
from shortcut_probe.pipeline.execution.inputs import Files, RuleInputs
from shortcut_probe.pipeline.execution.milestones import BRIEF, Milestones
from shortcut_probe.pipeline.execution.run_files import run_files
from shortcut_probe.pipeline.execution.running import StudyRun
from shortcut_probe.pipeline.execution.slurm import OWN_SUBMISSION
from shortcut_probe.pipeline.execution.staging import STAGED, is_staged
from shortcut_probe.pipeline.execution.submissions import CPUS_PER_GPU, Submissions
from shortcut_probe.pipeline.execution.warm import OWNER
from shortcut_probe.pipeline.job import job_file
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.project import packaged_project
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.store.manifest import MANIFEST, is_done

ATTEMPTS = "_attempts"  # in a saved config, since a job on a cluster is not told of the retries
ENVIRONMENT = Path("envs", "jobs.yaml")
# A conda environment holds only the dependencies. It finds this package, and no other, in this folder.
PACKAGE_FOLDER = Path(".snakemake", "package")
RUN_ALONE = "{params.python:q} -m shortcut_probe.pipeline.stages {params.job:q} {log:q}"
# `threads` would be capped by the login node's cores, so on a cluster a model job asks for its CPUs by name.
CLUSTER_VARIABLES = f"OMP_NUM_THREADS={CPUS_PER_GPU} MKL_NUM_THREADS={CPUS_PER_GPU} {OWN_SUBMISSION}=1"
# A job that asked for no GPU may land beside the GPUs of other jobs. SLURM does not always hide them.
ONLY_GIVEN_GPUS = "CUDA_VISIBLE_DEVICES=${{CUDA_VISIBLE_DEVICES:-}}"


class Wiring:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        replace_slurm_executor()
        self._workflow, self._attempts = workflow, config.get(ATTEMPTS)
        self.plan = plan = Plan({key: value for key, value in config.items() if key != ATTEMPTS})
        self.inputs, self.submissions = RuleInputs(plan, workflow), Submissions(plan, workflow)
        self._failures, self._run = Failures(plan.results / "logs"), StudyRun(plan)
        self._milestones = Milestones(plan) if os.environ.get(BRIEF) else None

        self.stages_runs = bool(
            self._attempts
            if workflow.remote_exec
            else self.submissions.is_submitting or any(map(is_staged, plan.jobs("finetune")))
        )
        self.staged_folder, self.ended = self.file(STAGED, ""), self.file("ended", "")

        self._uses_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
        self.environment = str(
            (ENVIRONMENT if ENVIRONMENT.exists() else packaged_project() / ENVIRONMENT).absolute()
        )
        in_conda = ["env", f"PYTHONPATH={PACKAGE_FOLDER.absolute()}", "python"]
        self.python = in_conda if self._uses_conda else [sys.executable]
        os.environ[OWNER] = f"{os.getpid()}-{uuid4().hex}"
        self.run_job = (
            RUN_ALONE.replace(".stages", ".execution.warm") if sys.platform == "linux" else RUN_ALONE
        )
        command = f"{CLUSTER_VARIABLES} {RUN_ALONE}" if self.submissions.on_cluster else self.run_job
        self.run_model_job = command + " {resources.attempt_number}"
        self.run_check = f"{ONLY_GIVEN_GPUS} {self.run_job}" if self.submissions.on_cluster else self.run_job

    def file(self, stage: str, name: str) -> str:
        return str(self.plan.results / "cache" / stage / "{key}" / name)

    def outputs(self, stage: str) -> list[str]:
        return [self.file(stage, name) for name in (*STAGES[stage].files, MANIFEST)]

    def log(self, stage: str, key: str = "{key}") -> str:
        return str(self.plan.log(stage, key))

    def params(self, stage: str, key: str = "{key}") -> dict[str, Any]:
        return {"python": self.python, "job": str(job_file(self.plan.results, stage, key))}

    def reported(self, files: Sequence[Path], category: str, *suffixes: str) -> list[Any]:
        """The files, of which those with these suffixes go into `snakemake --report`."""
        shown = {file: report(str(file), category=category, labels={"file": file.name}) for file in files}
        return [shown[file] if file.suffix in suffixes else str(file) for file in files]

    def run_files(self, kind: str, **which: Any) -> Files:
        return run_files(self.plan, kind, which)

    def attempts(self) -> int:
        """That a staged run gets. 0 has it write to its own folder."""
        return self._attempts or (self._workflow.execution_settings.retries + 1 if self.stages_runs else 0)

    def awaited(self, wildcards: Any) -> list[str]:
        is_there = is_staged(self.plan.job("finetune", wildcards.key))
        return [] if is_there else [self.ended.format(key=wildcards.key)]

    def collected_keys(self) -> str:
        """A pattern for the extractions that their runs will have done."""
        keys = [
            job.key
            for run in (self.plan.jobs("finetune") if self.submissions.is_submitting else [])
            for job in run.context.extractions
            # A new run waits for their rows.
            if is_waiting(job) or not (is_done(run) or is_done(job))
        ]
        return "|".join(map(re.escape, keys)) or "(?!)"

    def change_markers(self) -> list[Path]:
        """A new temporary file if the study's folder belongs to another config, and nothing otherwise.

        Snakemake does not look for a missing input while its target exists, but it does notice a newer one.
        """
        if self._workflow.remote_exec or self.plan.stamp.exists() or not self.plan.folder.exists():
            return []
        marker = tempfile.NamedTemporaryFile(prefix="changed-config-")  # noqa: SIM115
        atexit.register(marker.close)
        return [Path(marker.name)]

    def without_rate_limit(self, wildcards: Any) -> list[str]:
        """The limit leaves a repeating timer behind for each finished job: 300 take half a core.

        No flag turns it off, and only an input function runs between this setting's making and its use.
        """
        if self._workflow.scheduling_settings and self._workflow.local_exec:
            self._workflow.scheduling_settings.max_jobs_per_timespan = None
        return []

    def start(self) -> None:
        if self._milestones:
            self._milestones.follow()
        if self._uses_conda:
            (link := PACKAGE_FOLDER / "shortcut_probe").unlink(missing_ok=True)
            PACKAGE_FOLDER.mkdir(parents=True, exist_ok=True)
            link.symlink_to(Path(__file__).parents[2])
        try:
            self._run.start()
            # A job on a cluster reads the Snakefile and the config when it leaves the queue. It gets today's.
            self._workflow.config_settings.configfiles = [
                self.plan.save({ATTEMPTS: self.attempts()}).resolve()
            ]
        except UserError as error:
            sys.exit(f"Error: {error}")

    def succeed(self) -> None:
        if self._milestones:
            self._milestones.report()
        plan = self.plan
        table = plan.aggregate.path(plan.analysis.main_table)
        if plan.stamp.exists() and table.exists():  # the run may have stopped short of this config's tables
            print(f"\n{table.read_text(encoding='utf-8')}\nTables: {plan.aggregate.folder}")
            if is_done(plan.figures):
                print(f"Figures: {plan.figures.folder}\nReport: {plan.figure_files[-1]}")

    def fail(self) -> None:
        print("", *self._failures.messages(), sep="\n", file=sys.stderr)
        if any(map(is_done, self.plan.jobs("finetune"))):
            advice = "For the tables of what did finish, run `snakemake partial` with the same flags."
            print(advice, file=sys.stderr)
