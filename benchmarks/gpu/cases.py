"""Random models and made-up rows. Speed does not depend on the weights."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
import transformers as tf

from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.random_weights import config_of, save_random_model
from shortcut_probe.models.shapes import SHAPES, ModelShape
from shortcut_probe.models.tokenizing import Tokens
from shortcut_probe.training.run import Examples, Run, Schedule

SIZES = [
    SHAPES[name]
    for name in ("meta-llama/Llama-3.2-1B", "google/gemma-3-1b-it", "google-bert/bert-base-uncased")
]
BATCH, RATE, MAX_LENGTH = 32, 2e-5, 128


@dataclass(frozen=True)
class Shape:
    size: ModelShape
    rows: int
    scratch: Path

    def model(self, device: torch.device) -> Any:
        torch.manual_seed(0)
        with device:
            return tf.AutoModelForSequenceClassification.from_config(config_of(self.size))

    def classifier(self, hardware: Hardware) -> Classifier:
        return make_classifier(self.model(hardware.device), hardware, MAX_LENGTH)

    @cached_property
    def examples(self) -> Examples:
        """About as long as MNLI's, with as long a tail."""
        rng = np.random.default_rng(0)
        lengths = rng.lognormal(3.5, 0.45, self.rows).clip(4, MAX_LENGTH).astype(int)
        ids = [rng.zipf(1.2, (length,)) % (self.size.vocabulary - 1) + 1 for length in lengths]
        return Examples([*map(Tokens, ids)], rng.integers(2, size=self.rows))

    def run(self, hardware: Hardware, epochs: int = 1) -> Run:
        schedule = Schedule(epochs, BATCH, 1, RATE, "linear", 0.0, 1.0)
        work = Path(mkdtemp(dir=self.scratch))
        return Run(
            self.size.architecture, lambda: self.classifier(hardware), self.examples, {}, schedule, 0, work
        )

    def save(self) -> Path:
        save_random_model(self.size, self.scratch / "model")
        return self.scratch / "model"
