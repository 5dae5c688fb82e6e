"""LoRA (Hu et al., 2022), through peft: the head and a low-rank update of each linear layer are trained."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers.pytorch_utils import Conv1D

from shortcut_probe.models.architecture import head_layers
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.fast.hooks import last_block_parts


@contextmanager
def adapted(classifier: Classifier, rank: int, seed: int) -> Iterator[None]:
    """Afterwards the updates are merged, so that the model is a plain one again. Rank 0 does nothing."""
    if not rank:
        yield
        return
    from peft import LoraConfig, LoraModel

    model, head = classifier.model, head_layers(classifier.model)
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer not in head
    }
    is_transposed = any(isinstance(layer, Conv1D) for layer in layers.values())
    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules=list(layers), fan_in_fan_out=is_transposed
    )
    torch.manual_seed(seed)
    tuner = LoraModel(model, {"default": config}, "default")
    for layer in head:
        layer.requires_grad_(True)
    _find_skippable(classifier)
    yield
    tuner.merge_and_unload()
    vars(model).pop("peft_config", None)
    model.requires_grad_(True)
    _find_skippable(classifier)


def _find_skippable(classifier: Classifier) -> None:
    classifier.skippable = classifier.skippable and last_block_parts(classifier.model)


def merged_weights(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """The weights by a plain model's names, with any updates added."""
    for name, weight in model.named_parameters():
        layer, is_wrapped, kind = name.partition(".base_layer.")
        if is_wrapped and kind == "weight":
            yield f"{layer}.weight", weight + model.get_submodule(layer).get_delta_weight("default")  # type: ignore[operator]
        elif ".lora_" not in name:
            yield name.replace(".base_layer.", "."), weight
