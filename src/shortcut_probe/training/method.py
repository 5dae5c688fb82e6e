"""The hooks that a method has on the loop. As it stands, this class is the baseline."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from shortcut_probe.models.hardware import Hardware
from shortcut_probe.training.run import Run

if TYPE_CHECKING:  # every job that opens a user's module would otherwise import transformers
    from shortcut_probe.models.fast.classifier import Classifier, Layers


class Method:
    """A way to fine-tune. Subclass it, take your settings in `__init__`, and override any of its hooks.

    `rows` are always numbers of rows in `self.run.train`. docs/extending.md has an example.
    """

    # Further labels that it is given: "cues" in `run.train.attributes`, or a balanced "pool" in `run.pools`.
    needs: str | None = None
    layers: "Layers" = "none"  # the pooled states that `penalty` is given: "last" or "all"
    hardware = Hardware(torch.device("cpu"), torch.float32)  # the loop sets it, before the first step

    def __init__(self, run: Run) -> None:
        self.run = run
        self.state: dict[str, Any] = {}  # saved and restored with the optimiser; tensors and plain values

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        """The values in fp32, on the model's device."""
        return self.hardware.tensor(np.array(values, dtype=np.float32))

    def prepare(self) -> None:
        """Called once, before the model is loaded."""

    def steps(self) -> list[list[np.ndarray]]:
        """For each optimiser step, the rows of each of its batches. The same on every call."""
        return self.run.schedule.plan(len(self.run.train.labels), self.run.seed)

    def before_step(self, step: int, classifier: "Classifier") -> None:
        """`step` optimiser steps have been taken."""

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        """The loss of each row. A step's rows may come in several calls."""
        return torch.nn.functional.cross_entropy(logits, labels, reduction="none")

    def row_weights(self, rows: np.ndarray) -> torch.Tensor:
        """The weight of each row's loss, given all the rows of a step."""
        return torch.ones(len(rows), device=self.hardware.device)

    def penalty(self, states: torch.Tensor) -> torch.Tensor:
        """The extra loss of one batch. states: [rows, layers, features]."""
        return states.new_zeros(())

    def after_step(self, rows: np.ndarray, losses: torch.Tensor) -> None:
        """`losses` are those of all the step's rows, unweighted."""

    def facts(self) -> dict[str, Any]:
        """Plain values for the run's manifest."""
        return {}
