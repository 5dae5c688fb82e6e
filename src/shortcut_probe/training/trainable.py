"""Leaving the embeddings of unused tokens out of training, which saves memory and time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.tokenizing import Tokens


@contextmanager
def only_used_embeddings(
    classifier: Classifier, examples: Sequence[Tokens]
) -> Iterator[Callable[[float], None]]:
    """Train a small table with the embeddings of the tokens in `examples`, in place of the model's table.

    The other embeddings are often a third of a model's weights. They never get a gradient, so AdamW would
    only decay them, and the result is the same without their cost.

    In eval mode the model reads its full table. So after each optimiser step, call the function that is
    yielded, with the factor by which that step's weight decay shrinks a weight. It updates the full table.
    """
    full_table = classifier.model.get_input_embeddings()
    if not isinstance(full_table, torch.nn.Embedding) or not full_table.weight.requires_grad:
        yield lambda decay: None
        return
    padding_ids = [classifier.model.config.pad_token_id, full_table.padding_idx or 0]
    ids = np.unique(np.concatenate([padding_ids, *(example.ids for example in examples)]))
    used_ids = classifier.hardware.tensor(ids)
    used_weights = torch.nn.Parameter(full_table.weight.detach()[used_ids])
    # A copy keeps what a subclass of Embedding does, such as Gemma's scaling. The memo swaps its weights.
    small_table = deepcopy(full_table, memo={id(full_table.weight): used_weights})
    if full_table.padding_idx is not None:
        small_table.padding_idx = int(np.searchsorted(ids, full_table.padding_idx))

    def use_small_table(_table: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
        if not full_table.training:
            return output
        return small_table(torch.searchsorted(used_ids, inputs[0].contiguous()))

    @torch.no_grad()
    def update_full_table(decay: float) -> None:
        if decay != 1:
            full_table.weight.mul_(decay)
        full_table.weight.index_copy_(0, used_ids, small_table.weight)

    # As a submodule, it reaches the optimiser. The attribute's name is a key in saved resume files.
    classifier.used_embeddings = small_table
    full_table.weight.requires_grad_(False)
    with full_table.register_forward_hook(use_small_table):
        yield update_full_table
    full_table.weight.requires_grad_(True)
    del classifier.used_embeddings
