"""The few facts about a model's layout that batching and pooling need."""

import sys
from typing import Any

import torch
from transformers import PreTrainedModel

from shortcut_probe.errors import UserError


def is_decoder(model: PreTrainedModel) -> bool:
    """transformers' decoders classify with a `score` layer on the last token; encoders read the first."""
    return hasattr(model, "score")


def without_peft(model: Any) -> Any:
    """The transformers model inside peft's wrapper, with the adapters still in it."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def first_position(model: PreTrainedModel) -> int:
    """0, except in RoBERTa and its kin, which count from one past the pad token's id."""
    table = getattr(getattr(without_peft(model).base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else padding + 1


def max_positions(model: PreTrainedModel) -> int:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return limit - first_position(model) if limit and limit > 0 else sys.maxsize


def sliding_window(model: PreTrainedModel) -> int | None:
    return getattr(model.config.get_text_config(), "sliding_window", None)


def output_labels(model: PreTrainedModel) -> list[str]:
    return [str(name) for _, name in sorted(dict(model.config.id2label or {}).items())]


def head_layers(model: Any) -> list[torch.nn.Linear]:
    """The linear layers after the encoder. BERT's pooler is one, though it is stored with the encoder."""
    model = without_peft(model)
    backbone = set(model.base_model.modules())
    return [
        layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and (layer not in backbone or "pooler" in name.split("."))
    ]


def last_linear(model: PreTrainedModel) -> torch.nn.Linear:
    """The layer that gives the logits."""
    if layers := [layer for layer in head_layers(model) if layer.out_features == model.config.num_labels]:
        return layers[-1]
    raise UserError(
        f"The head of {type(model).__name__} does not end in a linear layer. Choose another model."
    )
