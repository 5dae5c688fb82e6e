"""A run that works in a folder on its node's own disk. tests/slurm requeues one on a real cluster."""

import logging
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support.studies import run_in_process, small_config

from shortcut_probe import progress
from shortcut_probe.pipeline.job import job_file
from shortcut_probe.pipeline.stages import machine, scratch
from shortcut_probe.pipeline.stages.__main__ import main, run_job
from shortcut_probe.training.loop import ResumeFile


@pytest.fixture
def config(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(scratch.SCRATCH, "$NODE/scratch")
    monkeypatch.setenv("NODE", str(tmp_path / "first"))
    for logger in (logging.getLogger("shortcut_probe"), progress.logger):  # a job replaces their handlers
        monkeypatch.setattr(logger, "handlers", [])
    return small_config(tiny_model("gpt2", resid_pdrop=0.1))


def planned_run(config):
    plan = run_in_process(config, until="dataset")
    plan.save()
    return plan.jobs("finetune")[0]


def attempt(run):
    """Run the job as its rule does, and return its exit code and its log."""
    code = main([str(job_file(Path("results"), run.stage, run.key)), "log"])
    return code, Path("log").read_text()


def results_of(run):
    files = [path for path in Path(run.folder).rglob("*") if path.suffix in (".safetensors", ".parquet")]
    return {path.relative_to(run.folder): path.read_bytes() for path in files}


def wait_for_copy(key):
    """Wait until the cache holds the state that is on the node."""
    (local,) = Path().glob(f"*/scratch/*/{key}/state.pt")
    for _ in range(6000):
        with suppress(FileNotFoundError):
            if Path("results/cache/work", key, "state.pt").read_bytes() == local.read_bytes():
                return
        time.sleep(0.01)


def test_a_run_goes_on_at_other_nodes_to_the_bytes_of_an_unbroken_one(config, tmp_path, monkeypatch):
    """Of its 8 steps, the fourth has a snapshot, which has to travel with each later state."""
    unbroken = planned_run(config | {"results_dir": "unbroken"})
    run_job(unbroken)
    run = planned_run(config | {"save_every_minutes": 0})
    Path("first/scratch").mkdir(parents=True)
    Path("first/scratch/mine.txt").touch()

    def save_and_stop(resume_file, history, save=ResumeFile.save):
        save(resume_file, history)
        if len(history) == 4:
            raise RuntimeError
        if len(history) == 5:
            machine.requeue()  # which the site refuses, so the run goes on
        if len(history) == 6:
            machine.requeue()
            raise KeyboardInterrupt  # as SLURM ends it, with no further copy
        if len(history) == 7:
            wait_for_copy(run.key)
            raise KeyboardInterrupt

    def attempt_on(node, pause_seconds=3600):
        monkeypatch.setenv("NODE", str(tmp_path / node))
        monkeypatch.setattr(scratch, "SHORTEST_PAUSE_SECONDS", pause_seconds)
        with suppress(KeyboardInterrupt):
            attempt(run)
        return Path("log").read_text()

    monkeypatch.setattr(ResumeFile, "save", save_and_stop)
    monkeypatch.setattr(machine, "_ask_slurm", lambda *_: None)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert "failed unexpectedly" in attempt_on("first")
    assert "after step 4." in attempt_on("second")
    assert "after step 6." in attempt_on("third", pause_seconds=0.2)
    assert "after step 7." in attempt_on("fourth")
    assert results_of(run) == results_of(unbroken)
    left = [*Path().glob("*/scratch/*"), *Path("results/cache/work").iterdir()]
    assert left == [Path("first/scratch/mine.txt")]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("$ABSENT/x", "$ABSENT is not set"), ("scratch", "not a full path"), ("$NODE/x", "cannot be written")],
)
def test_a_folder_that_cannot_be_used_is_an_error_before_any_training(config, monkeypatch, setting, cause):
    Path("first").touch()
    monkeypatch.setenv(scratch.SCRATCH, setting)
    code, log = attempt(planned_run(config))
    assert (code, log.startswith("Error: The profile's `scratch`"), cause in log) == (1, True, True)
    assert not Path("results/cache/work").exists()


def test_a_killed_process_leaves_nothing_on_the_node(tmp_path):
    program = (
        "import os, sys\n"
        "from shortcut_probe.pipeline.stages.scratch import _temporary_folder\n"
        "with _temporary_folder(sys.argv[1]) as folder:\n"
        "    (folder / 'state.pt').touch()\n"
        "    os.kill(os.getpid(), 9)\n"
    )
    # The output ends only with the process that removes the folder.
    assert subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True).returncode == -9
    assert not list(tmp_path.iterdir())
