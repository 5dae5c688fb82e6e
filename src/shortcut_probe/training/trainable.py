"""Two ways in which the loop trains fewer weights: LoRA, and leaving out the embeddings of unused tokens.

Each is a context manager that changes the classifier for training, and leaves a plain model when training
ends.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from shortcut_probe.models.architecture import head_layers
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.fast.hooks import last_block_parts
from shortcut_probe.models.tokenizing import Tokens

ADAPTER_NAME = "default"


@contextmanager
def lora_adapters(classifier: Classifier, rank: int, seed: int) -> Iterator[None]:
    """Train only the head and a low-rank update of every other linear layer (LoRA; Hu et al., 2022).

    The updates are merged into the weights at the end. With a rank of 0, the classifier is left as it is.
    """
    if not rank:
        yield
        return
    from peft import LoraConfig, LoraModel

    model = classifier.model
    head = head_layers(model)
    targets = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer not in head
    }
    # GPT-2's Conv1D is a linear layer that stores its weight transposed.
    is_transposed = any(isinstance(layer, Conv1D) for layer in targets.values())
    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules=list(targets), fan_in_fan_out=is_transposed
    )
    torch.manual_seed(seed)
    tuner = LoraModel(model, {ADAPTER_NAME: config}, ADAPTER_NAME)
    for layer in head:
        layer.requires_grad_(True)
    _refresh_skippable(classifier)
    yield
    tuner.merge_and_unload()
    vars(model).pop("peft_config", None)
    model.requires_grad_(True)
    _refresh_skippable(classifier)


def has_adapters(model: torch.nn.Module) -> bool:
    """Return whether the model holds LoRA's updates apart from its weights."""
    return hasattr(model, "peft_config")


def _refresh_skippable(classifier: Classifier) -> None:
    """Find again the modules that may skip the tokens that the head ignores, after peft has replaced them.

    An empty list means that skipping does not work for this model, so it stays empty.
    """
    if classifier.skippable:
        classifier.skippable = last_block_parts(classifier.model)


def merged_weights(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the weights under a plain model's names, with any LoRA updates added to copies of them."""
    for name, weight in model.named_parameters():
        # peft renames a wrapped layer's `weight` and `bias` to `base_layer.weight` and `base_layer.bias`.
        plain_name = name.replace(".base_layer.", ".")
        if name.endswith(".base_layer.weight"):
            wrapper: Any = model.get_submodule(name.removesuffix(".base_layer.weight"))
            yield plain_name, weight + wrapper.get_delta_weight(ADAPTER_NAME)
        elif ".lora_" not in name:
            yield plain_name, weight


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
