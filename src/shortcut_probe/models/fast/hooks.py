"""Forward hooks that make use of the fact that a classifier's head reads only one token of each example.

`slots` are the places of those tokens in the flattened batch, one for each example. Each context manager here
removes its hooks when it ends.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from shortcut_probe.models.architecture import backbone_blocks

# The parts of a transformer block whose output for a token depends on no other token, and is needed for no
# other token's result. Keys and values are therefore not among them. A part is a chain of modules.
TOKENWISE_PARTS = (
    # BERT and RoBERTa
    ["attention.self.query"],
    ["attention.output.dense"],
    ["intermediate", "output.dense"],
    # DistilBERT
    ["attention.q_lin"],
    ["attention.out_lin"],
    ["ffn"],
    # Llama, Gemma and GPT-2
    ["self_attn.q_proj"],
    ["self_attn.o_proj"],
    ["attn.c_proj"],
    ["mlp"],
)
BlockPart = tuple[torch.nn.Module, torch.nn.Module]  # the first and the last module of such a part


def last_block_parts(model: Any) -> list[BlockPart]:
    """Return those of TOKENWISE_PARTS that the model's last block has, or none if no block is found."""
    blocks = backbone_blocks(model)
    modules = dict(blocks[-1].named_modules()) if blocks else {}
    present = [names for names in TOKENWISE_PARTS if modules.keys() >= set(names)]
    return [(modules[names[0]], modules[names[-1]]) for names in present]


@contextmanager
def skipping_unread_tokens(
    parts: list[BlockPart], slots: torch.Tensor, shape: torch.Size, filler: float
) -> Iterator[None]:
    """Run these parts of the last block only on the slots, since nothing reads its output for other tokens.

    Each part's output is spread back over the batch's `shape`, [rows, width], with `filler` for the others.
    """

    def spread_output(_module: Any, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
        whole = output.new_full((shape.numel(), output.shape[-1]), filler)
        return whole.index_copy_(0, slots, output[:, 0]).unflatten(0, shape)

    with ExitStack() as hooks:
        for first, last in parts:
            hooks.enter_context(first.register_forward_pre_hook(partial(_select_input, slots)))
            hooks.enter_context(last.register_forward_hook(spread_output))
        yield


@contextmanager
def head_on_slots(model: Any, slots: torch.Tensor) -> Iterator[None]:
    """Make an encoder's head classify every example of a packed batch.

    The head reads the first token of each row, so it is shown a batch with one row for each slot. BERT's
    pooler runs inside the backbone, and is where that model's head starts.
    """

    def select_output(_module: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = _select(output.last_hidden_state, slots)

    pooler = getattr(model.base_model, "pooler", None)
    if pooler is None:
        hook = model.base_model.register_forward_hook(select_output)
    else:
        hook = pooler.register_forward_pre_hook(partial(_select_input, slots))
    with hook:
        yield


@contextmanager
def recording_inputs(module: torch.nn.Module) -> Iterator[list[torch.Tensor]]:
    """Give a list, to which the module's first argument is added on each of its calls."""
    recorded: list[torch.Tensor] = []
    with module.register_forward_pre_hook(lambda _module, inputs: recorded.append(inputs[0])):
        yield recorded


def _select(states: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    """Return the slots of states [rows, width, features] as a batch of lone tokens, [slots, 1, features]."""
    return states.flatten(0, 1)[slots, None]


def _select_input(slots: torch.Tensor, _module: Any, inputs: Any) -> tuple[torch.Tensor]:
    """Replace a module's input by its slots alone. With `slots` bound, this is a forward pre-hook."""
    return (_select(inputs[0], slots),)
