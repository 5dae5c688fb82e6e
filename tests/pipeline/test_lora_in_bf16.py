"""A study with LoRA keeps its frozen weights in bf16, and loses neither them nor the updates to rounding."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from support.studies import run_in_process, small_config
from transformers import AutoModelForSequenceClassification

from shortcut_probe.models import hardware
from shortcut_probe.models.bf16_weights import store_in_bf16
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.pipeline.stages import finetune, in_memory
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.arrays import read_states
from shortcut_probe.training.snapshots import load_checkpoint


@pytest.fixture(autouse=True)
def native_bf16(monkeypatch):
    monkeypatch.setattr(hardware, "cpu_info", lambda: "avx512_bf16")


def lora_config(model, results, **overrides):
    """Return a study of two steps with LoRA. Its first snapshot is so early that it is read in fp32."""
    config = small_config(model, results_dir=results, precision="auto", keep="all")
    config["sizes"] |= {"train": 16, "eval": 4, "track": 4}
    config["training"] = {"lora": 2, "epochs": 1, "batch_size": 8, "accumulation": 1, "learning_rate": 2e-4}
    return config | overrides


def keep_weights_in_fp32(patch):
    """Make a run train as the first releases did, with merged snapshots."""
    patch.setattr(finetune, "shrink_frozen_weights", lambda *_: None)


def checkpoint_weights(plan):
    (run,) = plan.jobs("finetune")
    return load_file(run.path("checkpoint/model.safetensors"))


def snapshot_states(plan):
    """Return the last layer's states at each of the two steps."""
    (job,) = plan.jobs("extract_snapshots")
    return np.stack([read_states(job.path(""), step, np.arange(20), 3) for step in (1, 2)])


@pytest.mark.parametrize(("architecture", "stored"), [("llama", torch.bfloat16), ("gpt2", torch.float32)])
def test_it_trains_and_reads_the_same_model_as_with_weights_in_fp32(
    tiny_model, tmp_path, monkeypatch, architecture, stored
):
    folder = tiny_model(architecture, dtype=stored)
    with monkeypatch.context() as patch:
        keep_weights_in_fp32(patch)
        expected = run_in_process(lora_config(folder, tmp_path / "a"), "extract_snapshots")
    plan = run_in_process(lora_config(folder, tmp_path / "b"), "extract_snapshots")
    torch.testing.assert_close(checkpoint_weights(plan), checkpoint_weights(expected), rtol=0, atol=0)
    # The second step moves the states by far less than bf16 can show, and all of that must be there.
    change = np.diff(snapshot_states(plan), axis=0)
    expected_change = np.diff(snapshot_states(expected), axis=0)
    assert np.linalg.norm(change - expected_change) < 0.01 * np.linalg.norm(expected_change)

    (run,) = plan.jobs("finetune")
    (snapshot,) = run.path("snapshots").iterdir()
    assert all(".lora_" in name or name == "score.weight" for name in load_file(snapshot))


def test_every_job_holds_bf16_weights_and_the_checkpoint_gives_what_peft_does(
    tiny_model, tmp_path, monkeypatch
):
    folder = tiny_model("llama", dtype=torch.bfloat16)
    bf16_weights = []  # how many each classifier had when it went to its device
    build = Classifier.__init__

    def count_and_build(classifier, model, hardware):
        bf16_weights.append(sum(weight.dtype == torch.bfloat16 for weight in model.parameters()))
        build(classifier, model, hardware)

    monkeypatch.setattr(Classifier, "__init__", count_and_build)
    plan = run_in_process(lora_config(folder, tmp_path), "intervene")
    in_memory_states = snapshot_states(plan)
    (run,) = plan.jobs("finetune")
    for job in run.context.extractions:
        shutil.rmtree(job.folder)
        run_job(job)
    assert set(bf16_weights) == {3 * 7}
    np.testing.assert_allclose(snapshot_states(plan), in_memory_states, atol=1e-5)

    checkpoint = run.path("checkpoint")
    oracle = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    with_peft = get_peft_model(oracle, LoraConfig(r=2, lora_alpha=4, target_modules=r".*_proj"))
    report = oracle.load_state_dict(load_file(checkpoint / "lora.safetensors"), strict=False)
    assert not report.unexpected_keys
    merged = AutoModelForSequenceClassification.from_pretrained(checkpoint)
    ours = load_checkpoint(checkpoint, run.path(""))
    store_in_bf16(ours, torch.device("cpu"))

    def states(model):
        return model.model(torch.arange(2, 40)[None]).last_hidden_state

    with with_peft.disable_adapter():
        untrained = states(oracle)
    assert (states(merged) - states(oracle)).norm() < 0.01 * (untrained - states(oracle)).norm()
    with torch.autocast("cpu"):
        assert torch.equal(states(ours), states(oracle))
        assert not torch.equal(states(merged), states(oracle))  # which is why the adapters are kept apart


def test_an_interrupted_run_goes_on_from_its_snapshots_in_either_form(tiny_model, tmp_path, monkeypatch):
    folder = tiny_model("llama", dtype=torch.bfloat16)
    unbroken = run_in_process(lora_config(folder, tmp_path / "unbroken"), "extract_snapshots")
    for snapshot in ("lora-000001.safetensors", "step-000001.safetensors"):
        config = lora_config(folder, tmp_path / snapshot, save_every_minutes=0)
        (run,) = run_in_process(config, "dataset").jobs("finetune")
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            if snapshot.startswith("step"):
                keep_weights_in_fp32(patch)
            patch.setattr(in_memory.InMemory, "finish", lambda *_: 1 / 0)
            run_job(replace(run, context=replace(run.context, extractions=[])))
        resumed = run_in_process(config, "extract_snapshots")
        assert [path.name for path in run.path("snapshots").iterdir()] == [snapshot]
        torch.testing.assert_close(checkpoint_weights(resumed), checkpoint_weights(unbroken), rtol=0, atol=0)
        np.testing.assert_allclose(snapshot_states(resumed), snapshot_states(unbroken), atol=1e-5)
