"""Frozen weights in bf16 take half the memory, and change no result in either arithmetic."""

import pytest
import torch
from support.training import weights_of
from transformers.models.llama.modeling_llama import LlamaMLP

from shortcut_probe.models.bf16_weights import restore_fp32, store_in_bf16
from shortcut_probe.models.loading import load_pretrained

CPU = torch.device("cpu")


@torch.no_grad()
def outputs(model, in_bf16):
    """Return the logits and all hidden states of one text, as a vector."""
    with torch.autocast("cpu", enabled=in_bf16):
        result = model(torch.tensor([[5, 6, 7, 9]]), output_hidden_states=True)
    return torch.cat([part.flatten() for part in (result.logits, *result.hidden_states)])


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("architecture", "linear_layers"), [("gpt2", 4), ("gemma3", 7), ("bert", 6)])
def test_the_results_are_those_of_the_model_in_fp32(tiny_model, architecture, linear_layers, stored):
    folder = tiny_model(architecture, dtype=stored)
    plain = load_pretrained(folder, "ab", 1, seed=0)
    model = load_pretrained(folder, "ab", 1, seed=0)
    store_in_bf16(model, CPU)
    for in_bf16 in (False, True):
        assert torch.equal(outputs(model, in_bf16), outputs(plain, in_bf16))
    assert sum(weight.dtype == torch.bfloat16 for weight in model.parameters()) == 3 * linear_layers
    restore_fp32(model)
    assert torch.equal(weights_of(model), weights_of(plain))


def test_a_model_that_uses_a_weight_without_calling_its_layer_stays_in_fp32(tiny_model, monkeypatch):
    monkeypatch.setattr(LlamaMLP, "forward", lambda mlp, states: mlp.down_proj(states @ mlp.up_proj.weight.T))
    model = load_pretrained(tiny_model("llama"), "ab", 1, seed=0)
    expected = outputs(model, in_bf16=False)
    store_in_bf16(model, CPU)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert torch.equal(outputs(model, in_bf16=False), expected)
