"""Snapshots: a model's weights at chosen steps of its training, from which a study extracts hidden states.

A snapshot holds weights alone. The state from which a run resumes is another file, which loop.py keeps.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from shortcut_probe.errors import UserError
from shortcut_probe.files import atomic
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.training.trainable import merged_weights


def snapshot_steps(steps: int, count: int | dict[str, int], extra: Sequence[int] = ()) -> list[int]:
    """Return the steps after which a run of `steps` optimiser steps takes a snapshot, in order.

    `count` is a number of evenly spaced snapshots, or {"every": n} for one every n steps. The `extra` steps
    are added if the run reaches them. The last step is always included. Step 0, the pretrained model, is not
    among the regular ones.
    """
    if isinstance(count, dict):
        regular = [*range(count["every"], steps, count["every"]), steps]
    else:
        regular = [math.ceil(steps * index / count) for index in range(1, count + 1)]
    reached = [step for step in extra if step < steps]
    return sorted(set(regular + reached))


def snapshot_weights(classifier: Classifier, in_fp32: bool) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the named weights in fp32, or else in the run's precision. bf16 halves the disk use."""
    dtype = torch.float32 if in_fp32 else classifier.hardware.dtype
    for name, weight in merged_weights(classifier.model):
        yield name, weight.detach().to(dtype)


def save_snapshot(classifier: Classifier, folder: Path, step: int, in_fp32: bool = False) -> None:
    """Write the classifier's weights to `folder` as the snapshot of `step`."""
    weights = {name: weight.cpu().contiguous() for name, weight in snapshot_weights(classifier, in_fp32)}
    with atomic(_snapshot_path(folder, step)) as temporary:
        save_file(weights, temporary)


def read_snapshot(folder: Path, step: int) -> dict[str, torch.Tensor]:
    """Return the weights of a saved snapshot by name. `folder` lies within the run's own folder."""
    path = _snapshot_path(folder, step)
    try:
        return load_file(path)
    except (SafetensorError, OSError):
        raise UserError(
            f"{path} is damaged or missing. Delete {folder.parent}, and snakemake trains the run again."
        ) from None


def load_snapshot(classifier: Classifier, folder: Path, step: int) -> None:
    """Overwrite the classifier's weights with those of a saved snapshot."""
    weights = read_snapshot(folder, step)
    for name, weight in classifier.model.named_parameters():
        weight.data.copy_(weights[name])


def _snapshot_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:06d}.safetensors"
