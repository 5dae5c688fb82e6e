"""The executor behind `--executor slurm`: Snakemake's plugin, with our own way to start and follow a job.

The plugin waits for ever on a job that `sacct` calls "CANCELLED by 1000" or "PREEMPTED", on one that SLURM
has forgotten, and on every job of a cluster without accounting. Here a job is waited for only while the
controller lists it as unfinished, so the accounting database is never needed.
"""

import os
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

# All of SLURM's final states but COMPLETED. A job that goes back into the queue is PENDING at once.
FAILED_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
SUCCESS_LINE = "The SLURM job has succeeded."  # a job writes it last, to its SLURM log
LONGEST_PAUSE_SECONDS = 60
PAUSE_GROWTH = 1.25


class SlurmExecutor(plugin.Executor):
    """Submits jobs as the plugin does, and follows them with `squeue` alone."""

    next_seconds_between_status_checks: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workflow.executor_settings.array_jobs:
            raise WorkflowError(
                "shortcut-probe cannot submit job arrays. Remove `slurm-array-jobs`: the profile's "
                "`group-components` already puts short jobs into one submission."
            )

    def additional_general_args(self) -> str:
        """Run the job in the batch script itself, since it is one task on one node.

        The plugin would start it with `srun`, after removing SLURM_CONF and SLURM's other variables.
        Jobs that share a submission share its GPU and memory, so the limit on `turn` runs one at a time.
        If one fails, the others still have their turn.
        """
        return "--executor local --resources turn=1 --keep-going"

    @property
    def cores(self) -> str:
        """Let a job use all the cores that it was given, whatever `--cores` is on the login node."""
        return "all"

    def get_job_exec_suffix(self, job: Any) -> str:
        """Have a job that succeeds say so in its log, which outlasts SLURM's memory of the job."""
        return f"echo '{SUCCESS_LINE}'"

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """Report the jobs that have ended to Snakemake, and yield the others."""
        try:
            states = {cluster: job_states(cluster) for cluster in set(map(_cluster_of, active_jobs))}
        except subprocess.SubprocessError as error:
            # Jobs go on while the controller is down, so none of them may be submitted again.
            self.logger.warning(f"squeue failed, and will be asked again: {getattr(error, 'stderr', error)}")
            unfinished = active_jobs
        else:
            unfinished = []
            for job in active_jobs:
                state = states[_cluster_of(job)].get(job.external_jobid)
                if state in (None, "COMPLETED", *FAILED_STATES):
                    self._report_end(job, state)
                else:
                    unfinished.append(job)
        self._set_pause(is_quiet=bool(unfinished) and len(unfinished) == len(active_jobs))
        for job in unfinished:
            yield job

    def _report_end(self, job: Any, state: str | None) -> None:
        """Report a job's success or failure. Its state is None if SLURM has forgotten it."""
        log: Path = job.aux["slurm_logfile"]
        if state == "COMPLETED" or (state is None and _tells_of_success(log)):
            self.report_job_success(job)
            if not self.workflow.executor_settings.keep_successful_logs:
                log.unlink(missing_ok=True)
        else:
            ending = f"ended as {state}" if state else "left the queue without finishing"
            # Snakemake would not show a message that came with the error of a shared submission.
            self.logger.error(f"SLURM job {job.external_jobid} {ending}.")
            self.report_job_error(job, aux_logs=[str(log)])

    def _set_pause(self, is_quiet: bool) -> None:
        """Ask the controller less and less often while no job ends."""
        shortest = self.workflow.executor_settings.init_seconds_before_status_checks
        longer = min(PAUSE_GROWTH * self.next_seconds_between_status_checks, LONGEST_PAUSE_SECONDS)
        self.next_seconds_between_status_checks = max(shortest, longer) if is_quiet else shortest


def replace_slurm_executor() -> None:
    """Put our executor behind the name `slurm`, so that every profile gets it, a site's own too."""
    ExecutorPluginRegistry().get_plugin("slurm").executor = SlurmExecutor


def job_states(cluster: str | None) -> dict[str, str]:
    """Return the state of each of this user's jobs that the controller still knows, by job id."""
    command = ["squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i|%T"]
    if cluster:
        command.append(f"--clusters={cluster}")
    # A default such as SQUEUE_PARTITION would hide jobs, which would then count as ended.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    answer = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=60)
    return dict(line.split("|", 1) for line in answer.stdout.splitlines() if "|" in line)


def _cluster_of(job: Any) -> str | None:
    """Return the cluster that the plugin submitted a job to, or None for the default one."""
    resources = job.job.resources
    return resources.get("cluster") or resources.get("clusters") or resources.get("slurm_cluster")


def _tells_of_success(log: Path) -> bool:
    """Return whether a SLURM log has the line of success by itself, and not just in a quoted command."""
    return log.exists() and SUCCESS_LINE in log.read_text("utf-8", "replace").splitlines()
