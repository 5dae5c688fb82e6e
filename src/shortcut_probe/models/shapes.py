"""The sizes of the papers' models and of an 8B one, and checkpoints of those sizes with random weights.

With these, a study can estimate its cost, or run a pilot, without downloading a model. Planning imports this
module, so torch and transformers are imported only inside the functions that need them.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ModelShape:
    """The sizes that decide how much memory and time a model takes."""

    architecture: str  # transformers' `model_type`
    parameters: int  # of the backbone
    layers: int
    width: int  # of the hidden states
    heads: int  # of attention
    inner_width: int  # of the feed-forward layers
    vocabulary: int
    extra: dict[str, Any] = field(default_factory=dict)  # further keys of its config

    def tiny(self) -> "ModelShape":
        """Return a shape of the same architecture that is small enough for a CPU."""
        extra = dict(self.extra)
        if "head_dim" in extra:
            extra |= {"num_key_value_heads": 1, "head_dim": 16}
        return ModelShape(
            self.architecture,
            80_000,
            layers=2,
            width=32,
            heads=2,
            inner_width=64,
            vocabulary=2000,
            extra=extra,
        )


_LLAMA = {"num_key_value_heads": 8, "head_dim": 64}
_LLAMA_8B = {"num_key_value_heads": 8, "head_dim": 128}
_GEMMA = {"num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512}
_ROBERTA = {"max_position_embeddings": 514, "type_vocab_size": 1}
SHAPES = {
    "meta-llama/Llama-3.2-1B": ModelShape("llama", 1_235_814_400, 16, 2048, 32, 8192, 128_256, _LLAMA),
    "meta-llama/Llama-3.1-8B": ModelShape("llama", 7_504_924_672, 32, 4096, 32, 14_336, 128_256, _LLAMA_8B),
    "google/gemma-3-1b-it": ModelShape("gemma3_text", 999_885_952, 26, 1152, 4, 6912, 262_144, _GEMMA),
    "distilbert/distilbert-base-uncased": ModelShape("distilbert", 66_362_880, 6, 768, 12, 3072, 30_522),
    "google-bert/bert-base-uncased": ModelShape("bert", 109_482_240, 12, 768, 12, 3072, 30_522),
    "google-bert/bert-large-uncased": ModelShape("bert", 335_141_888, 24, 1024, 16, 4096, 30_522),
    "FacebookAI/roberta-base": ModelShape("roberta", 124_645_632, 12, 768, 12, 3072, 50_265, _ROBERTA),
}


def config_for_shape(shape: ModelShape) -> Any:
    """Return the transformers config of a model of this shape."""
    from transformers import AutoConfig

    inner_width_key = "hidden_dim" if shape.architecture == "distilbert" else "intermediate_size"
    return AutoConfig.for_model(
        shape.architecture,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        vocab_size=shape.vocabulary,
        pad_token_id=0,
        **{inner_width_key: shape.inner_width},
        **shape.extra,
    )


def save_random_model(shape: ModelShape, folder: Path) -> None:
    """Save a checkpoint of random weights, which takes the memory and about the time of a real one.

    Its tokenizer has one token for each word. It knows only the words of the synthetic reviews and of the
    speaker prefix, as they are and in capitals.
    """
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers
    from transformers import AutoModel, PreTrainedTokenizerFast

    from shortcut_probe.data.synthetic import generate

    text = " ".join([*generate()["train"]["sentence"], "Speaker 1 2 :"])
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(special_tokens=["[PAD]", "[UNK]"], show_progress=False)
    tokenizer.train_from_iterator([text, text.upper()], trainer)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(folder)
    torch.manual_seed(0)
    AutoModel.from_config(config_for_shape(shape), dtype=torch.bfloat16).save_pretrained(folder)
