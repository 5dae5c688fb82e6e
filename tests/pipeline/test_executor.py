"""How the executor reads `squeue`. tests/slurm runs it on a real cluster."""

import asyncio
import os
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from snakemake_executor_plugin_slurm import ExecutorSettings
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from shortcut_probe.pipeline.execution.executor import SUCCESS_LINE, SlurmExecutor

# From the list of job state codes in squeue's manual.
ENDED = "BOOT_FAIL CANCELLED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
UNFINISHED = "CONFIGURING COMPLETING PENDING REQUEUED REQUEUE_HOLD RUNNING SIGNALING STOPPED SUSPENDED"


@pytest.fixture
def executor():
    """An executor without the thread that polls."""
    executor = SlurmExecutor.__new__(SlurmExecutor)
    executor.workflow = SimpleNamespace(
        executor_settings=ExecutorSettings(init_seconds_before_status_checks=5)
    )
    executor.next_seconds_between_status_checks = 5
    executor.logger = Mock()
    executor.report_job_success = Mock()
    executor.report_job_error = Mock()
    return executor


@pytest.fixture
def poll(executor, tmp_path, monkeypatch):
    """Return a function that says what becomes of job 7, given a script that stands in for squeue."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def outcome(script, log=None, **resources):
        (tmp_path / "squeue").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "squeue").chmod(0o755)
        if log:
            (tmp_path / "7.log").write_text(log)
        job = SubmittedJobInfo(
            SimpleNamespace(resources=resources), "7", {"slurm_logfile": tmp_path / "7.log"}
        )

        async def unfinished():
            return [found async for found in executor.check_active_jobs([job])]

        counts = {
            "waits": len(asyncio.run(unfinished())),
            "succeeds": executor.report_job_success.call_count,
            "fails": executor.report_job_error.call_count,
        }
        assert sum(counts.values()) == 1
        return max(counts, key=counts.get)

    return outcome


@pytest.mark.parametrize(
    ("state", "expected"),
    [("COMPLETED", "succeeds")]
    + [(state, "fails") for state in ENDED.split()]
    + [(state, "waits") for state in UNFINISHED.split()],
)
def test_a_job_is_waited_for_only_until_it_ends(poll, state, expected):
    assert poll(f"echo '17|RUNNING'; echo '7|{state}'") == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (f"Finished\n{SUCCESS_LINE}\n", "succeeds"),
        (f"Error in: a && echo '{SUCCESS_LINE}'\n", "fails"),
        (None, "fails"),
    ],
)
def test_the_log_decides_about_a_job_that_slurm_has_forgotten(poll, log, expected):
    assert poll("echo '17|RUNNING'", log) == expected


def test_no_job_is_given_up_while_the_controller_is_down(poll, executor):
    assert poll("echo 'Unable to contact slurm controller' >&2; exit 1") == "waits"
    assert "Unable to contact" in executor.logger.warning.call_args.args[0]


def test_a_users_defaults_for_squeue_hide_no_job(poll, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    assert poll("""[ -n "$SQUEUE_PARTITION" ] || echo '7|RUNNING'""") == "waits"


def test_a_job_is_looked_for_on_its_own_cluster(poll):
    script = """case "$*" in *--clusters=far*) echo 'CLUSTER: far'; echo '7|RUNNING';; esac"""
    assert poll(script, clusters="far") == "waits"


def test_the_pause_grows_to_a_minute_and_shrinks_when_a_job_ends(poll, executor):
    for _ in range(15):
        poll("echo '7|RUNNING'")
    assert executor.next_seconds_between_status_checks == 60
    poll("echo '7|COMPLETED'")
    assert executor.next_seconds_between_status_checks == 5
