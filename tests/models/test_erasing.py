"""Erasing a direction from a layer, against plain transformers on one example at a time."""

import numpy as np
import pytest
import torch
import transformers as tf
from support.tiny_models import CONFIGS, DECODERS, NO_DROPOUT, SIZE

from shortcut_probe.models.fast.classifier import make_classifier
from shortcut_probe.models.fast.erasing import Erasure, erasable_layers, logits_after_erasing, reaching_states
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.loading import load_pretrained
from shortcut_probe.models.tokenizing import Tokens

# For each architecture, its list of blocks, and the module whose output is the last layer.
MODULES = {
    "gpt2": ("transformer.h", "transformer.ln_f"),
    "llama": ("model.layers", "model.norm"),
    "gemma3": ("model.layers", "model.norm"),
    "bert": ("bert.encoder.layer", "bert.encoder.layer.2"),
    "distilbert": ("distilbert.transformer.layer", "distilbert.transformer.layer.2"),
    "roberta": ("roberta.encoder.layer", "roberta.encoder.layer.2"),
    "convbert": ("convbert.encoder.layer", "convbert.encoder.layer.2"),
}
RNG = np.random.default_rng(0)
EXAMPLES = [Tokens(RNG.integers(5, 60, length)) for length in (9, 3, 12, 2, 9, 7)]


def open_model(tiny_model, architecture):
    pad_id = 0 if architecture in DECODERS else 1
    model = load_pretrained(tiny_model(architecture), ["no", "yes"], pad_id, seed=0)
    return model, make_classifier(model, detect_hardware("fp32"), max_length=16)


@torch.no_grad()
def plain_logits(model, module, erasure):
    """Return each example's logits when the direction is projected out of this module's output."""
    direction = torch.tensor(erasure.direction)

    def project(_module, _inputs, output):
        states = output[0] if isinstance(output, tuple) else output
        states -= torch.outer(states[0] @ direction - erasure.coordinate, direction)

    with module.register_forward_hook(project):
        return np.stack([model(torch.tensor(example.ids[None])).logits[0].numpy() for example in EXAMPLES])


@pytest.mark.parametrize("architecture", CONFIGS)
def test_each_layers_erasure_gives_the_logits_of_plain_transformers(tiny_model, architecture):
    model, classifier = open_model(tiny_model, architecture)
    classifier.token_budget = 24  # so that there are several passes
    direction = RNG.normal(size=16).astype(np.float32)
    erasures = [Erasure(layer, direction / np.linalg.norm(direction), 0.7) for layer in (2, 1, 3)]
    whole, *erased = logits_after_erasing(classifier, EXAMPLES, erasures)

    blocks, last = MODULES[architecture]
    for erasure, logits in zip(erasures, erased, strict=True):
        name = last if erasure.layer == 3 else f"{blocks}.{erasure.layer - 1}"
        assert logits == pytest.approx(plain_logits(model, model.get_submodule(name), erasure), abs=2e-5)
        assert np.abs(logits - whole).max() > 2e-4
    assert classifier.predict(EXAMPLES)[0] == pytest.approx(whole, abs=1e-6)  # the model is as it was


@pytest.mark.parametrize("architecture", ["llama", "bert"])
def test_the_directions_come_from_the_tokens_that_reach_the_head(tiny_model, architecture):
    model, classifier = open_model(tiny_model, architecture)
    first, read = (1, -1) if architecture == "llama" else (0, 0)
    for example, states in zip(EXAMPLES, reaching_states(classifier, EXAMPLES), strict=True):
        with torch.no_grad():
            *lower, last = model(torch.tensor(example.ids[None]), output_hidden_states=True).hidden_states
        expected = [*(layer[0, first:].mean(0) for layer in lower), last[0, read]]
        assert states == pytest.approx(torch.stack(expected).numpy(), abs=1e-4)


def test_a_model_with_shared_blocks_is_erased_from_in_its_last_layer_alone():
    config = tf.AlbertConfig(**SIZE, **NO_DROPOUT, embedding_size=8, vocab_size=64)
    model = tf.AlbertForSequenceClassification(config)
    classifier = make_classifier(model, detect_hardware("fp32"), max_length=16)
    assert list(erasable_layers(model, 3)) == [3]
    erasure = Erasure(3, np.eye(16, dtype=np.float32)[0], 5.0)
    last = model.albert.encoder
    _, logits = logits_after_erasing(classifier, EXAMPLES, [erasure])

    def project(_module, _inputs, output):
        output.last_hidden_state[..., 0] = 5.0

    with last.register_forward_hook(project), torch.no_grad():
        expected = np.stack([model(torch.tensor(example.ids[None])).logits[0] for example in EXAMPLES])
    assert logits == pytest.approx(expected, abs=2e-5)
