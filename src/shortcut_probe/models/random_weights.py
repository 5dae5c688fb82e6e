"""A checkpoint of random weights. It takes the memory and about the time of a real one of its shape."""

from pathlib import Path
from typing import Any

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from shortcut_probe.data.synthetic import generate
from shortcut_probe.models.shapes import ModelShape


def config_of(shape: ModelShape) -> Any:
    inner = "hidden_dim" if shape.architecture == "distilbert" else "intermediate_size"
    return tf.AutoConfig.for_model(
        shape.architecture,
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        vocab_size=shape.vocabulary,
        pad_token_id=0,
        **{inner: shape.inner_width} | shape.extra,
    )


def save_random_model(shape: ModelShape, folder: Path) -> None:
    """Its tokenizer has one token a word, and knows only the words of the synthetic reviews."""
    text = " ".join([*generate()["train"]["sentence"], "Speaker 1 2 :"])
    core = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(special_tokens=["[PAD]", "[UNK]"], show_progress=False)
    core.train_from_iterator([text, text.upper()], trainer)
    tf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]").save_pretrained(folder)
    torch.manual_seed(0)
    tf.AutoModel.from_config(config_of(shape), dtype=torch.bfloat16).save_pretrained(folder)
