"""Counting on a CPU the memory that a job's tensors would take on a GPU."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shortcut_probe.models.bf16_weights import store_in_bf16
from shortcut_probe.training.lora import merge_adapters


class LiveTensors(TorchDispatchMode):
    """Finds the most bytes that were held at once by the tensors that any operation has seen."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.peak = 0
        self.is_counting = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves((args, result)):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                self.sizes[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        if self.is_counting:
            self.peak = max(self.peak, sum(self.sizes.values()))
        return result


@contextmanager
def tensors_on_device() -> Iterator[LiveTensors]:
    """Count the tensors of a job that stores its weights in bf16, for as long as they would be on its GPU.

    Such a job loads its model, and merges its adapters, in main memory.
    """
    tensors = LiveTensors()
    tensors.is_counting = False

    def store_and_start(*arguments: Any) -> None:
        store_in_bf16(*arguments)
        tensors.is_counting = True

    def stop_and_merge(model: torch.nn.Module) -> None:
        tensors.is_counting = False
        merge_adapters(model)

    with (
        patch("shortcut_probe.pipeline.stages.opening.store_in_bf16", store_and_start),
        patch("shortcut_probe.training.snapshots.merge_adapters", stop_and_merge),
        tensors,
    ):
        yield tensors
