"""How large a model is, from its files' headers alone."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shortcut_probe.files import read_json
from shortcut_probe.pipeline.job import Job

USED_TOKENS = 30_000  # an allowance for the distinct tokens of a training set


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    layers: int
    width: int
    vocabulary: int = 0  # 0 if it is not known

    def gpu_bytes(self, job: Job, activations: int = 0) -> int:
        """Estimate a job's peak GPU memory under bf16, given the bytes of one pass's activations."""
        others = max(self.parameters - self.vocabulary * self.width, 0)  # all weights but the embeddings
        trained = 0
        if job.trains_all_weights:  # of the embeddings, only those of the tokens that occur
            trained = others + min(self.vocabulary, USED_TOKENS) * self.width
        # The fp32 weights, the bf16 copies for matrix products, and AdamW's two averages.
        resident = 4 * self.parameters + 2 * others + 8 * trained
        # From the second pass of a step on, all gradients are alive beside the activations.
        in_a_step = 4 * trained + activations
        # Between two steps, a snapshot is read from a copy of the weights.
        in_a_snapshot = 4 * self.parameters if job.context.load.snapshots else 0
        return resident + max(in_a_step, in_a_snapshot)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if the files do not say. Whether they are whole is for the check to find."""
        try:
            config = read_json(folder / "config.json")
            config |= config.get("text_config", {})
            layers = next(
                config[key] for key in ("num_hidden_layers", "n_layer", "n_layers") if key in config
            )
            width = next(config[key] for key in ("hidden_size", "n_embd", "dim", "d_model") if key in config)
            parameters = sum(map(_weights_in, folder.glob("*.safetensors")))
        except (OSError, ValueError, TypeError, AttributeError, StopIteration):
            return None
        return cls(
            parameters or sum(path.stat().st_size // 4 for path in folder.glob("pytorch_model*.bin")),
            layers,
            width,
            config.get("vocab_size", 0),
        )


def is_stored_in_bf16(folder: Path) -> bool:
    """Return whether a checkpoint's weights are in bf16. A pickle has no header, so its config must say."""
    if files := list(folder.glob("*.safetensors")):
        return any(entry.get("dtype") == "BF16" for file in files for entry in _header(file).values())
    config = read_json(folder / "config.json")
    return "bfloat16" in (config.get("dtype"), config.get("torch_dtype"))


def _header(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return dict(json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 10**8))))


def _weights_in(path: Path) -> int:
    header = _header(path)
    # GPT-2's checkpoints hold their attention masks, which have four dimensions.
    return sum(
        math.prod(entry["shape"]) for entry in header.values() if "shape" in entry and len(entry["shape"]) < 4
    )
