"""The training loop: its results against a plain loop, and splitting, resuming and snapshots."""

import gc
import weakref
from copy import deepcopy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.tiny_models import PACKABLE
from support.training import (
    SCHEDULE,
    assert_same_model,
    open_model,
    plain_loop,
    row_losses,
    small_run,
    weights_of,
)
from torch.overrides import TorchFunctionMode

from shortcut_probe.errors import UserError
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.methods.cdre import AdaptiveCdre, CdreRegulariser
from shortcut_probe.training.methods.groupdro import GroupDro
from shortcut_probe.training.methods.jtt import JustTrainTwice
from shortcut_probe.training.methods.logit_offsets import ProductOfExperts
from shortcut_probe.training.snapshots import load_snapshot, save_snapshot, snapshot_steps

CDRE_SETTINGS = {"weight": 0.1, "warmup_steps": 1, "design": "crossed", "C": 1.0, "standardize": True}
METHODS = {
    "baseline": Method,
    "cdre": partial(CdreRegulariser, refit_every=4, **CDRE_SETTINGS),
    "jtt": partial(JustTrainTwice, first_epochs=1, upweight=5.0),
    "groupdro": partial(GroupDro, step_size=1.0),
    "poe": partial(ProductOfExperts, clip=0.01),
    "adaptive_cdre": partial(AdaptiveCdre, refit_every=2, **CDRE_SETTINGS),
}


def embeddings_of(classifier):
    return classifier.model.get_input_embeddings().weight


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma3", "distilbert", "bert", "roberta"])
def test_training_equals_a_plain_padded_loop(tiny_model, tmp_path, architecture):
    run = small_run(tiny_model(architecture), tmp_path, weight_decay=0.5)
    assert_same_model(train(Method(run))[0], plain_loop(tiny_model(architecture), run), run)


def test_embeddings_of_absent_tokens_decay_as_in_a_plain_loop(tiny_model, tmp_path):
    run = small_run(tiny_model("gemma3"), tmp_path, weight_decay=5.0)
    ours = embeddings_of(train(Method(run))[0])
    plain = embeddings_of(plain_loop(tiny_model("gemma3"), run))
    before = embeddings_of(run.new_classifier())
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=0)
    assert (ours[-1] / before[-1] < 0.96).all()  # no text has the last token


