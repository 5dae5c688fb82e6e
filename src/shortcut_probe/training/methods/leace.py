"""Erasing the cue from what a model's head reads (LEACE; Belrose et al., 2023), and refitting the head.

The *cue* is the feature of a text that could serve as a shortcut, the *head* is the last linear layer, and a
*group* is the rows that share a label and a value of the cue. No other layer is trained.
"""

from dataclasses import replace

import numpy as np
import torch
from concept_erasure import LeaceEraser

from shortcut_probe.training.refit import Head, Refit


def erasing_projection(features: np.ndarray, cues: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the square matrix P with which every value of the cue has the same mean of `features @ P`.

    `features` is [rows, features], and the other arrays are [rows]. P is fitted on equally many rows of each
    group, because on rows where the cue predicts the label, erasing the cue would erase the label too.
    """
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    smallest = min(len(group) for group in members)
    rows = np.concatenate([group[:smallest] for group in members])
    one_hot_cues = cues[rows, None] == np.unique(cues)
    eraser = LeaceEraser.fit(
        torch.tensor(features[rows], dtype=torch.float64),
        torch.tensor(one_hot_cues, dtype=torch.float64),
        affine=False,  # without centring, the erasure can be folded into a head that has no bias
        constrain_cov_trace=False,  # this limit would leave some of the cue
        svd_tol=1e-6,
    )
    return eraser.P.T.numpy()


class ErasedRefit(Refit):
    """A head refit on features from which the cue has been erased."""

    def fit(self, strengths: tuple[float, ...]) -> list[Head]:
        """Return one head for each value of C. Each includes the erasure, so it reads unchanged features."""
        projection = erasing_projection(self.features, self.cues, self.groups)
        erased = replace(self, features=self.features @ projection)
        heads = Refit.fit(erased, strengths)
        return [replace(head, weights=(head.weights @ projection.T).astype(np.float32)) for head in heads]
