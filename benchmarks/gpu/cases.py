"""What the GPU benchmark runs on: random models with the shapes of the papers' models, and made-up rows.

Speed does not depend on the values of the weights, so nothing needs to be downloaded.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from benchmarks.workloads import MAX_LENGTH, plain_schedule
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.shapes import ModelShape, config_for_shape
from shortcut_probe.models.tokenizing import Tokens
from shortcut_probe.training.run import Examples, Run


@dataclass(frozen=True)
class GpuCase:
    """A model's shape, with the number of rows to run it on and a folder for temporary files."""

    shape: ModelShape
    rows: int
    scratch: Path

    def model(self, device: torch.device) -> Any:
        """Return a transformers classifier with random weights, the same on every call for one device."""
        torch.manual_seed(0)
        with device:
            return AutoModelForSequenceClassification.from_config(config_for_shape(self.shape))

    def classifier(self, hardware: Hardware) -> Classifier:
        """Return the random model as our own code runs it."""
        return make_classifier(self.model(hardware.device), hardware, MAX_LENGTH)

    @cached_property
    def examples(self) -> Examples:
        """Random rows whose lengths are distributed about as MNLI's are. The id 0 is left for padding."""
        rng = np.random.default_rng(0)
        lengths = rng.lognormal(3.5, 0.45, self.rows).clip(4, MAX_LENGTH).astype(int)
        tokens = [Tokens(rng.zipf(1.2, (length,)) % (self.shape.vocabulary - 1) + 1) for length in lengths]
        return Examples(tokens, labels=rng.integers(2, size=self.rows))

    def run(self, hardware: Hardware, epochs: int = 1) -> Run:
        """Return a training run with a work folder of its own, so that it resumes no other run."""
        return Run(
            name=self.shape.architecture,
            new_classifier=lambda: self.classifier(hardware),
            train=self.examples,
            pools={},
            schedule=plain_schedule(epochs),
            seed=0,
            work=Path(mkdtemp(dir=self.scratch)),
        )
