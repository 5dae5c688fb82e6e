"""How large a model is, from its config and the headers of its files, so without loading any weights."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shortcut_probe.files import read_json
from shortcut_probe.pipeline.job import Job

FP32_BYTES = 4
BF16_BYTES = 2
LOADING_BYTES = 10  # for each weight: its fp32 copy, beside the file that it came from
LORA_BYTES = 12  # for each weight, in fp32: itself, a merged snapshot, and the copy of `keep_last_model`
TRAINING_BYTES = 24  # for each weight: the same, its gradient and AdamW's two averages
ACTIVATION_BYTES = 70  # for each token, layer and feature, with a gated MLP in bf16
ADAPTER_WIDTHS = 22  # the inputs and outputs of a block's linear layers, in widths: 18 in BERT, 20 in Llama
USED_TOKENS = 30_000  # an allowance for the distinct tokens of a training set
MAX_HEADER_BYTES = 10**8  # a damaged file may claim any length
# What the configs of different architectures call the number of layers, and the size of a hidden state.
LAYER_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
WIDTH_KEYS = ("hidden_size", "n_embd", "dim", "d_model")


@dataclass(frozen=True)
class ModelSize:
    """The dimensions from which a job's memory and time are estimated."""

    parameters: int
    layers: int
    width: int  # the size of a hidden state
    vocabulary: int = 0  # 0 if it is not known

    def gpu_bytes(self, job: Job, activations: int = 0) -> int:
        """Estimate a job's peak GPU memory under bf16, given the bytes of one pass's activations."""
        non_embedding = max(self.parameters - self.vocabulary * self.width, 0)
        trained = self.adapter_weights(job)
        if freezes_in_bf16(job):
            # An adapter has its fp32 weight, a bf16 copy, its gradient and AdamW's two averages. A snapshot
            # is read from the same weights.
            return 4 * self.parameters - 2 * non_embedding + 18 * trained + activations
        if job.trains_all_weights:  # of the embeddings, only those of the tokens that occur
            trained = non_embedding + min(self.vocabulary, USED_TOKENS) * self.width
        # The fp32 weights, the bf16 copies for matrix products, and AdamW's two averages.
        resident = 4 * self.parameters + 2 * non_embedding + 8 * trained
        # From the second pass of a step on, all gradients are alive beside the activations.
        in_a_step = 4 * trained + activations
        # Between two steps, a snapshot is read from a copy of the weights.
        in_a_snapshot = 4 * self.parameters if job.context.load.snapshots else 0
        return resident + max(in_a_step, in_a_snapshot)

    def activation_bytes(self, job: Job) -> int:
        """Estimate the GPU memory of one pass's activations, under bf16.

        They shrink with the token budget. Even so, smaller passes save little in training, since a step that
        is split into several passes holds all its gradients beside the activations.
        """
        if job.stage == "finetune" and not job.context.recomputes_activations:
            per_feature = self.layers * ACTIVATION_BYTES
        else:  # one block works at a time, and each block's input is kept
            per_feature = 2 * ACTIVATION_BYTES + FP32_BYTES * self.layers
        return per_feature * self.width * job.context.tokens_per_pass

    def host_bytes(self, job: Job) -> int:
        """Estimate the main memory that the weights take in each of a job's processes."""
        if "training" not in job.settings:
            return LOADING_BYTES * self.parameters
        return (LORA_BYTES if _lora_rank(job) else TRAINING_BYTES) * self.parameters

    def resume_bytes(self, job: Job) -> int:
        """Estimate the size of the file from which a run resumes."""
        saved = self.parameters if job.trains_all_weights else self.adapter_weights(job)
        return 3 * FP32_BYTES * saved  # the weight, and AdamW's two averages

    def adapter_weights(self, job: Job) -> int:
        """Estimate the number of weights in a job's LoRA adapters. It is 0 for a job that trains none."""
        return _lora_rank(job) * ADAPTER_WIDTHS * self.width * self.layers

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return the size of the model in a folder, or None if its files do not say.

        Damaged files are no error here: the `check` stage reports them.
        """
        try:
            config = read_json(folder / "config.json")
            config |= config.get("text_config", {})
            layers = next(config[key] for key in LAYER_KEYS if key in config)
            width = next(config[key] for key in WIDTH_KEYS if key in config)
            parameters = sum(map(_count_weights, folder.glob("*.safetensors")))
        except (OSError, ValueError, TypeError, AttributeError, StopIteration):
            return None
        if not parameters:  # a pickle has no header, so it is taken to hold 4 bytes for each weight
            parameters = sum(path.stat().st_size // 4 for path in folder.glob("pytorch_model*.bin"))
        return cls(parameters, layers, width, config.get("vocab_size", 0))


def freezes_in_bf16(job: Job) -> bool:
    """Return whether a job keeps its backbone's linear weights in bf16, given hardware that computes in it.

    It does unless it trains them, or its study asks for fp32. Early snapshots are read in fp32 in any study.
    """
    trains_backbone = "training" in job.settings and not _lora_rank(job)
    is_fp32_study = job.settings.get("precision") == "fp32" and not job.settings.get("fp32_snapshots")
    return not (trains_backbone or is_fp32_study)


def _lora_rank(job: Job) -> int:
    """Return the rank of the LoRA adapters that a job trains, or 0."""
    return int(job.settings.get("training", {}).get("lora", 0))


def is_stored_in_bf16(folder: Path) -> bool:
    """Return whether a checkpoint's weights are in bf16. A pickle has no header, so its config must say."""
    files = list(folder.glob("*.safetensors"))
    if files:
        return any(entry.get("dtype") == "BF16" for file in files for entry in _header(file).values())
    config = read_json(folder / "config.json")
    return "bfloat16" in (config.get("dtype"), config.get("torch_dtype"))


def _header(path: Path) -> dict[str, Any]:
    """Return a safetensors file's header, which gives the dtype and the shape of each tensor by its name."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return dict(json.loads(file.read(min(length, MAX_HEADER_BYTES))))


def _count_weights(path: Path) -> int:
    """Return the number of weights in a safetensors file."""
    shapes = [entry["shape"] for entry in _header(path).values() if "shape" in entry]
    # GPT-2's checkpoints also hold their attention masks, which have four dimensions.
    return sum(math.prod(shape) for shape in shapes if len(shape) < 4)
