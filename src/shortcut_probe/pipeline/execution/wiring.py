"""What the rules in `workflow/rules/` know about a study: its plan, its commands and Snakemake's hooks.

Snakemake reads the rules in the process that the user starts. On a cluster that process only submits the
jobs, and each job reads the rules again on its node, with the config that `Wiring.on_start` has saved.
"""

import atexit
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

from snakemake.cli import get_argument_parser
from snakemake.io import report
from snakemake.settings.types import DeploymentMethod

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline import PACKAGED_PROJECT
from shortcut_probe.pipeline.estimates.profile import scratch_setting
from shortcut_probe.pipeline.execution.container import IMAGE, prepare_container
from shortcut_probe.pipeline.execution.executor import replace_slurm_executor
from shortcut_probe.pipeline.execution.inputs import RuleInputs
from shortcut_probe.pipeline.execution.progress import BRIEF, Failures, Milestones
from shortcut_probe.pipeline.execution.submissions import CPUS_PER_GPU, Submissions
from shortcut_probe.pipeline.execution.warm import OWNER, SERVER
from shortcut_probe.pipeline.job import job_file
from shortcut_probe.pipeline.locks import StudyLock
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import MODEL_STAGES
from shortcut_probe.pipeline.stages.machine import OWN_SUBMISSION
from shortcut_probe.pipeline.stages.scratch import SCRATCH
from shortcut_probe.pipeline.store.handover import is_staged, needs_no_gpu
from shortcut_probe.pipeline.store.manifest import is_done

ATTEMPTS = "_attempts"  # a key of the saved config, since a job on a cluster is not told of the retries
CONDA_FILE = Path("envs", "jobs.yaml")
# A conda environment or an image holds only the dependencies. It finds this package alone in this folder.
PACKAGE_FOLDER = Path(".snakemake", "package")
RUN_IN_NEW_PROCESS = "{params.python:q} -m shortcut_probe.pipeline.stages {params.job:q} {log:q}"
# This hands the job to a process that has imported its libraries already, which works only on Linux.
RUN_IN_WARM_PROCESS = "{params.python:q} -m shortcut_probe.pipeline.execution.warm {params.job:q} {log:q}"
# `threads` would be capped by the login node's cores, so on a cluster a model job asks for its CPUs by name.
CLUSTER_VARIABLES = f"OMP_NUM_THREADS={CPUS_PER_GPU} MKL_NUM_THREADS={CPUS_PER_GPU} {OWN_SUBMISSION}=1"
# After its last attempt, a failed or killed run must not hold back the others of its submission. The rule
# `collect_run` reports its failure.
EXCUSE_LAST_ATTEMPT = "|| [ {resources.attempt_number} = {params.attempts} ]"
# A job that asked for no GPU may land beside the GPUs of other jobs. SLURM does not always hide them.
ONLY_GIVEN_GPUS = "CUDA_VISIBLE_DEVICES=${{CUDA_VISIBLE_DEVICES:-}}"


