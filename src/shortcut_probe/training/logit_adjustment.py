"""Logit adjustment (Menon et al., 2021) by the cue: its odds are added in training, and left out after."""

import numpy as np
import torch

from shortcut_probe.stats import cue_log_odds
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Run


class LogitAdjustment(Method):
    def __init__(self, run: Run, strength: float) -> None:
        super().__init__(run)
        assert run.train.attributes is not None
        self.offsets = strength * cue_log_odds(run.train.labels, run.train.attributes)

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        absent = logits.shape[1] - self.offsets.shape[1]  # last classes that no training row has
        offsets = np.pad(self.offsets[rows], ((0, 0), (0, absent)))
        return super().loss(logits + self.tensor(offsets), labels, rows)
