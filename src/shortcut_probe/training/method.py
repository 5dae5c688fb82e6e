"""`Method`, the base class through whose hooks a training method changes the loop.

Users subclass it too, so its attributes and hooks are public. docs/extending.md describes them.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from shortcut_probe.models.hardware import Hardware
from shortcut_probe.training.run import Run, StepPlan

if TYPE_CHECKING:  # every job that opens a user's module would otherwise import transformers
    from shortcut_probe.models.fast.classifier import Classifier, Layers


class Method:
    """A way to fine-tune. Used as it is, this class is the baseline: plain cross-entropy on shuffled rows.

    Subclass it, take your settings in `__init__`, and override any of its hooks. The loop calls `prepare` and
    `steps` first. In each optimiser step it calls `before_step`, `row_weights`, then `loss` and `penalty`,
    and last `after_step`. In every hook, `rows` holds indices into `self.run.train`.
    """

    # The extra labels that the method asks for. With "cues", `run.train.attributes` holds each training row's
    # cue. With "pool", `run.pools` holds a few rows in which the cue is independent of the label.
    needs: str | None = None
    layers: "Layers" = "none"  # the layers whose mean-pooled states `penalty` receives: "last" or "all"
    hardware = Hardware(torch.device("cpu"), torch.float32)  # the loop replaces it before the first step

    def __init__(self, run: Run) -> None:
        self.run = run
        # Tensors and plain values that change in training. No other attribute is restored when a run resumes.
        self.state: dict[str, Any] = {}

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        """Return the values as an fp32 tensor on the model's device."""
        return self.hardware.tensor(np.array(values, dtype=np.float32))

    def prepare(self) -> None:
        """Do any work that must come before the model is loaded. A run that resumes calls this again."""

    def steps(self) -> StepPlan:
        """Return, for each optimiser step, the rows of each of its batches.

        Every call must return the same, since a run that resumes skips the steps that it has taken.
        """
        return self.run.schedule.plan(len(self.run.train.labels), self.run.seed)

    def before_step(self, step: int, classifier: "Classifier") -> None:
        """Get ready for the next optimiser step. `step` is the number of steps taken so far."""

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        """Return each row's loss, from logits [rows, classes]. A step's rows may come in several calls."""
        return torch.nn.functional.cross_entropy(logits, labels, reduction="none")

    def row_weights(self, rows: np.ndarray) -> torch.Tensor:
        """Return the weight of each row's loss, given all rows of a step. The weights are not normalised."""
        return torch.ones(len(rows), device=self.hardware.device)

    def penalty(self, states: torch.Tensor) -> torch.Tensor:
        """Return a scalar to add to one whole batch's mean loss. `states` is [rows, layers, features]."""
        return states.new_zeros(())

    def after_step(self, rows: np.ndarray, losses: torch.Tensor) -> None:
        """Take note of a step's losses, which are unweighted and hold one value for each of its rows."""

    def facts(self) -> dict[str, Any]:
        """Return plain values to record in the run's manifest, once training has ended."""
        return {}
