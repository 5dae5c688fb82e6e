"""Quicker versions of three of torch's functions on a CPU, which can be swapped into any model.

On short rows, torch's own dropout and attention cost a quarter of a training step. Its dropout draws one slow
random number for each value. Its attention falls back to fp32 under dropout, and is slow in bf16.

Each class is a `TorchFunctionMode`: a context in which every call of a torch function goes through the class.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from shortcut_probe.models.hardware import cpu_info

ONEDNN_IS_FASTER = "AMD" in cpu_info() and "avx512f" in cpu_info() and torch.backends.mkldnn.is_available()
MIN_ONEDNN_MULTIPLICATIONS = 10**7  # in a smaller product, setting oneDNN up costs more than it saves
DROPOUT_LEVELS = 2**16  # a probability of dropout is rounded to a multiple of one over this


class CpuKernels(TorchFunctionMode):
    """A context in which any model uses our dropout, and our attention where that is quicker."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.dropout and kwargs["training"] and 0 < kwargs["p"] < 1:
            return _dropout(args[0], kwargs["p"])
        if func is functional.scaled_dot_product_attention and _should_replace_attention(args, kwargs):
            query, key, value = args
            return _attention(
                query, key, value, kwargs["attn_mask"], kwargs["dropout_p"], kwargs.get("scale")
            )
        return func(*args, **kwargs)


class OneDnnLinear(TorchFunctionMode):
    """A context for inference, in which large linear layers in fp32 run on the oneDNN library.

    On AMD's processors with AVX-512, oneDNN multiplies twice as fast as torch's default, MKL. On those
    without it, MKL is the faster.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is functional.linear and len(args) == 3:
            inputs, weight, bias = args
            is_large = inputs.numel() * len(weight) > MIN_ONEDNN_MULTIPLICATIONS
            is_fp32 = inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
            if is_large and is_fp32:
                return func(inputs.to_mkldnn(), weight, bias).to_dense()
        return func(*args, **(kwargs or {}))


def _dropout(values: torch.Tensor, probability: float) -> torch.Tensor:
    """Zero each value with this probability, and scale the others up so that the mean stays the same.

    It is quick because each 64-bit random number is split into the 16-bit draws of four values.
    """
    # The seed comes from torch's generator, so that whatever repeats torch's draws repeats these.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    count = values.numel()
    draws = generator.random_raw(math.ceil(count / 4)).view(np.uint16)[:count]
    threshold = min(round(probability * DROPOUT_LEVELS), DROPOUT_LEVELS - 1)
    is_kept = (draws >= threshold).view(np.uint8)
    mask = torch.from_numpy(is_kept).view(values.shape).to(values.dtype)
    return (values * mask).mul_(DROPOUT_LEVELS / (DROPOUT_LEVELS - threshold))


def _should_replace_attention(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Return whether `_attention` can stand in for this call of torch's attention, and would be quicker.

    It can for a plain call with an additive mask and a stated dropout. It is quicker in bf16 or with dropout.
    """
    if len(args) != 3 or kwargs.get("is_causal") or kwargs.get("enable_gqa"):
        return False
    mask = kwargs.get("attn_mask")
    dropout = kwargs.get("dropout_p", 1)
    if mask is None or dropout == 1:
        return False
    return mask.dtype == torch.bfloat16 or (mask.dtype == torch.float32 and dropout > 0)


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    dropout: float,
    scale: float | None,
) -> torch.Tensor:
    """Return scaled dot-product attention with an additive mask, and with our dropout on its weights."""
    scale = scale or query.shape[-1] ** -0.5
    weights = torch.add(mask, query @ key.mT, alpha=scale).softmax(-1)
    if dropout:
        weights = _dropout(weights, dropout)
    return weights @ value
