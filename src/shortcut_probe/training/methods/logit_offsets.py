"""Product of experts and logit adjustment: two methods that add the cue's evidence to the logits in training.

The *cue* is the feature of a text that could serve as a shortcut. Since the offsets already predict what
the cue can, the model gains nothing by learning it. After training, the model predicts without the offsets.
"""

import numpy as np
import torch

from shortcut_probe.probes.separability import assign_folds
from shortcut_probe.stats import cue_log_odds, value_numbers
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Run

EXPERT_FOLDS = 5


def cue_expert(labels: np.ndarray, cues: np.ndarray, fold_of: np.ndarray, clip: float) -> np.ndarray:
    """Return P(label | cue) for each row, as [rows, classes], as if all classes were equally common.

    The probabilities come from counting, out of fold: `fold_of` gives each row's fold, and only the other
    folds' rows count. They are clipped to lie between `clip` and 1 - `clip`.
    """
    cue_values = value_numbers(cues)
    counts = np.zeros((fold_of.max() + 1, cue_values.max() + 1, labels.max() + 1))  # [folds, values, classes]
    np.add.at(counts, (fold_of, cue_values, labels), 1)
    other_folds = counts.sum(0) - counts
    class_sizes = other_folds.sum(1, keepdims=True)
    likelihood = (other_folds / np.maximum(class_sizes, 1))[fold_of, cue_values]  # P(cue | label)
    likelihood[likelihood.sum(1) == 0] = 1  # a value that no other fold has says nothing about the label
    return np.clip(likelihood / likelihood.sum(1, keepdims=True), clip, 1 - clip)


class _WithOffsets(Method):
    """Trains on the model's logits plus offsets, which a subclass sets for each training row."""

    offsets: np.ndarray  # [rows, classes]. It lacks the model's last classes if no training row has them.
    missing_class_offset = 0.0  # for those classes

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        """Return each row's cross-entropy after its offsets are added to its logits."""
        missing = logits.shape[1] - self.offsets.shape[1]
        offsets = np.pad(
            self.offsets[rows], ((0, 0), (0, missing)), constant_values=self.missing_class_offset
        )
        return super().loss(logits + self.tensor(offsets), labels, rows)


class ProductOfExperts(_WithOffsets):
    """Trains the product of the model's probabilities and a cue-only model's (Clark et al., 2019)."""

    def __init__(self, run: Run, clip: float) -> None:
        super().__init__(run)
        assert run.train.attributes is not None
        fold_of = assign_folds(np.arange(len(run.train.labels)), EXPERT_FOLDS, run.seed)
        self.expert = cue_expert(run.train.labels, run.train.attributes, fold_of, clip)
        self.offsets = np.log(self.expert)
        self.missing_class_offset = np.log(clip)


class LogitAdjustment(_WithOffsets):
    """Adds `strength` times log P(label | cue) - log P(label) to the logits (after Menon et al., 2021)."""

    def __init__(self, run: Run, strength: float) -> None:
        super().__init__(run)
        assert run.train.attributes is not None
        self.offsets = strength * cue_log_odds(run.train.labels, run.train.attributes)
