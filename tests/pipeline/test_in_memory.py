"""What a run extracts as it trains is what a job of its own gets from the saved weights."""

import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from support.studies import run_in_process, small_config, small_separability

from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.registry import VIEWS
from shortcut_probe.pipeline.stages import in_memory
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.store.arrays import read_predictions, read_states, states_writer
from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.pipeline.store.handover import is_waiting, will_train
from shortcut_probe.pipeline.store.manifest import read_manifest

COSTS = ("seconds", "finished", "peak_mb")


def in_precision(monkeypatch, dtype):
    for module in ("finetune", "opening"):
        monkeypatch.setattr(
            f"shortcut_probe.pipeline.stages.{module}.detect_hardware",
            lambda _: Hardware(torch.device("cpu"), dtype),
        )


def results(run):
    """Return each extraction's predictions, its states, and what its manifest says of the model."""
    return [
        (
            read_predictions(job.path("")).rows(),
            {path.name: path.read_bytes() for path in job.path("states").iterdir()},
            {key: value for key, value in read_manifest(job.path("")).items() if key not in COSTS},
        )
        for job in run.context.extractions
    ]


def weights_files(plan):
    return list((plan.results / "cache/finetune").rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("model", "lora", "dtype"),
    [("gpt2", 0, torch.float32), ("llama", 2, torch.bfloat16), ("bert", 0, torch.bfloat16)],
)
def test_it_equals_extraction_from_saved_weights(
    tiny_model, data_dir, tmp_path, monkeypatch, model, lora, dtype
):
    in_precision(monkeypatch, dtype)
    if model == "bert":
        keys = {"evaluate": ["mnli_m", "hans"], "snapshots": {"every": 4}, "data_dir": data_dir}
        config = small_separability(tiny_model(model), **keys)
    else:
        config = small_config(tiny_model(model), methods=["baseline", "dfr"], snapshots={"count": 3})
    config["training"]["lora"] = lora
    config |= {"keep": "all", "results_dir": tmp_path}
    (run,) = run_in_process(config, until="finetune").jobs("finetune")
    assert all(map(is_waiting, run.context.extractions))
    run_in_process(config, until="intervene")
    taken = results(run)
    for job in run.context.extractions:
        shutil.rmtree(job.folder)
        assert not is_waiting(job)
        run_job(job)
    assert results(run) == taken


@pytest.mark.parametrize(("keep", "files"), [("none", 0), ("final", 1), ("all", 2)])
def test_only_the_weights_that_are_kept_are_written(tiny_model, tmp_path, keep, files):
    config = small_config(tiny_model("gpt2"), keep=keep, results_dir=tmp_path)
    plan = run_in_process(config, until="intervene")
    assert len(weights_files(plan)) == files
    assert not will_train(*plan.jobs("finetune"))
    config["sizes"]["eval"] = 30
    assert will_train(*Plan(config).jobs("finetune")) == (keep == "none")


def test_a_failed_final_extraction_leaves_a_checkpoint_for_its_own_job(tiny_model, tmp_path, monkeypatch):
    config = small_config(tiny_model("gpt2"), keep="none")
    made = in_memory.make_extraction
    (sound,) = run_in_process(config | {"results_dir": tmp_path / "a"}, "intervene").jobs("finetune")
    monkeypatch.setattr(
        in_memory,
        "make_extraction",
        lambda job, *rest: 1 / 0 if job.stage == "extract_final" else made(job, *rest),
    )
    (run,) = run_in_process(config | {"results_dir": tmp_path / "b"}, "intervene").jobs("finetune")
    assert run.path("snapshots/checkpoint").exists()
    assert results(run) == results(sound)


def test_a_run_that_was_interrupted_with_its_snapshots_on_disk_goes_on(tiny_model, tmp_path, monkeypatch):
    """An attempt that knew of no extractions saves its snapshots' weights, which the next must read."""
    config = small_config(tiny_model("gpt2"), save_every_minutes=0)
    (sound,) = run_in_process(config | {"results_dir": tmp_path / "a"}, "intervene").jobs("finetune")
    config |= {"results_dir": tmp_path / "b"}
    (run,) = run_in_process(config, "dataset").jobs("finetune")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(in_memory.InMemory, "finish", lambda *_: 1 / 0)
        run_job(replace(run, context=replace(run.context, extractions=[])))
    run_in_process(config, "intervene")
    assert results(run) == results(sound)


def test_keep_none_stores_states_in_the_precision_of_the_arithmetic(tiny_model, tmp_path, monkeypatch):
    in_precision(monkeypatch, torch.bfloat16)

    def states(keep):
        config = small_config(tiny_model("gpt2"), keep=keep, results_dir=tmp_path / keep)
        (job,) = run_in_process(config, "probe").jobs("extract_snapshots")
        return load_file(job.path("states/step-000004.safetensors"))["states"]

    assert torch.equal(states("none"), states("final").bfloat16())


def test_bf16_states_are_rounded_and_read_as_torch_does(tmp_path):
    rng = np.random.default_rng(0)
    rows = np.array([7, 2, 30])
    values = np.float32(rng.integers(-2000, 2000, (40, 3, 50)) * 2.0 ** rng.integers(-60, 60, (40, 3, 50)))
    with states_writer(tmp_path, 1, as_bf16=True) as append:
        append(values[:9])
        append(values[9:])
    expected = torch.from_numpy(values).bfloat16().float().numpy()
    np.testing.assert_array_equal(read_states(tmp_path, 1, rows, 2), expected[rows, 2])


def test_the_final_model_reads_the_views_once_for_its_scores_and_its_states(
    tiny_model, tmp_path, monkeypatch
):
    """That the scores are still those of a job of their own is the first test's part."""
    config = small_config(tiny_model("gpt2"), results_dir=tmp_path)
    config["sizes"] |= {"eval": 30, "track": 5}
    (run,) = run_in_process(config, until="dataset").jobs("finetune")
    views = read_rows(run.input("dataset")).filter(pl.col("set").is_in(VIEWS))
    calls = []

    def predict(classifier, examples, *options, predict=Classifier.predict):
        calls.append((len(examples), *options))
        return predict(classifier, examples, *options)

    monkeypatch.setattr(Classifier, "predict", predict)
    run_job(run)
    assert [call[1:] for call in calls if call[0] == views["text"].n_unique()] == [("all", "head")]
    assert all(map(is_waiting, run.context.extractions))
