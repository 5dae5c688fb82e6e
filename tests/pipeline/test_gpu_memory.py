"""A run's memory, counted from the tensors that are alive on a CPU. A GPU would hold the same ones."""

from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
import transformers as tf
from support.studies import ROOT, run_in_process, small_config
from support.tiny_models import decoder_tokenizer

from shortcut_probe.models import hardware
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.pipeline.estimates.costs import Costs
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import GPU_STAGES
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.stages.machine import USABLE_GPU_SHARE
from shortcut_probe.pipeline.store import model_size
from shortcut_probe.pipeline.store.manifest import read_manifest


@pytest.fixture
def counting(monkeypatch):
    """Return the benchmarks' module that counts tensors, on a CPU that seems to have bf16."""
    monkeypatch.setattr(hardware, "cpu_info", lambda: "avx512_bf16")
    monkeypatch.syspath_prepend(ROOT)
    return import_module("benchmarks.live_tensors")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A tiny Llama in the real proportions: the MLP is four times as wide, and a third is embeddings."""
    folder = tmp_path_factory.mktemp("llama")
    shape = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 8, "num_attention_heads": 2}
    tf.LlamaModel(tf.LlamaConfig(vocab_size=4000, **shape)).save_pretrained(folder)
    decoder_tokenizer(with_start=True).save_pretrained(folder)
    return folder


def planned_run(config, attempt):
    """Run the jobs before training. Return the estimates, and the training job at this attempt."""
    plan = run_in_process(config, "dataset")
    (run,) = plan.jobs("finetune")
    return Costs(plan), replace(run, context=replace(run.context, attempt=attempt))


def test_the_estimate_is_near_the_peak_and_a_retry_needs_far_less(llama, counting, tmp_path, monkeypatch):
    monkeypatch.setattr(model_size, "USED_TOKENS", 256)  # this tokenizer has no more
    config = small_config(llama, results_dir=tmp_path, precision="auto", token_budget=256)
    config["sizes"] |= {"train": 16, "eval": 4, "track": 4, "probe": 20}
    config["training"] |= {"epochs": 2, "batch_size": 16, "accumulation": 1}
    peaks = []
    for attempt in (1, 2):
        costs, run = planned_run(config, attempt)
        with counting.LiveTensors() as tensors:
            run_job(run)
        assert costs.gpu_bytes(run) == pytest.approx(tensors.peak, rel=0.15)
        assert read_manifest(run.path(""))["gradient_checkpointing"] == (attempt == 2)
        peaks.append(tensors.peak)
    assert peaks[1] < 0.7 * peaks[0]


def test_a_lora_run_holds_its_frozen_weights_once_and_in_bf16(counting, tmp_path):
    """The weights outweigh the activations, as in a large model. JTT loads them twice."""
    folder = tmp_path / "model"
    shape = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 2}
    tf.LlamaModel(tf.LlamaConfig(vocab_size=300, **shape)).bfloat16().save_pretrained(folder)
    decoder_tokenizer(with_start=True).save_pretrained(folder)
    config = small_config(folder, results_dir=tmp_path, precision="auto", methods="jtt")
    config |= {"token_budget": 32, "gradient_checkpointing": True, "tokens": {"max_length": 16}}
    config["sizes"] |= {"train": 8, "eval": 4, "track": 4}
    config["training"] |= {"lora": 2, "epochs": 1, "batch_size": 4, "accumulation": 1}
    costs, run = planned_run(config, attempt=1)
    with counting.tensors_on_device() as tensors:
        run_job(run)
    assert costs.gpu_bytes(run) == pytest.approx(tensors.peak, rel=0.15)


def test_every_job_of_an_8b_model_with_lora_is_planned_to_fit_24_gb(tmp_path):
    """benchmarks/lora_memory.py counts the tensors behind these estimates."""
    config = {"models": "meta-llama/Llama-3.1-8B", "results_dir": tmp_path, "gradient_checkpointing": True}
    plan = Plan(config | {"training": {"lora": 16}, "snapshots": {"steps": [1]}})
    estimates = {job.key: Costs(plan).gpu_bytes(job) for job in plan.jobs() if job.stage in GPU_STAGES}
    assert any(job.settings.get("fp32_snapshots") for job in plan.jobs("extract_snapshots"))
    assert 16e9 < min(estimates.values()) <= max(estimates.values()) < USABLE_GPU_SHARE * 24e9


def test_a_model_without_gradient_checkpointing_can_be_retried(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(tf.GPT2PreTrainedModel, "supports_gradient_checkpointing", False)
    _, run = planned_run(small_config(tiny_model("gpt2"), results_dir=tmp_path), attempt=2)
    run_job(run)
    assert read_manifest(run.path(""))["gradient_checkpointing"] is False


def test_every_model_job_records_its_gpus_memory(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: 3 * 2**30)
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda device: SimpleNamespace(total_memory=2**34)
    )
    on_a_gpu = Hardware(torch.device("cuda", 0), torch.float32).memory_use()
    assert on_a_gpu == {"gpu_peak_mb": 3072, "gpu_total_mb": 16384}

    monkeypatch.setattr(Hardware, "memory_use", lambda self: on_a_gpu)
    plan = run_in_process(small_config(tiny_model("gpt2"), results_dir=tmp_path), "intervene")
    jobs = [job for job in plan.jobs() if "precision" in job.settings]
    assert [read_manifest(job.path(""))["gpu_peak_mb"] for job in jobs] == [3072] * 8
