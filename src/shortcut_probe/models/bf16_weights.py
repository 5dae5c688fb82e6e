"""Keeping a model's frozen linear layers in bf16, which halves their memory and changes no result.

bf16 arithmetic rounds a linear layer's weight before it uses it, so the rounded weight is all that it needs.
In fp32 arithmetic, each layer gets its exact weight back for as long as it runs. If a checkpoint was stored
in bf16, as most large ones are, the rounding loses nothing. Otherwise the exact weight waits in main memory.

The embeddings, the norms, the biases and the head stay in fp32, and so do the states between the blocks.
"""

import logging
from typing import Any

import torch
from transformers import PreTrainedModel

from shortcut_probe.errors import first_line
from shortcut_probe.models.architecture import backbone_layers

EXACT = "exact_value"  # an attribute of a weight in bf16: its value in fp32, or None if that is the same

logger = logging.getLogger(__name__)


def store_in_bf16(model: PreTrainedModel, device: torch.device) -> None:
    """Move a model to the device, with its backbone's linear weights in bf16. They must not be trained.

    LoRA's adapters stay in fp32. So does the whole model if it then fails in fp32 arithmetic, which happens
    where an architecture uses a layer's weight without calling the layer.
    """
    for name, layer in backbone_layers(model).items():
        if ".lora_" in name:
            continue
        if not hasattr(layer.weight, EXACT):  # layers may share a weight
            _round(layer.weight, layer.weight.data)
        layer.register_forward_pre_hook(_lend_exact_weight)
        layer.register_forward_hook(_drop_exact_weight, always_call=True)
    torch.nn.Module.to(model, device)
    middle_id = model.config.get_text_config().vocab_size // 2
    try:
        with torch.no_grad():
            model(input_ids=torch.full((1, 8), middle_id, device=device))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # an architecture may stumble over the mixed types in any way
        logger.warning("%s keeps its weights in fp32 (%s).", type(model).__name__, first_line(error))
        restore_fp32(model)


def restore_fp32(model: torch.nn.Module) -> None:
    """Give all weights their exact values in fp32 again, on the device where they are."""
    for weight in model.parameters():
        if hasattr(weight, EXACT):
            weight.data = _exact_value(weight)
            delattr(weight, EXACT)


def set_weight(weight: torch.Tensor, value: torch.Tensor) -> None:
    """Overwrite a weight, whether or not it is stored in bf16."""
    if hasattr(weight, EXACT):
        _round(weight, value)
    else:
        weight.data.copy_(value)


def _round(weight: torch.Tensor, value: torch.Tensor) -> None:
    """Store a value from main memory in the weight as bf16, and remember it if the rounding changes it."""
    rounded = value.bfloat16()
    setattr(weight, EXACT, None if torch.equal(rounded.to(value.dtype), value) else value)
    weight.data = rounded.to(weight.device)


def _exact_value(weight: torch.Tensor) -> torch.Tensor:
    """Return a weight that is stored in bf16 as it was before, in fp32 and on the weight's device."""
    exact: torch.Tensor | None = getattr(weight, EXACT)
    return weight.detach().float() if exact is None else exact.to(weight.device)


def _lend_exact_weight(layer: Any, _inputs: Any) -> None:
    """Have a layer use its exact weight, unless the arithmetic is bf16. This is a forward pre-hook."""
    weight = layer.weight
    if hasattr(weight, EXACT) and not torch.is_autocast_enabled(weight.device.type):
        vars(layer)["weight"] = _exact_value(weight)  # a plain attribute hides the parameter of that name


def _drop_exact_weight(layer: Any, _inputs: Any, _output: Any) -> None:
    """Free the weight that `_lend_exact_weight` gave a layer. This is a forward hook."""
    vars(layer).pop("weight", None)
