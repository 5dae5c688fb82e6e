"""GPUs and time limits, with stand-ins for the machine's own programs."""

import math
import os
import platform
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support.studies import run_in_process, small_config

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.job import job_file
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.stages import machine
from shortcut_probe.pipeline.stages.__main__ import main, run_job
from shortcut_probe.pipeline.stages.machine import least_used_gpus, memory_advice
from shortcut_probe.pipeline.store.model_size import ModelSize


@pytest.fixture
def config(tiny_model, tmp_path):
    return small_config(tiny_model("gpt2"), results_dir=tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU is usable")
def test_a_job_that_cannot_use_its_gpu_says_what_to_install(config, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(UserError, match=r"given a GPU that torch .* cannot use.*pip install"):
        run_in_process(config, until="finetune")
    assert not list(config["results_dir"].glob("cache/work/*"))


@pytest.mark.parametrize(
    ("needed", "expected"), [(1, ["4", "5", "6", "7", "4"]), (2, ["4,5", "6,7", "4,5"]), (4, ["4,5,6,7"] * 2)]
)
def test_jobs_spread_over_the_gpus_and_a_finished_job_frees_its_own(tmp_path, monkeypatch, needed, expected):
    def start(stack):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
        stack.enter_context(least_used_gpus(needed, tmp_path))
        return os.environ["CUDA_VISIBLE_DEVICES"]

    for _ in range(2):
        with ExitStack() as stack:
            assert [start(stack) for _ in expected] == expected


def test_a_check_takes_the_gpu_that_is_free(config, tmp_path, monkeypatch):
    plan = run_in_process(config, "fetch_data")
    plan.save()
    (check,) = plan.jobs("check")
    seen = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "shortcut_probe.pipeline.stages.__main__._run_logged",
        lambda *_: seen.append(os.environ["CUDA_VISIBLE_DEVICES"]),
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    with least_used_gpus(1, Path(".snakemake", "gpus", platform.node())):  # another job
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
        main([str(job_file(plan.results, "check", check.key)), "log"])
    assert seen == ["5"]


@pytest.mark.parametrize(
    ("gigabytes", "attempt", "advice", "useless"),
    [
        (16, 1, "lora: 16", "lower `token_budget`"),
        (40, 1, "it was 4096", "lora"),
        (24, 1, "gradient_checkpointing: true", "lora"),
        (24, 3, "lora: 16", "gradient_checkpointing: true"),
    ],
)
def test_advice_on_memory_fits_the_model_and_the_card(config, gigabytes, attempt, advice, useless):
    (run,) = Plan(config).jobs("finetune")
    run = replace(run, context=replace(run.context, attempt=attempt))
    message = memory_advice(run, ModelSize(1_236_000_000, 16, 2048, 128_256), gigabytes * 10**9)
    assert (advice in message, useless in message) == (True, False)


def test_running_out_of_gpu_memory_ends_in_advice(config, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr("shortcut_probe.pipeline.stages.finetune.train", fail)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: type("Card", (), {"total_memory": 8e9}))
    with pytest.raises(UserError, match=r"on a GPU of 8 GB.*gradient_checkpointing"):
        run_in_process(config, until="finetune")


@pytest.mark.parametrize(
    ("left", "seconds"), [("2:00", 90), ("1-02:00:00", 93_000), ("1:00:00", 3000), ("UNLIMITED", math.inf)]
)
def test_the_deadline_leaves_time_to_save(monkeypatch, left, seconds):
    monkeypatch.setattr(machine, "_ask_slurm", lambda *_: left)
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert machine.deadline() == math.inf  # the user's own allocation
    monkeypatch.setenv(machine.OWN_SUBMISSION, "1")
    assert machine.deadline() == seconds


def test_a_run_that_stops_at_every_deadline_ends_with_the_numbers_of_an_unbroken_one(config, monkeypatch):
    def files(plan):
        names = "finetune/*/checkpoint/model.safetensors", "extract_snapshots/*/states/*"
        return [path.read_bytes() for name in names for path in sorted((plan.results / "cache").glob(name))]

    def stop():
        raise KeyboardInterrupt

    unbroken = run_in_process(config | {"results_dir": config["results_dir"] / "unbroken"}, "extract_final")
    monkeypatch.setattr(machine, "deadline", lambda: 0)
    monkeypatch.setattr(machine, "requeue", stop)
    for _ in range(8):  # its steps
        with pytest.raises(KeyboardInterrupt):
            run_job(*run_in_process(config, "dataset").jobs("finetune"))
    assert files(run_in_process(config, "extract_final")) == files(unbroken)
