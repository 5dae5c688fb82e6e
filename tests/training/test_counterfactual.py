"""Counterfactual training and LoRA, against plain transformers and peft."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from support.studies import run_in_process, small_config
from support.training import TEXTS, assert_same_model, open_model, plain_loop, row_losses, small_run
from torch.distributions import Categorical, kl_divergence
from transformers import AutoModelForSequenceClassification

from shortcut_probe.pipeline.store.artefacts import read_rows
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.methods.counterfactual import Counterfactual, PairedForms
from shortcut_probe.training.run import Examples
from shortcut_probe.training.snapshots import load_snapshot, save_snapshot

ROWS = len(TEXTS)
BOTH_FORMS = TEXTS + [text.upper() for text in TEXTS]


def in_two_forms(folder, work, **schedule):
    """Return the small run with each row in two forms: as it is, and in upper case."""
    run = small_run(folder, work, **schedule)
    _, tokenize = open_model(folder)
    tokens = tokenize([(text, None) for text in BOTH_FORMS])
    return replace(run, train=Examples(tokens, np.tile(run.train.labels, 2), forms=2))


def test_over_two_epochs_each_row_is_seen_once_in_each_form(tiny_model, tmp_path):
    steps = Counterfactual(in_two_forms(tiny_model("bert"), tmp_path)).steps()
    assert sorted(np.concatenate([batch for step in steps for batch in step])) == list(range(2 * ROWS))
    assert len(steps) == len(Method(small_run(tiny_model("bert"), tmp_path)).steps())


def test_paired_forms_minimise_the_loss_and_their_divergence(tiny_model, tmp_path, monkeypatch):
    """The oracle adds torch's own KL divergences, through a detached head, at half of the weight of 2."""
    folder = tiny_model("bert")
    run = in_two_forms(folder, tmp_path, accumulation=1, epochs=1)
    method = PairedForms(run, weight=2.0)
    head_calls = []
    monkeypatch.setattr("support.training.TEXTS", BOTH_FORMS)

    def record_head_call(module, inputs, output):
        if getattr(module, "out_features", 0) == 2:
            head_calls.append((module, inputs[0]))

    def loss(logits, rows):
        head, features = head_calls[-1]
        forms = torch.nn.functional.linear(features, head.weight.detach(), head.bias.detach()).chunk(2)
        first, second = (Categorical(logits=form) for form in forms)
        divergence = kl_divergence(first, second) + kl_divergence(second, first)
        return row_losses(logits, rows % ROWS).mean() + divergence.mean()

    with torch.nn.modules.module.register_module_forward_hook(record_head_call):
        expected = plain_loop(folder, run, loss, method.steps())
    assert_same_model(train(method)[0], expected, run)


@pytest.mark.parametrize("architecture", ["bert", "gpt2", "llama"])
def test_lora_trains_as_peft_does_and_its_snapshots_are_merged(
    tiny_model, tmp_path, monkeypatch, architecture
):
    folder = tiny_model(architecture)
    run = small_run(folder, tmp_path, lora=2)
    # Each step overwrites the snapshot, so the last one remains.
    trained, _ = train(Method(run), lambda step, classifier: save_snapshot(classifier, tmp_path, 0))
    snapshot = run.new_classifier()
    untrained = run.new_classifier().model
    load_snapshot(snapshot, tmp_path, 0)
    assert_same_model(trained, snapshot, run)
    assert trained.model.state_dict().keys() == untrained.state_dict().keys()
    assert torch.equal(trained.model.get_input_embeddings().weight, untrained.get_input_embeddings().weight)

    def with_peft(folder):
        """Open the model for the plain loop, with peft's LoRA on all but the head."""
        classifier, tokenize = open_model(folder)
        heads = ("pooler", "classifier", "score")
        kinds = {"Linear", "Conv1D"}
        names = [name for name, layer in classifier.model.named_modules() if type(layer).__name__ in kinds]
        names = [name for name in names if not any(head in name for head in heads)]
        torch.manual_seed(run.seed)
        get_peft_model(
            classifier.model,
            LoraConfig(r=2, lora_alpha=4, target_modules=names, fan_in_fan_out=architecture == "gpt2"),
        )
        for name, weight in classifier.model.named_parameters():
            weight.requires_grad |= any(head in name for head in heads)
        return classifier, tokenize

    monkeypatch.setattr("support.training.open_model", with_peft)
    assert_same_model(trained, plain_loop(folder, run), run)


@pytest.mark.parametrize(
    ("source", "shortcut", "forms"),
    [("sst2", "capitalization", 2), ("sst2", "speaker_prefix", 3), ("mnli", "lexical_overlap", 0)],
)
def test_a_study_gives_the_method_its_training_rows_in_every_form(
    tiny_model, data_dir, tmp_path, source, shortcut, forms
):
    """A cue that cannot be edited has no forms. The checkpoint, trained with LoRA, loads as a plain one."""
    config = small_config(
        tiny_model("gpt2"),
        source=source,
        shortcuts=shortcut,
        methods="counterfactual",
        data_dir=data_dir,
        results_dir=tmp_path,
    )
    config["training"] |= {"lora": 2}
    (job,) = run_in_process(config).jobs("finetune")
    sets = read_rows(job.input("dataset"))
    rows = sets.filter(set="train_forms")
    assert rows["id"].to_list() == sets.filter(set="train")["id"].to_list() * forms
    assert rows.group_by("id").agg("cue")["cue"].to_list() == [[0, 1, -1][:forms]] * (40 if forms else 0)
    _, report = AutoModelForSequenceClassification.from_pretrained(
        job.path("checkpoint"), output_loading_info=True
    )
    assert not any(report.values())