class Wiring:
    """One study, joined to the Snakemake `workflow` that runs it."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        replace_slurm_executor()
        os.environ[OWNER] = f"{os.getpid()}-{uuid4().hex}"
        self._workflow = workflow
        self._saved_attempts = config.get(ATTEMPTS)
        self.plan = Plan({key: value for key, value in config.items() if key != ATTEMPTS})
        # Snakemake tells the workflow its targets only once the rules have been read, which is too late.
        if any(map(self.plan.writes, sys.argv[1:])):
            self.plan.narrow_to(get_argument_parser().parse_args().targets)
        self.inputs = RuleInputs(self.plan, workflow)
        self.submissions = Submissions(self.plan, workflow)
        self._failures = Failures(self.plan.results / "logs")
        self._running_study = StudyLock(self.plan)
        self._milestones = Milestones(self.plan) if os.environ.get(BRIEF) else None

        # Whether a run writes to a staged folder, which the rule `collect_run` then moves into the cache.
        if workflow.remote_exec:
            self.uses_staging = bool(self._saved_attempts)
        else:
            has_staged_run = any(is_staged(run) for run in self.plan.jobs("finetune"))
            self.uses_staging = self.submissions.is_submitting or has_staged_run

        resources = workflow.resource_settings
        self.scratch = scratch_setting(resources.default_resources, resources.overwrite_resources)

        deployment = workflow.deployment_settings.deployment_method
        self._uses_conda = DeploymentMethod.CONDA in deployment
        conda_file = CONDA_FILE if CONDA_FILE.exists() else PACKAGED_PROJECT / CONDA_FILE
        self.conda_file = str(conda_file.absolute())
        self._deployed_python = ["env", f"PYTHONPATH={PACKAGE_FOLDER.absolute()}", "python"]
        self.python = self._deployed_python if self._uses_conda else [sys.executable]
        self.image = IMAGE if DeploymentMethod.APPTAINER in deployment else None  # of the model jobs
        if self.image:
            prepare_container(self.plan, "" if self.submissions.is_submitting else self.scratch)

        # The shell commands of the rules. Each runs the job that `params` and `log` describe.
        self.run_job = RUN_IN_WARM_PROCESS if sys.platform == "linux" else RUN_IN_NEW_PROCESS
        # A warm process would outlive the container that it was started in.
        model_job = RUN_IN_NEW_PROCESS if self.image else self.run_job
        self.run_check = model_job
        training = model_job
        if self.submissions.on_cluster:
            self.run_check = f"{ONLY_GIVEN_GPUS} {model_job}"
            model_job = f"{CLUSTER_VARIABLES} {SERVER}=sharing {model_job}"
            training = model_job
            if self.plan.study.gpus_per_run > 1:  # it starts a process for each GPU
                training = f"{CLUSTER_VARIABLES} {RUN_IN_NEW_PROCESS}"
        if self.scratch:
            training = f"{SCRATCH}={{params.scratch:q}} {training}"
        self.run_model_job = f"{model_job} {{resources.attempt_number}}"
        self.run_training = f"{training} {{resources.attempt_number}} {{params.attempts}}"
        if self.uses_staging:
            self.run_training += f" {EXCUSE_LAST_ATTEMPT}"

    def log(self, stage: str, key: str = "{key}") -> str:
        """Return a job's log file. By default it holds the wildcard `key`."""
        return str(self.plan.log(stage, key))

    def params(self, stage: str, key: str = "{key}") -> dict[str, Any]:
        """Return what a job's command needs: the Python to run, and the file with the job's settings."""
        python = self._deployed_python if self.image and stage in MODEL_STAGES else self.python
        return {"python": python, "job": str(job_file(self.plan.results, stage, key))}

    def training_attempts(self) -> int:
        """Return how often a staged run may be tried. Zero has a run write straight to its cache folder."""
        if self._saved_attempts:
            return int(self._saved_attempts)
        return self._workflow.execution_settings.retries + 1 if self.uses_staging else 0

    def keys_to_collect(self) -> str:
        """Return a regular expression for the keys of the extractions that their runs do as they train.

        It matches nothing unless this process submits to a cluster, since collecting only saves a submission.
        """
        runs = self.plan.jobs("finetune") if self.submissions.is_submitting else []
        extractions = [job for run in runs for job in run.context.extractions]
        keys = [re.escape(job.key) for job in extractions if needs_no_gpu(job)]
        return "|".join(keys) or "(?!)"

    def config_change_markers(self) -> list[Path]:
        """Return a new temporary file if the study's folder belongs to another config, and else no file.

        Snakemake does not look for a missing input while its target exists, but it does notice a newer one.
        """
        if self._workflow.remote_exec or self.plan.stamp.exists() or not self.plan.folder.exists():
            return []
        marker = tempfile.NamedTemporaryFile(prefix="changed-config-")  # noqa: SIM115
        atexit.register(marker.close)
        return [Path(marker.name)]

    def turn_off_rate_limit(self, wildcards: Any) -> list[str]:
        """Lift Snakemake's limit on jobs per second for a local study. It poses as an input function.

        The limit leaves a repeating timer behind for each finished job, and 300 of those take half a core. No
        flag turns it off, and only an input function runs between the making of this setting and its use.
        """
        if self._workflow.scheduling_settings and self._workflow.local_exec:
            self._workflow.scheduling_settings.max_jobs_per_timespan = None
        return []

    def on_start(self) -> None:
        """Claim the study's part of the cache, and save each job's settings and the config."""
        if self._milestones:
            self._milestones.follow()
        if self._uses_conda or self.image:
            link = PACKAGE_FOLDER / "shortcut_probe"
            link.unlink(missing_ok=True)
            PACKAGE_FOLDER.mkdir(parents=True, exist_ok=True)
            link.symlink_to(Path(__file__).parents[2])
        try:
            self._running_study.start()
            saved_config = self.plan.save({ATTEMPTS: self.training_attempts()})
        except UserError as error:
            sys.exit(f"Error: {error}")
        # A job on a cluster reads the config only when it leaves the queue, and must not see later edits.
        self._workflow.config_settings.configfiles = [saved_config.resolve()]

    def on_success(self) -> None:
        """Print the study's main table, and where its tables, figures and report are."""
        if self._milestones:
            self._milestones.report()
        plan = self.plan
        table = plan.aggregate.path(plan.main_table)
        if plan.stamp.exists() and table.exists():  # the target may have been short of this config's tables
            print(f"\n{table.read_text(encoding='utf-8')}\nTables: {plan.aggregate.folder}")
            if is_done(plan.figures):
                print(f"Figures: {plan.figures.folder}\nReport: {plan.figure_files[-1]}")

    def on_error(self) -> None:
        """Print each failed job's message once, at the end of Snakemake's output."""
        print("", *self._failures.messages(), sep="\n", file=sys.stderr)
        if any(is_done(run) for run in self.plan.jobs("finetune")):
            advice = "For the tables of what did finish, run `snakemake partial` with the same flags."
            print(advice, file=sys.stderr)


def with_report_flags(files: Sequence[Path], category: str, suffixes: Sequence[str]) -> list[Any]:
    """Return a rule's outputs, with those that have these suffixes marked for `snakemake --report`."""
    return [
        report(str(file), category=category, labels={"file": file.name})
        if file.suffix in suffixes
        else str(file)
        for file in files
    ]
