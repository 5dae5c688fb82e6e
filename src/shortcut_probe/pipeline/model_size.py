"""How large a model is, from its files' headers alone."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shortcut_probe.files import read_json


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    layers: int
    width: int

    def fixed_gpu_bytes(self, is_trained_whole: bool) -> int:
        """fp32 weights and their bf16 copies; in training, also the gradients and AdamW's two averages."""
        return (18 if is_trained_whole else 6) * self.parameters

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
        )


def _weights_in(path: Path) -> int:
    with path.open("rb") as file:
        header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 10**8)))
    # GPT-2's checkpoints hold their attention masks, which have four dimensions.
    return sum(
        math.prod(entry["shape"]) for entry in header.values() if "shape" in entry and len(entry["shape"]) < 4
    )
