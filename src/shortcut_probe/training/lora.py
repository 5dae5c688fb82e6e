"""Training only the head and a low-rank update of every other linear layer (LoRA; Hu et al., 2022).

An *adapter* holds one layer's update, apart from its frozen weight. *Merging* adds the update to the weight,
which gives a plain model again. It is always done in fp32, since bf16 would round most of the update away.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from shortcut_probe.models.architecture import backbone_layers, head_layers
from shortcut_probe.models.bf16_weights import restore_fp32
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.fast.hooks import last_block_parts

ADAPTER_NAME = "default"


@contextmanager
def lora_adapters(classifier: Classifier, rank: int, seed: int) -> Iterator[None]:
    """Give a classifier adapters for the time of its training, and merge them at the end.

    The classifier is left as it is if the rank is 0, or if it came with adapters, which then stay apart.
    """
    if not rank or has_adapters(classifier.model):
        yield
        return
    add_adapters(classifier.model, rank, seed)
    _refresh_skippable(classifier)
    yield
    merge_adapters(classifier.model)
    _refresh_skippable(classifier)


def add_adapters(model: PreTrainedModel, rank: int, seed: int) -> None:
    """Give each linear layer of the backbone a new adapter, and freeze all else but the head."""
    from peft import LoraConfig, LoraModel

    head = head_layers(model)
    targets = backbone_layers(model)
    # GPT-2's Conv1D is a linear layer that stores its weight transposed.
    is_transposed = any(isinstance(layer, Conv1D) for layer in targets.values())
    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules=list(targets), fan_in_fan_out=is_transposed
    )
    torch.manual_seed(seed)
    LoraModel(model, {ADAPTER_NAME: config}, ADAPTER_NAME)  # it changes the model in place
    for layer in head:
        layer.requires_grad_(True)
    model.train(model.training)  # the new modules start in training mode


def has_adapters(model: torch.nn.Module) -> bool:
    """Return whether the model holds LoRA's updates apart from its weights."""
    return hasattr(model, "peft_config")


def trained_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return the weights of a model's adapters and its head, by name."""
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def merge_adapters(model: torch.nn.Module) -> None:
    """Make a model with adapters a plain one, with all its weights in fp32."""
    restore_fp32(model)
    for name, wrapper in _adapted_layers(model).items():
        wrapper.merge()
        model.set_submodule(name, wrapper.get_base_layer())
    vars(model).pop("peft_config")
    model.requires_grad_(True)


@torch.no_grad()
def unmerge_adapters(model: PreTrainedModel, trained: Mapping[str, torch.Tensor]) -> None:
    """Undo `merge_adapters`, up to fp32's rounding. `trained` are the model's `trained_weights` before it."""
    rank = next(len(weight) for name, weight in trained.items() if ".lora_A." in name)
    add_adapters(model, rank, seed=0)
    for name, weight in trained_weights(model).items():
        weight.copy_(trained[name])
    for wrapper in _adapted_layers(model).values():
        weight = wrapper.get_base_layer().weight
        weight.data = weight - wrapper.get_delta_weight(ADAPTER_NAME)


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


def _adapted_layers(model: torch.nn.Module) -> dict[str, Any]:
    """Return peft's wrapper of each layer that has an adapter, by the layer's name."""
    return {name: module for name, module in model.named_modules() if hasattr(module, "base_layer")}


def _refresh_skippable(classifier: Classifier) -> None:
    """Find again the modules that may skip the tokens that the head ignores, after peft has replaced them.

    An empty list means that skipping does not work for this model, so it stays empty.
    """
    if classifier.skippable:
        classifier.skippable = last_block_parts(classifier.model)
