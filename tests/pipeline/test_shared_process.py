"""The process that the runs of one submission share. tests/slurm runs it on a real cluster."""

import os
import select
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from support.studies import run_in_process, small_config

from shortcut_probe.pipeline.execution.warm import OWNER, SERVER
from shortcut_probe.pipeline.execution.warm.sharing import _may_leave_state, forget_last_job
from shortcut_probe.pipeline.job import job_file
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.store.manifest import peak_mb

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="jobs share a process only on Linux")
PATIENCE_SECONDS = 120  # for a process that should have ended

# A sitecustomize.py that notes the process of each job as it opens its log.
NOTE_PROCESS = """import os, sys
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".log") and arguments[1] == "w":
        with open("processes", "a") as file:
            print(os.getpid(), file=file)
sys.addaudithook(hook)
"""


def results_of(run):
    """Return the bytes of a run's weights, losses, states and predictions."""
    files = [path for path in Path(run.folder).rglob("*") if path.suffix in (".safetensors", ".parquet")]
    return {path.relative_to(run.folder): path.read_bytes() for path in files}


def test_runs_share_a_process_until_one_fails_and_give_the_bytes_of_a_fresh_one(tiny_model, tmp_path):
    """The run under test comes after two others, and then again as the first job of the next process."""
    experiments = {
        "before": {"methods": ["jtt", "cdre"], "seeds": 1},
        "tested": {"methods": "cdre", "seeds": 2},
        "broken": {"training": {"learning_rate": 1e30}},
    }
    model = tiny_model("gpt2", resid_pdrop=0.1)
    config = small_config(model, experiments=experiments, results_dir=tmp_path / "results")
    plan = run_in_process(config, until="dataset")
    plan.save()
    *before, tested, broken = plan.jobs("finetune")
    (tmp_path / "sitecustomize.py").write_text(NOTE_PROCESS)
    path = os.pathsep.join([str(tmp_path), *sys.path])

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as snakemake:  # the process ends with this one
        environment = os.environ | {OWNER: f"{snakemake.pid}-test", SERVER: "sharing", "PYTHONPATH": path}

        def run(job):
            arguments = [job_file(plan.results, job.stage, job.key), f"{job.key}.log"]
            client = [sys.executable, "-m", "shortcut_probe.pipeline.execution.warm", *arguments]
            # Reading the output to its end would hang if the shared process held on to it.
            return subprocess.run(client, cwd=tmp_path, env=environment, capture_output=True).returncode

        assert [run(job) for job in (*before, tested)] == [0, 0, 0]
        shared = results_of(tested)
        Path(tested.folder).rename(tmp_path / "shared")
        assert [run(broken), run(tested)] == [1, 0]

    assert len(shared) > 5
    assert results_of(tested) == shared
    *first, second = (tmp_path / "processes").read_text().split()
    assert first == [first[0]] * 4
    assert second != first[0]
    with suppress(ProcessLookupError):
        has_ended, _, _ = select.select([os.pidfd_open(int(second))], [], [], PATIENCE_SECONDS)
        assert has_ended
    assert "diverged" in (tmp_path / f"{broken.key}.log").read_text()
    first_log = (tmp_path / f"{before[0].key}.log").read_text()
    assert ("jtt" in first_log, "cdre" in first_log) == (True, False)


def test_the_process_is_not_used_again_after_a_users_method_or_a_tracker(tiny_model, tmp_path):
    (run,) = Plan(small_config(tiny_model("gpt2"), results_dir=tmp_path)).jobs("finetune")
    changes = [{}, {"code": "mine:Focal"}, {"log_with": "wandb"}]
    jobs = [replace(run, context=replace(run.context, **change)) for change in changes]
    assert list(map(_may_leave_state, jobs)) == [False, True, True]


def test_a_job_does_not_inherit_the_peak_memory_of_the_one_before(monkeypatch):
    for name in ("is_initialized", "empty_cache", "reset_peak_memory_stats"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    len(b"x" * 200 * 2**20)
    before = peak_mb()
    forget_last_job()
    assert peak_mb() < before - 150
    torch.cuda.reset_peak_memory_stats.assert_called_once()
