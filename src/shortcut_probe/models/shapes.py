"""The shapes of the papers' models, so that a plan and a pilot on random weights need no download."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ModelShape:
    architecture: str
    parameters: int  # of the backbone
    layers: int
    width: int
    heads: int
    inner_width: int
    vocabulary: int
    extra: dict[str, Any] = field(default_factory=dict)  # further keys of its config

    def tiny(self) -> "ModelShape":
        """The same architecture, small enough for a CPU."""
        extra = self.extra | ({"num_key_value_heads": 1, "head_dim": 16} if "head_dim" in self.extra else {})
        return ModelShape(self.architecture, 80_000, 2, 32, 2, 64, 2000, extra)


_LLAMA = {"num_key_value_heads": 8, "head_dim": 64}
_GEMMA = {"num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512}
_ROBERTA = {"max_position_embeddings": 514, "type_vocab_size": 1}
SHAPES = {
    "meta-llama/Llama-3.2-1B": ModelShape("llama", 1_235_814_400, 16, 2048, 32, 8192, 128_256, _LLAMA),
    "google/gemma-3-1b-it": ModelShape("gemma3_text", 999_885_952, 26, 1152, 4, 6912, 262_144, _GEMMA),
    "distilbert/distilbert-base-uncased": ModelShape("distilbert", 66_362_880, 6, 768, 12, 3072, 30_522),
    "google-bert/bert-base-uncased": ModelShape("bert", 109_482_240, 12, 768, 12, 3072, 30_522),
    "google-bert/bert-large-uncased": ModelShape("bert", 335_141_888, 24, 1024, 16, 4096, 30_522),
    "FacebookAI/roberta-base": ModelShape("roberta", 124_645_632, 12, 768, 12, 3072, 50_265, _ROBERTA),
}
