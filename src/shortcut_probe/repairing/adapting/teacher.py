"""Guessing the labels of production's texts from a few that the user has labelled.

A model learns little from fifty rows, but much from a thousand whose labels are mostly right. The *teacher*
that guesses those is a kernel ridge regression on a text's words and its sentence vector. It has one set of
weights for all rows, and a second for production's alone (Daumé, 2007), so a few labels can overrule the
training rows where production differs.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.linalg import solve

from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.production.ridge import PENALTY, TextKernel


class Teacher:
    """Labels the `unlabelled` rows of production, given any part of the `labelled` ones.

    `model_chances` is the user's model's probability of each label, for the labelled rows and then the
    unlabelled ones. It is a further feature, so that a good model is not taught by a worse one.
    """

    def __init__(
        self,
        train: pl.DataFrame,
        labelled: pl.DataFrame,
        unlabelled: pl.DataFrame,
        model_chances: np.ndarray,
        labels: Sequence[str],
        encoder: str,
    ) -> None:
        self._labels = np.array(labels)
        self._train_rows = len(train)
        self._unlabelled = unlabelled
        true_labels = np.concatenate([train["label"], labelled["label"]])
        self._targets = (true_labels[:, None] == self._labels).astype(np.float32)

        texts = pl.concat(texts_of(rows, BOTH).alias("") for rows in (train, labelled, unlabelled))
        self._kernel = TextKernel(texts, len(true_labels), encoder)(texts) + 1  # the 1 is for an intercept
        # This is a view, so the changes below are made in the kernel. Doubling it gives production's rows
        # their second set of weights.
        among_production = self._kernel[len(train) :, len(train) :]
        among_production *= 2
        centred = model_chances - model_chances.mean(0)
        among_production += centred @ centred[: len(labelled)].T

    def taught_rows(self, is_known: np.ndarray) -> pl.DataFrame:
        """Return the unlabelled rows with guessed labels. Only the labelled rows in the mask are used."""
        known = np.flatnonzero(np.r_[np.ones(self._train_rows, dtype=bool), is_known])
        penalised = self._kernel[np.ix_(known, known)] + PENALTY * np.eye(len(known), dtype=np.float32)
        weights = solve(penalised, self._targets[known], assume_a="pos")
        scores = self._kernel[len(self._targets) :, known] @ weights
        return self._unlabelled.with_columns(label=pl.Series(self._labels[scores.argmax(1)], dtype=pl.String))