@pytest.mark.parametrize("architecture", PACKABLE)
def test_no_step_makes_the_host_wait_for_a_value(tiny_model, tmp_path, architecture, monkeypatch):
    """On a GPU, each watched call would wait. The only one is the read of the losses after the last step."""
    monkeypatch.setattr("shortcut_probe.progress.Progress.is_due", False)  # a log line, every ten seconds
    events = []  # the watched calls, between the numbers of the steps
    waiting = {"item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__"}

    class Watch(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in waiting:
                events.append(func.__name__)
            return func(*args, **kwargs or {})

    with Watch():
        train(Method(small_run(tiny_model(architecture), tmp_path)), lambda step, _: events.append(step))
    assert events[events.index(0) :] == [0, 1, 2, 3, 4, 5, "tolist", 6]


def test_a_line_that_falls_due_during_a_snapshot_has_that_steps_loss(tiny_model, tmp_path, monkeypatch):
    """The clock jumps a minute in each `on_step`, as if a snapshot were slow, so each step logs a line."""
    now = [0.0]
    lines = []
    monkeypatch.setattr("shortcut_probe.progress.time", SimpleNamespace(monotonic=lambda: now[-1]))
    log = SimpleNamespace(handlers=[None], info=lambda _, name, line: lines.append(line))
    monkeypatch.setattr("shortcut_probe.progress.logger", log)
    _, losses = train(Method(small_run(tiny_model("gpt2"), tmp_path)), lambda step, _: now.append(60 * step))
    assert [line.split(", ")[:2] for line in lines] == [
        [f"step {step} of 6", f"loss {values[0]:.3f}"] for step, values in enumerate(losses, 1)
    ]


def test_jtt_restarts_with_its_first_errors_upweighted(tiny_model, tmp_path):
    folder = tiny_model("llama")
    run = small_run(folder, tmp_path)
    first = plain_loop(folder, small_run(folder, tmp_path, epochs=1))
    wrong = first.predict(run.train.tokens)[0].argmax(1) != run.train.labels
    assert 0 < wrong.sum() < len(wrong)
    method = METHODS["jtt"](run)
    weights = torch.tensor(1 + 4 * wrong)
    plain = plain_loop(folder, run, lambda logits, rows: (row_losses(logits, rows) * weights[rows]).mean())
    assert_same_model(train(method)[0], plain, run)
    assert method.facts() == {"error_set": wrong.sum()}


def test_jtt_frees_its_first_model_before_it_loads_the_second(tiny_model, tmp_path):
    run = small_run(tiny_model("llama"), tmp_path)
    weights = []  # weak references to those of every model so far
    alive = []  # how many of them are still in memory, each time that a model is loaded

    def new_classifier():
        alive.append(sum(weight() is not None for weight in weights))
        classifier = run.new_classifier()
        classifier.recompute_activations()
        weights.extend(weakref.ref(weight) for weight in classifier.parameters())
        return classifier

    gc.disable()  # a full GPU does not make Python collect garbage
    try:
        train(METHODS["jtt"](replace(run, new_classifier=new_classifier)))
    finally:
        gc.enable()
    assert alive == [0, 0]


def test_each_epoch_sees_each_row_once():
    steps = SCHEDULE.plan(23, seed=0)
    assert [[len(batch) for batch in step] for step in steps] == [[5, 5], [5, 5], [3]] * 2
    epochs = np.concatenate([batch for step in steps for batch in step]).reshape(2, 23)
    assert (np.sort(epochs) == np.arange(23)).all()
    assert (epochs[0] != epochs[1]).any()


@pytest.mark.parametrize("method", METHODS)
def test_splitting_a_step_into_passes_changes_nothing(tiny_model, tmp_path, monkeypatch, method):
    run = small_run(tiny_model("llama"), tmp_path / "whole")
    whole, _ = train(METHODS[method](run))
    monkeypatch.setattr("shortcut_probe.models.fast.classifier.TOKEN_BUDGET", 1)
    assert_same_model(train(METHODS[method](replace(run, work=tmp_path / "split")))[0], whole, run)


def test_the_seed_decides_the_weights(tiny_model, tmp_path):
    run = small_run(tiny_model("gpt2", resid_pdrop=0.2), tmp_path)
    first, again, other = (weights_of(train(Method(replace(run, seed=seed)))[0]) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("architecture", ["gpt2", "bert", "gemma3"])
@pytest.mark.parametrize("method", ["baseline", "cdre"])
def test_gradient_checkpointing_runs_blocks_twice_and_changes_nothing(
    tiny_model, tmp_path, architecture, method
):
    dropout = {"resid_pdrop": 0.2} if architecture == "gpt2" else {}
    run = small_run(tiny_model(architecture, **dropout), tmp_path)
    calls = []  # for each training pass through the last block, whether that model recomputes

    def watched_classifier(recompute):
        classifier = run.new_classifier()
        if recompute:
            classifier.recompute_activations()
        classifier.skippable[0][0].register_forward_pre_hook(
            lambda module, _: calls.append(recompute) if module.training else None
        )
        return classifier

    def trained_weights(recompute):
        watched_run = replace(run, new_classifier=partial(watched_classifier, recompute))
        return weights_of(train(METHODS[method](watched_run))[0])

    assert torch.equal(trained_weights(recompute=False), trained_weights(recompute=True))
    assert calls.count(True) == 2 * calls.count(False)


def test_a_damaged_state_is_named(tiny_model, tmp_path):
    run = replace(small_run(tiny_model("gpt2"), tmp_path), save_every_seconds=0)
    train(Method(run))
    (tmp_path / "state.pt").write_bytes((tmp_path / "state.pt").read_bytes()[:5000])
    with pytest.raises(UserError, match=r"state.pt is damaged"):
        train(Method(run))


@pytest.mark.parametrize("method", METHODS)
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tiny_model, tmp_path, method):
    run = small_run(tiny_model("gpt2", resid_pdrop=0.2), tmp_path / "unbroken")
    unbroken, history = train(METHODS[method](run))

    def interrupt(step, _):
        if step == 4:
            raise KeyboardInterrupt

    run = replace(run, work=tmp_path / "broken", save_every_seconds=0)
    seen = []
    with pytest.raises(KeyboardInterrupt):
        train(METHODS[method](run), interrupt)
    resumed, resumed_history = train(METHODS[method](run), lambda step, _: seen.append(step))
    assert seen == [4, 5, 6]
    assert torch.equal(weights_of(resumed), weights_of(unbroken))
    assert resumed_history == history


@pytest.mark.parametrize("holds_all_weights", [False, True])
def test_a_lora_run_saves_what_it_trains_and_resumes_also_from_a_whole_model(
    tiny_model, tmp_path, holds_all_weights
):
    run = small_run(tiny_model("gpt2", resid_pdrop=0.2), tmp_path / "unbroken", lora=2)
    unbroken, history = train(Method(run))
    run = replace(run, work=tmp_path / "broken", save_every_seconds=0)
    all_weights = {}

    def interrupt(step, classifier):
        if step == 4:
            raise KeyboardInterrupt
        all_weights.update(deepcopy(classifier.state_dict()))

    with pytest.raises(KeyboardInterrupt):
        train(Method(run), interrupt)
    state = torch.load(run.work / "state.pt")
    assert set(state["model"]) == {name for name in all_weights if ".lora_" in name or ".score." in name}
    if holds_all_weights:  # as the file of an earlier release does
        torch.save(state | {"model": all_weights}, run.work / "state.pt")
    seen = []
    resumed, resumed_history = train(Method(run), lambda step, _: seen.append(step))
    assert seen == [4, 5, 6]
    assert torch.equal(weights_of(resumed), weights_of(unbroken))
    assert resumed_history == history


@pytest.mark.parametrize("arithmetic", [torch.float32, torch.bfloat16])
def test_small_updates_reach_a_checkpoint_that_was_saved_in_bf16(tiny_model, tmp_path, arithmetic):
    folder = tiny_model("llama", dtype=torch.bfloat16)
    run = small_run(folder, tmp_path, Hardware(torch.device("cpu"), arithmetic), learning_rate=2e-5)
    before = weights_of(run.new_classifier().model.model.layers)
    after = weights_of(train(Method(run))[0].model.model.layers)
    assert (before != after).float().mean() > 0.99
    assert (before.bfloat16() != after.bfloat16()).float().mean() < 0.1  # what bf16 weights would have kept


@pytest.mark.parametrize("method", METHODS)
def test_a_nan_loss_stops_the_run_and_is_never_saved(tiny_model, tmp_path, method):
    run = replace(small_run(tiny_model("gpt2"), tmp_path, learning_rate=1e30), save_every_seconds=0)
    with pytest.raises(UserError, match=r"NaN or infinite at step [12]\b.*learning_rate"):
        train(METHODS[method](run))
    assert [len(torch.load(path)["history"]) for path in tmp_path.rglob("state.pt")] == [1]


def test_snapshots_fall_at_each_tenth():
    assert snapshot_steps(96, 10) == [10, 20, 29, 39, 48, 58, 68, 77, 87, 96]
    assert snapshot_steps(3, 10) == [1, 2, 3]
    assert snapshot_steps(1100, {"every": 500}) == [500, 1000, 1100]
    assert snapshot_steps(1000, {"every": 500}) == [500, 1000]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_snapshots_are_kept_in_the_precision_of_the_arithmetic(tiny_model, tmp_path, dtype):
    saved, _ = open_model(tiny_model("gemma3"), Hardware(torch.device("cpu"), dtype))
    other, _ = open_model(tiny_model("gemma3", seed=1))
    save_snapshot(saved, tmp_path, 7)
    load_snapshot(other, tmp_path, 7)
    assert torch.equal(weights_of(other), weights_of(saved).to(dtype).float())
