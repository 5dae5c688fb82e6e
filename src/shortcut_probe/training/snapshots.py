"""Snapshots: a model's weights at chosen steps of its training, from which a study extracts hidden states.

A snapshot holds weights alone. The state from which a run resumes is another file, which loop.py keeps.

bf16 arithmetic would round most of a LoRA update away if it were merged into its weight. So a run that
computes in bf16 keeps its adapters apart: its snapshots hold only those and the head, and its merged
checkpoint has a file of them beside it, with which the run's extractions take the update out again.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel

from shortcut_probe.errors import UserError
from shortcut_probe.files import atomic
from shortcut_probe.models.bf16_weights import set_weight
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.loading import load_finetuned
from shortcut_probe.training.lora import (
    has_adapters,
    merge_adapters,
    merged_weights,
    trained_weights,
    unmerge_adapters,
)

FINAL_ADAPTERS = "lora.safetensors"  # in a checkpoint's folder, where transformers does not look at it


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


def snapshot_weights(
    classifier: Classifier, in_fp32: bool, as_adapters: bool = False
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the named weights in fp32, or else in the run's precision. bf16 halves the disk use.

    With `as_adapters`, they are only those that LoRA trains, and always in fp32.
    """
    dtype = torch.float32 if in_fp32 or as_adapters else classifier.hardware.dtype
    model = classifier.model
    for name, weight in trained_weights(model).items() if as_adapters else merged_weights(model):
        yield name, weight.detach().to(dtype)


def save_snapshot(
    classifier: Classifier, folder: Path, step: int, in_fp32: bool = False, as_adapters: bool = False
) -> None:
    """Write the classifier's weights to `folder` as the snapshot of `step`."""
    _write_weights(
        snapshot_weights(classifier, in_fp32, as_adapters), _snapshot_path(folder, step, as_adapters)
    )


def read_snapshot(folder: Path, step: int, as_adapters: bool) -> dict[str, torch.Tensor]:
    """Return the weights of a saved snapshot by name. `folder` lies within the run's own folder."""
    return _read_weights(_snapshot_path(folder, step, as_adapters), run=folder.parent)


def load_snapshot(classifier: Classifier, folder: Path, step: int) -> None:
    """Overwrite the classifier's weights, or only its adapters and its head, with those of a snapshot."""
    model = classifier.model
    saved = read_snapshot(folder, step, has_adapters(model))
    for name, weight in changing_weights(model).items():
        set_weight(weight, saved[name])


def changing_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return those of a model's weights that a snapshot replaces: all of them, unless it has adapters."""
    return trained_weights(model) if has_adapters(model) else dict(model.named_parameters())


def has_whole_snapshots(folder: Path) -> bool:
    """Return whether a folder holds a snapshot of all of a model's weights."""
    return any(folder.glob("step-*.safetensors"))


def save_checkpoint(model: PreTrainedModel, folder: Path) -> None:
    """Save a run's final model as a plain one. Any adapters are saved too, and then merged in the model."""
    if has_adapters(model):
        _write_weights(trained_weights(model).items(), folder / FINAL_ADAPTERS)
        merge_adapters(model.cpu())  # in fp32, the weights may not fit the GPU
    model.save_pretrained(folder)


def load_checkpoint(folder: Path, run: Path) -> PreTrainedModel:
    """Return the model that `save_checkpoint` was given. `run` is the folder of its run."""
    model = load_finetuned(folder)
    if (folder / FINAL_ADAPTERS).exists():
        unmerge_adapters(model, _read_weights(folder / FINAL_ADAPTERS, run))
    return model


def _write_weights(weights: Iterable[tuple[str, torch.Tensor]], path: Path) -> None:
    """Write named weights to a safetensors file, which appears only once it is whole."""
    on_host = {name: weight.detach().cpu().contiguous() for name, weight in weights}
    with atomic(path) as temporary:
        save_file(on_host, temporary)


def _read_weights(path: Path, run: Path) -> dict[str, torch.Tensor]:
    """Return the weights in one of the files of the run whose folder is `run`."""
    try:
        return load_file(path)
    except (SafetensorError, OSError):
        raise UserError(
            f"{path} is damaged or missing. Delete {run}, and snakemake trains the run again."
        ) from None


def _snapshot_path(folder: Path, step: int, as_adapters: bool) -> Path:
    kind = "lora" if as_adapters else "step"
    return folder / f"{kind}-{step:06d}.safetensors"
