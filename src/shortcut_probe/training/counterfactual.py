"""Training on rows in which the cue says nothing about the label."""

import numpy as np
import polars as pl
import torch

from shortcut_probe.models.architecture import last_linear
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.stats import resampled, unbiasing_weights
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Run


class Counterfactual(Method):
    """A row is seen in its next form each time. A cue that is not edited is balanced by resampling."""

    @property
    def rows(self) -> int:
        return len(self.run.train.labels) // self.run.train.forms

    def steps(self) -> list[list[np.ndarray]]:
        train, rng = self.run.train, np.random.default_rng([self.run.seed, 2])
        plan = self.run.schedule.plan(self.rows, self.run.seed)
        order = np.concatenate([batch for step in plan for batch in step])
        if train.attributes is not None:
            weights = unbiasing_weights(train.labels[: self.rows], train.attributes[: self.rows])
            order = rng.permutation(resampled(weights, len(order), rng))
        visits = pl.DataFrame({"row": order}).select(pl.int_range(pl.len()).over("row")).to_numpy()[:, 0]
        forms = (rng.integers(train.forms, size=self.rows)[order] + visits) % train.forms
        ends = np.cumsum([len(batch) for step in plan for batch in step])
        batches = iter(np.split(order + self.rows * forms, ends))
        return [[next(batches) for _ in step] for step in plan]


class PairedForms(Counterfactual):
    """A batch holds each of its rows in both forms, and their predictions are pulled together."""

    layers = "readout"

    def __init__(self, run: Run, weight: float) -> None:
        super().__init__(run)
        self.weight = weight

    def steps(self) -> list[list[np.ndarray]]:
        return [
            [np.concatenate([batch % self.rows, batch % self.rows + self.rows]) for batch in step]
            for step in super().steps()
        ]

    def before_step(self, step: int, classifier: Classifier) -> None:
        self.layer = last_linear(classifier.model)

    def penalty(self, states: torch.Tensor) -> torch.Tensor:
        """The mean of the two forms' KL divergences from each other."""
        logits = states[:, 1, : self.layer.in_features] @ self.layer.weight.detach().T
        logits = logits if self.layer.bias is None else logits + self.layer.bias.detach()
        first, second = logits.log_softmax(1).chunk(2)
        return self.weight * ((first.exp() - second.exp()) * (first - second)).sum(1).mean() / 2
