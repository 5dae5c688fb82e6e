"""Random models and made-up rows. Speed does not depend on the weights."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from shortcut_probe.data.synthetic import generate
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.tokenizing import Tokens
from shortcut_probe.training.run import Examples, Run, Schedule

KEYS = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "intermediate_size",
    "vocab_size",
)
SIZES = {
    "llama": (2048, 16, 32, 8, 64, 8192, 128_256),  # Llama 3.2 1B
    "gemma3_text": (1152, 26, 4, 1, 256, 6912, 262_144),  # Gemma 3 1B
    "bert": (768, 12, 12, 12, 64, 3072, 30_522),
}
TINY = (32, 2, 2, 2, 16, 64, 2000)
BATCH, RATE, MAX_LENGTH = 32, 2e-5, 128


@dataclass(frozen=True)
class Shape:
    architecture: str
    size: tuple[int, ...]
    rows: int
    scratch: Path

    def model(self, device: torch.device) -> Any:
        torch.manual_seed(0)
        config = tf.AutoConfig.for_model(
            self.architecture, **dict(zip(KEYS, self.size, strict=True)), pad_token_id=0
        )
        with device:
            return tf.AutoModelForSequenceClassification.from_config(config)

    def classifier(self, hardware: Hardware) -> Classifier:
        return make_classifier(self.model(hardware.device), hardware, MAX_LENGTH)

    @cached_property
    def examples(self) -> Examples:
        """About as long as MNLI's, with as long a tail."""
        rng = np.random.default_rng(0)
        lengths = rng.lognormal(3.5, 0.45, self.rows).clip(4, MAX_LENGTH).astype(int)
        ids = [rng.zipf(1.2, (length,)) % (self.size[-1] - 1) + 1 for length in lengths]
        return Examples([*map(Tokens, ids)], rng.integers(2, size=self.rows))

    def run(self, hardware: Hardware, epochs: int = 1) -> Run:
        schedule = Schedule(epochs, BATCH, 1, RATE, "linear", 0.0, 1.0)
        work = Path(mkdtemp(dir=self.scratch))
        return Run(self.architecture, lambda: self.classifier(hardware), self.examples, {}, schedule, 0, work)

    def save(self, device: torch.device) -> Path:
        """With a tokenizer for the synthetic reviews."""
        folder, text = self.scratch / "model", " ".join(generate()["train"]["sentence"])
        core = Tokenizer(models.WordLevel(unk_token="[UNK]"))
        core.pre_tokenizer = pre_tokenizers.Whitespace()
        core.train_from_iterator(
            [text, text.upper()], trainers.WordLevelTrainer(special_tokens=["[PAD]", "[UNK]"])
        )
        tf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]").save_pretrained(folder)
        self.model(device).bfloat16().save_pretrained(folder)
        return folder
