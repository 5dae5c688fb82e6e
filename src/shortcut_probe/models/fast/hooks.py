"""Hooks for a head that reads one token of each example. `slots` are those tokens in the flattened batch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

# The first and last module of each part of a block that works on every token apart from the others.
TOKENWISE_PARTS = (
    ("attention.self.query",) * 2,  # BERT, RoBERTa
    ("attention.output.dense",) * 2,
    ("intermediate", "output.dense"),
    ("attention.q_lin",) * 2,  # DistilBERT
    ("attention.out_lin",) * 2,
    ("ffn",) * 2,
    ("self_attn.q_proj",) * 2,  # Llama, Gemma
    ("self_attn.o_proj",) * 2,
    ("attn.c_proj",) * 2,  # GPT-2
    ("mlp",) * 2,
)


def _gather(states: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    return states.flatten(0, 1)[slots, None]


@contextmanager
def head_on_slots(model: Any, slots: torch.Tensor) -> Iterator[None]:
    """An encoder's head reads the first token of each row. Show it one row for each slot instead."""

    def after_backbone(_module: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = _gather(output.last_hidden_state, slots)

    pooler = getattr(model.base_model, "pooler", None)
    if pooler is None:
        hook = model.base_model.register_forward_hook(after_backbone)
    else:
        hook = pooler.register_forward_pre_hook(lambda _module, inputs: (_gather(inputs[0], slots),))
    with hook:
        yield


@contextmanager
def inputs_of(module: torch.nn.Module) -> Iterator[list[torch.Tensor]]:
    seen: list[torch.Tensor] = []
    with module.register_forward_pre_hook(lambda _module, inputs: seen.append(inputs[0])):
        yield seen


def last_block_parts(model: Any) -> list[tuple[torch.nn.Module, torch.nn.Module]]:
    depth = getattr(model.config.get_text_config(), "num_hidden_layers", None)
    for stack in model.base_model.modules():
        if isinstance(stack, torch.nn.ModuleList) and len(stack) == depth:
            modules = dict(stack[-1].named_modules())
            return [(modules[a], modules[b]) for a, b in TOKENWISE_PARTS if a in modules and b in modules]
    return []


@contextmanager
def skipping_unpooled(
    parts: list[tuple[torch.nn.Module, torch.nn.Module]],
    slots: torch.Tensor,
    shape: torch.Size,
    filler: float,
) -> Iterator[None]:
    """Of the last block's output only the slots are pooled, so its `parts` need not work on other tokens."""

    def scatter(_module: Any, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
        whole = output.new_full((shape.numel(), output.shape[-1]), filler)
        return whole.index_copy_(0, slots, output[:, 0]).unflatten(0, shape)

    with ExitStack() as hooks:
        for first, last in parts:
            hooks.enter_context(
                first.register_forward_pre_hook(lambda _, inputs: (_gather(inputs[0], slots),))
            )
            hooks.enter_context(last.register_forward_hook(scatter))
        yield
