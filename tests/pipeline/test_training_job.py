"""The training job as a process: several of them, killed ones, and a full disk."""

import os
import resource
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file
from support.faults import Hang
from support.studies import run_in_process, small_config

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import job_file
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.manifest import is_done, read_manifest


def command(config, attempt=1):
    """Run a study up to its training job, and return that job with the command that runs it."""
    plan = run_in_process(config, until="dataset")
    plan.save()
    (job,) = plan.jobs("finetune")
    files = [job_file(plan.results, "finetune", job.key), plan.results / "log"]
    return job, [sys.executable, "-m", "shortcut_probe.pipeline.stages", *files, str(attempt)]


def trained_here(config, folder):
    """Train a study's run in this process, and return its job."""
    return run_in_process(config | {"results_dir": folder}, until="finetune").jobs("finetune")[0]


@pytest.mark.parametrize("method", ["cdre", "groupdro"])
def test_two_processes_with_small_passes_give_the_result_of_one(tiny_model, tmp_path, method):
    # 37 rows leave one for the last step of an epoch, so the second process has none.
    config = small_config(tiny_model("llama"), methods=method, groupdro={"step_size": 1})
    config["sizes"] |= {"train": 37}
    one = trained_here(config, tmp_path / "one")
    two, arguments = command(
        config | {"results_dir": tmp_path / "two", "gpus_per_run": 2, "token_budget": 200}, attempt=2
    )
    subprocess.run(arguments, check=True)
    assert one.key == two.key
    assert [read_manifest(two.path(""))[fact] for fact in ("processes", "token_budget")] == [2, 100]
    losses = [pl.read_parquet(job.path("losses.parquet")) for job in (one, two)]
    assert (losses[0]["penalty"].sum() > 0) == (method == "cdre")
    np.testing.assert_allclose(*losses, atol=1e-4, rtol=1e-3)
    for name, weights in load_file(one.path("checkpoint/model.safetensors")).items():
        np.testing.assert_allclose(
            load_file(two.path("checkpoint/model.safetensors"))[name], weights, atol=2e-4
        )


@pytest.mark.parametrize(("method", "file"), [("cdre", "state.pt"), ("jtt", "first_pass/state.pt")])
def test_a_killed_job_ends_with_the_weights_of_an_unbroken_one(tiny_model, tmp_path, method, file, caplog):
    config = small_config(tiny_model("gpt2", resid_pdrop=0.1), methods=method, save_every_minutes=0)
    job, arguments = command(config | {"results_dir": tmp_path / "broken"})
    hang = Hang(tmp_path / "hang", file, nth=5)
    with subprocess.Popen(arguments, env=os.environ | {"PYTHONPATH": str(hang.folder)}) as process:
        hang.wait(process)
        process.kill()
    with caplog.at_level("INFO"):
        run_job(job)
    assert "after step 4." in caplog.text
    unbroken = trained_here(config, tmp_path / "unbroken")
    assert len({run.path("checkpoint/model.safetensors").read_bytes() for run in (job, unbroken)}) == 1


@pytest.mark.parametrize(
    "stage", ["dataset", "finetune", "extract_snapshots", "probe", "aggregate", "figures"]
)
def test_a_full_disk_is_a_clear_failure_and_never_a_result(tiny_model, tmp_path, stage):
    config = small_config(tiny_model("gpt2"), results_dir=tmp_path, save_every_minutes=0, keep="all")
    job = run_in_process(config, until=stage).jobs(stage)[0]
    shutil.rmtree(job.folder)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match=r"could not be written.*Free some space"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (900, limits[1]))  # no file may pass 900 bytes
            run_job(job)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not is_done(job)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.fixture(scope="module")
def finished(tiny_model, tmp_path_factory):
    config = small_config(tiny_model("gpt2"), results_dir=tmp_path_factory.mktemp("results"), keep="all")
    return config, run_in_process(config).results


@pytest.mark.parametrize(
    ("pattern", "reader"),
    [
        ("dataset/*/rows.parquet", "finetune"),
        ("finetune/*/checkpoint/model.safetensors", "extract_final"),
        ("finetune/*/snapshots/*", "extract_snapshots"),
        ("finetune/*/manifest.json", "extract_final"),
        ("extract_snapshots/*/states/*4.safetensors", "probe"),
        ("extract_final/*/predictions.parquet", "aggregate"),
        ("probe/*baseline*/metrics.parquet", "aggregate"),
    ],
)
def test_a_truncated_file_is_named(finished, tmp_path, pattern, reader):
    plan = Plan(finished[0] | {"results_dir": shutil.copytree(finished[1], tmp_path / "results")})
    for path in (plan.results / "cache").glob(pattern):
        path.write_bytes(path.read_bytes()[:-200])
    damaged_stage = pattern.partition("/")[0]
    readers = [job for job in plan.jobs(reader) if damaged_stage in str(job.inputs)]
    with pytest.raises(UserError, match=f"{damaged_stage}/"):
        run_job(plan.aggregate if reader == "aggregate" else readers[-1])
