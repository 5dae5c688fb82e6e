"""The hooks that a method has on the loop. As it stands, this class is the baseline."""

from typing import Any

import numpy as np
import torch

from shortcut_probe.models.classifier import Classifier, Layers
from shortcut_probe.training.run import Run


class Method:
    layers: Layers = "none"  # the pooled states that `penalty` needs

    def __init__(self, run: Run) -> None:
        self.run = run
        self.state: dict[str, Any] = {}  # saved and restored with the optimiser; tensors and plain values
        self.facts: dict[str, Any] = {}  # for the manifest

    def row_weights(self) -> np.ndarray:
        """The weight of each training row's loss. Called once, before the model is loaded."""
        return np.ones(len(self.run.train.labels))

    def before_step(self, step: int, classifier: Classifier) -> None:
        """`step` optimiser steps have been taken."""

    def penalty(self, states: torch.Tensor) -> torch.Tensor:
        """The extra loss of one batch. states: [rows, layers, features]."""
        return states.new_zeros(())
