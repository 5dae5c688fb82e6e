"""Product of experts (Clark et al., 2019): train beside a model of the cue, and predict without it."""

import numpy as np
import torch

from shortcut_probe.probes.separability import assign_folds
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Run

FOLDS = 5


def cue_expert(labels: np.ndarray, cues: np.ndarray, fold_of: np.ndarray, clip: float) -> np.ndarray:
    """[rows, classes]: P(label | cue) if the classes were equally common, counted on the other folds."""
    values = np.unique(cues, return_inverse=True)[1]
    counts = np.zeros((fold_of.max() + 1, values.max() + 1, labels.max() + 1))
    np.add.at(counts, (fold_of, values, labels), 1)
    others = counts.sum(0) - counts
    likelihood = (others / np.maximum(others.sum(1, keepdims=True), 1))[fold_of, values]
    likelihood[likelihood.sum(1) == 0] = 1  # a value that no other fold has says nothing
    return np.clip(likelihood / likelihood.sum(1, keepdims=True), clip, 1 - clip)


class ProductOfExperts(Method):
    def __init__(self, run: Run, clip: float) -> None:
        super().__init__(run)
        assert run.train.attributes is not None
        fold_of = assign_folds(np.arange(len(run.train.labels)), FOLDS, run.seed)
        self.clip, self.expert = clip, cue_expert(run.train.labels, run.train.attributes, fold_of, clip)

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        absent = logits.shape[1] - self.expert.shape[1]  # last classes that no training row has
        expert = np.pad(self.expert[rows], ((0, 0), (0, absent)), constant_values=self.clip)
        return super().loss(logits + self.tensor(np.log(expert)), labels, rows)
