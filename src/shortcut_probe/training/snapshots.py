"""Weights saved along the way, for the probes."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from shortcut_probe.errors import UserError
from shortcut_probe.files import atomic
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.training.lora import merged_weights


def snapshot_steps(steps: int, count: int | dict[str, int], extra: Sequence[int] = ()) -> list[int]:
    """The first step at or past each 1/count of training, or {"every": n} steps; and the `extra` ones.

    Step 0 is the pretrained model.
    """
    if isinstance(count, dict):
        regular = [*range(count["every"], steps, count["every"]), steps]
    else:
        regular = [math.ceil(steps * index / count) for index in range(1, count + 1)]
    return sorted({*regular, *(step for step in extra if step < steps)})


def snapshot_weights(classifier: Classifier, in_fp32: bool) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the weights in fp32, or else in the precision of the arithmetic, which halves the disk use."""
    dtype = torch.float32 if in_fp32 else classifier.hardware.dtype
    for name, weight in merged_weights(classifier.model):
        yield name, weight.detach().to(dtype)


def save_snapshot(classifier: Classifier, folder: Path, step: int, in_fp32: bool = False) -> None:
    weights = {name: weight.cpu().contiguous() for name, weight in snapshot_weights(classifier, in_fp32)}
    with atomic(_path(folder, step)) as partial:
        save_file(weights, partial)


def read_snapshot(folder: Path, step: int) -> dict[str, torch.Tensor]:
    try:
        return load_file(_path(folder, step))
    except (SafetensorError, OSError):
        raise UserError(
            f"{_path(folder, step)} is damaged or missing. Delete {folder.parent}, and snakemake trains the "
            "run again."
        ) from None


def load_snapshot(classifier: Classifier, folder: Path, step: int) -> None:
    weights = read_snapshot(folder, step)
    for name, weight in classifier.model.named_parameters():
        weight.data.copy_(weights[name])


def _path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:06d}.safetensors"
