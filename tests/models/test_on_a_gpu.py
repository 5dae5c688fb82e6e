"""What only a GPU would show, with the CPU posing as one, and with no network."""

import json
import shutil
import socket

import numpy as np
import polars as pl
import pytest
import torch
import transformers as tf
from huggingface_hub import close_session
from support.classifiers import plain_logits, tiny_classifier
from support.reviews import reviews
from support.studies import run_in_process, small_config
from support.texts import planted
from support.trained import LABELS, save_base, train
from torch.overrides import TorchFunctionMode
from transformers.integrations import hub_kernels

import shortcut_probe
from shortcut_probe.cues.text.embeddings import REVISIONS, load_embeddings
from shortcut_probe.models.fast.classifier import make_classifier
from shortcut_probe.models.hardware import Hardware, detect_hardware
from shortcut_probe.models.loading import load_language_model, load_pretrained
from shortcut_probe.models.tokenizing import Tokens
from shortcut_probe.pipeline.store.manifest import read_manifest


@pytest.fixture
def lookups(monkeypatch):
    """Make the CPU pose as CUDA. Return a list of the hosts that get looked up, none of which is reached."""
    hosts = []
    for repository in REVISIONS:  # an audit has downloaded these before
        load_embeddings(repository)
    close_session()  # an open connection would need no lookup

    def unreachable(host, *arguments, **options):
        hosts.append(host)
        raise RuntimeError(f"there is no network, and {host} was looked up")

    monkeypatch.setattr(socket, "getaddrinfo", unreachable)
    monkeypatch.setattr(hub_kernels, "get_device_type", lambda device: "cuda")
    monkeypatch.setattr(Hardware, "is_cpu", False)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (9, 0))
    return hosts


def test_plain_transformers_asks_the_hub_for_code_on_this_device(lookups, tiny_model):
    """This shows that the fixture would notice a lookup, and so that the other tests can fail."""
    with pytest.raises(Exception, match=r"no network|kernels-community"):
        tf.AutoModelForSequenceClassification.from_pretrained(tiny_model("llama")).train()
    assert lookups


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "bert"])
def test_a_study_trains_and_extracts(lookups, tiny_model, tmp_path, architecture):
    plan = run_in_process(
        small_config(tiny_model(architecture), results_dir=tmp_path, methods=["cdre", "dfr"])
    )
    assert pl.read_csv(plan.aggregate.path("runs.csv"))["clean"].count() == 3
    assert all(read_manifest(job.path(""))["packed"] for job in plan.jobs("finetune"))
    assert lookups == []


@pytest.mark.parametrize("given", ["folder", "live"])
def test_an_audit_and_a_repair_run(request, tmp_path, given, short_audits):
    add_footer = "{} sent by my old pager".format
    training = planted(reviews(700, 11), add_footer, 1.0, "neg")
    data = planted(reviews(500, 2), add_footer, 1.0, "neg")
    twin = train(save_base(tmp_path / "base"), reviews(700, 11), tmp_path / "twin", epochs=6)
    model = folder = train(twin, training, tmp_path / "model")
    if given == "live":  # with transformers' defaults, and left in training mode
        model = tf.AutoModelForSequenceClassification.from_pretrained(folder).train()
        model = (model, tf.AutoTokenizer.from_pretrained(folder))
    lookups = request.getfixturevalue("lookups")  # only now, since the training above is plain transformers'
    options = {"train": training, "cues": "closing:sent by my old pager"}
    assert shortcut_probe.audit(model, data, **options).outcome == "shortcut"
    assert shortcut_probe.repair(model, data, steps="continue", epochs=3, **options).step == "continue"
    assert lookups == []


def test_a_language_model_and_a_config_that_names_a_kernel_fetch_nothing(lookups, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("llama"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"attn_implementation": "kernels-community/flash-attn2"})
    )
    for model in (load_language_model(folder), load_pretrained(folder, LABELS, 0, seed=0)):
        assert model.train()(torch.tensor([[5, 6]])).logits.isfinite().all()
    assert lookups == []


@pytest.mark.parametrize("packs", [True, False])
def test_every_width_is_a_multiple_of_8_and_the_logits_are_plain_transformers(lookups, packs):
    model, tokenizer = tiny_classifier("gemma3", pad_token_id=0)
    classifier = make_classifier(model, detect_hardware("fp32"), 128)
    classifier.packs = packs
    texts = [("x" * length,) for length in (32, 64, 9)]  # with the start token, 1 mod 32
    expected = plain_logits(model, tokenizer, texts)
    widths = []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: widths.append(ids[0].shape[1]))
    found = [classifier.predict([Tokens(np.array(tokenizer(*text)["input_ids"]))])[0] for text in texts]
    assert widths == [40, 72, 16]
    np.testing.assert_allclose(np.vstack(found), expected, atol=1e-4)


class Tf32(TorchFunctionMode):
    """Imitates TF32, whose products keep 10 bits of each factor, by adding noise of that size."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.nn.functional.linear:
            noisy = [factor * (1 + (2 * torch.rand_like(factor) - 1) / 2**11) for factor in args[:2]]
            args = [*noisy, *args[2:]]
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(("architecture", "packs"), [("bert", True), ("convbert", False)])
def test_tf32_neither_turns_packing_off_nor_hides_a_leak(architecture, packs):
    torch.manual_seed(0)
    with Tf32():
        assert make_classifier(tiny_classifier(architecture)[0], detect_hardware("fp32"), 128).packs == packs
