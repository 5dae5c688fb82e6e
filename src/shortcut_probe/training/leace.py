"""Erasing the cue from what the head reads (LEACE; Belrose et al., 2023), and refitting the head."""

from dataclasses import replace

import numpy as np
import torch
from concept_erasure import LeaceEraser

from shortcut_probe.training.refit import Head, Refit


def erase(features: np.ndarray, cues: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The matrix P with which every value of the cue has the same mean of `features @ P`.

    It is fitted on equal groups: where the cue predicts the label, erasing one erases both.
    """
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    rows = np.concatenate([group[: min(map(len, members))] for group in members])
    one_hot = cues[rows, None] == np.unique(cues)
    x, z = (torch.tensor(array, dtype=torch.float64) for array in (features[rows], one_hot))
    # Without centring, it folds into a head that has no bias. The trace limit would leave some of the cue.
    return LeaceEraser.fit(x, z, affine=False, constrain_cov_trace=False, svd_tol=1e-6).P.T.numpy()


class ErasedRefit(Refit):
    def fit(self, strengths: tuple[float, ...]) -> list[Head]:
        projection = erase(self.features, self.cues, self.groups)
        heads = Refit.fit(replace(self, features=self.features @ projection), strengths)
        return [replace(head, weights=(head.weights @ projection.T).astype(np.float32)) for head in heads]
