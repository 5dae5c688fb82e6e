"""The few facts about a transformers classifier's layout that batching, pooling and refitting a head need.

The "backbone" is the pretrained stack of blocks, and the "head" is the layers that turn its output to logits.
"""

import sys
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from shortcut_probe.errors import UserError


def is_decoder(model: PreTrainedModel) -> bool:
    """Return whether the model classifies a text by its last token. An encoder reads the first.

    transformers names the head of every decoder `score`.
    """
    return hasattr(model, "score")


def without_peft(model: Any) -> Any:
    """Return the transformers model inside peft's wrapper, with its adapters still in it, or `model`."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def first_position(model: PreTrainedModel) -> int:
    """Return the position id of a text's first token.

    It is 0, except in RoBERTa and its kin, which count from one past the id of the pad token.
    """
    embeddings = getattr(without_peft(model).base_model, "embeddings", None)
    positions = getattr(embeddings, "position_embeddings", None)
    pad_id = getattr(positions, "padding_idx", None)
    return 0 if pad_id is None else pad_id + 1


def max_positions(model: PreTrainedModel) -> int:
    """Return the most tokens that the model has positions for, or `sys.maxsize` if it states no limit."""
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return limit - first_position(model) if limit and limit > 0 else sys.maxsize


def sliding_window(model: PreTrainedModel) -> int | None:
    """Return how many tokens the model's local attention reaches, or None if it has no such window."""
    return getattr(model.config.get_text_config(), "sliding_window", None)


def output_labels(model: PreTrainedModel) -> list[str]:
    """Return the names that the model's config gives its logits, in the order of the logits."""
    names: Any = model.config.id2label or {}
    return [str(names[index]) for index in sorted(names)]


def backbone_blocks(model: Any) -> list[torch.nn.Module]:
    """Return the backbone's blocks in order, or none if its layers do not each have their own."""
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    for blocks in model.base_model.modules():
        if isinstance(blocks, torch.nn.ModuleList) and len(blocks) == depth:
            return list(blocks)
    return []


def head_layers(model: Any) -> list[torch.nn.Linear]:
    """Return the linear layers of the head. BERT's pooler is one, though it is stored with the backbone."""
    model = without_peft(model)
    backbone = set(model.base_model.modules())
    return [
        layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and (layer not in backbone or "pooler" in name.split("."))
    ]


def backbone_layers(model: Any) -> dict[str, torch.nn.Linear | Conv1D]:
    """Return the linear layers that are not part of the head, by name. GPT-2 calls its own Conv1D."""
    head = head_layers(model)
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer not in head
    }


def last_linear(model: PreTrainedModel) -> torch.nn.Linear:
    """Return the layer of the head that gives the logits."""
    layers = [layer for layer in head_layers(model) if layer.out_features == model.config.num_labels]
    if not layers:
        raise UserError(
            f"The head of {type(model).__name__} does not end in a linear layer. Choose another model."
        )
    return layers[-1]


def stack_layers(layers: list[torch.Tensor]) -> torch.Tensor:
    """Stack each layer's states [texts, features] into [texts, layers, features].

    Zeros fill a layer that is narrower than the others, such as OPT's last.
    """
    if len({layer.shape for layer in layers}) == 1:
        return torch.stack(layers, dim=1)
    return pad_sequence([layer.T for layer in layers]).permute(2, 1, 0).contiguous()
