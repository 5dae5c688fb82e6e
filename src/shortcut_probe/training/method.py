"""The hooks that a method has on the loop. As it stands, this class is the baseline."""

from typing import Any

import numpy as np
import torch

from shortcut_probe.models.fast.classifier import Classifier, Layers
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.training.run import Run


class Method:
    layers: Layers = "none"  # the pooled states that `penalty` needs

    def __init__(self, run: Run) -> None:
        self.run = run
        self.state: dict[str, Any] = {}  # saved and restored with the optimiser; tensors and plain values

    def prepare(self) -> None:
        """Called once, before the model is loaded."""

    def steps(self) -> list[list[np.ndarray]]:
        """For each optimiser step, the rows of each of its batches. The same on every call."""
        return self.run.schedule.plan(len(self.run.train.labels), self.run.seed)

    def before_step(self, step: int, classifier: Classifier) -> None:
        """`step` optimiser steps have been taken."""

    def row_weights(self, rows: np.ndarray, hardware: Hardware) -> torch.Tensor:
        """The weight of each row's loss, given all the rows of a step."""
        return torch.ones(len(rows), device=hardware.device)

    def training_logits(self, logits: torch.Tensor, rows: np.ndarray, hardware: Hardware) -> torch.Tensor:
        """What the cross-entropy is taken of."""
        return logits

    def penalty(self, states: torch.Tensor) -> torch.Tensor:
        """The extra loss of one batch. states: [rows, layers, features]."""
        return states.new_zeros(())

    def after_step(self, rows: np.ndarray, losses: torch.Tensor, hardware: Hardware) -> None:
        """`losses` are those of all the step's rows, unweighted."""

    def facts(self) -> dict[str, Any]:
        """For the manifest."""
        return {}
