"""Training only the embeddings of the tokens that occur.

The others never get a gradient, so AdamW only decays them. They are often a third of a model's weights.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.tokenizing import Tokens


@contextmanager
def used_vocabulary(classifier: Classifier, examples: Sequence[Tokens]) -> Iterator[Callable[[float], None]]:
    """In training mode, a small table stands in for the model's own.

    Yields the function that brings the model's own up to date after a step, given that step's decay factor.
    """
    table = classifier.model.get_input_embeddings()
    if not isinstance(table, torch.nn.Embedding) or not table.weight.requires_grad:
        yield lambda decay: None
        return
    padding = [classifier.model.config.pad_token_id, table.padding_idx or 0]
    ids = np.unique(np.concatenate([padding, *(example.ids for example in examples)]))
    used = classifier.hardware.tensor(ids)
    small = deepcopy(table, {id(table.weight): torch.nn.Parameter(table.weight.detach()[used])})
    if table.padding_idx is not None:
        small.padding_idx = int(np.searchsorted(ids, table.padding_idx))

    def look_up(_table: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
        return small(torch.searchsorted(used, inputs[0].contiguous())) if table.training else output

    @torch.no_grad()
    def write_back(decay: float) -> None:
        if decay != 1:
            table.weight.mul_(decay)
        table.weight.index_copy_(0, used, small.weight)

    classifier.used_embeddings = small
    table.weight.requires_grad_(False)
    with table.register_forward_hook(look_up):
        yield write_back
    table.weight.requires_grad_(True)
    del classifier.used_embeddings
