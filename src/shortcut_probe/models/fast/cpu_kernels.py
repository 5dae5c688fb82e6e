"""Dropout and attention for short rows on a CPU, where torch's own cost a quarter of a step.

Its dropout draws one slow number for each value. Its attention falls back to fp32 under dropout, and is slow
in bf16.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from shortcut_probe.models.hardware import cpu_info

IS_AMD = "AMD" in cpu_info() and torch.backends.mkldnn.is_available()
LARGE_PRODUCT = 10**7  # multiplications. Below that, setting oneDNN up costs more than it saves.
LEVELS = 2**16  # a probability is rounded to one of these


class CpuKernels(TorchFunctionMode):
    """Within this context, any model uses ours."""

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
        if func is functional.scaled_dot_product_attention and _ours_is_faster(args, kwargs):
            query, key, value = args
            return _attention(
                query, key, value, kwargs["attn_mask"], kwargs["dropout_p"], kwargs.get("scale")
            )
        return func(*args, **kwargs)


class OneDnnLinear(TorchFunctionMode):
    """For inference in fp32. On AMD's processors, oneDNN multiplies twice as fast as torch's default, MKL."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Collection[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if (
            func is functional.linear
            and len(args) == 3
            and args[0].numel() * len(args[1]) > LARGE_PRODUCT
            and args[0].dtype == args[1].dtype == torch.float32
        ):
            return func(args[0].to_mkldnn(), *args[1:]).to_dense()
        return func(*args, **(kwargs or {}))


def _dropout(values: torch.Tensor, probability: float) -> torch.Tensor:
    # Seeded from torch's generator, so that whatever repeats torch's draws repeats these.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(math.ceil(values.numel() / 4)).view(np.uint16)[: values.numel()]
    dropped = min(round(probability * LEVELS), LEVELS - 1)
    kept = torch.from_numpy((draws >= dropped).view(np.uint8)).view(values.shape).to(values.dtype)
    return (values * kept).mul_(LEVELS / (LEVELS - dropped))


def _ours_is_faster(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    mask, probability = kwargs.get("attn_mask"), kwargs.get("dropout_p", 1)
    if (
        kwargs.get("is_causal")
        or kwargs.get("enable_gqa")
        or len(args) != 3
        or mask is None
        or probability == 1
    ):
        return False
    return mask.dtype == torch.bfloat16 or (mask.dtype == torch.float32 and probability > 0)


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    probability: float,
    scale: float | None,
) -> torch.Tensor:
    scores = torch.add(mask, query @ key.mT, alpha=scale or query.shape[-1] ** -0.5)
    weights = scores.softmax(-1)
    return (_dropout(weights, probability) if probability else weights) @ value
