"""Labelled rows with a model's predictions."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.models.predictor import Predictions
from shortcut_probe.training.refit import Head, refit_head


@dataclass(frozen=True)
class Scored:
    rows: pl.DataFrame  # with `label`, and a positive `split_group`: rows that stay on one side of any split
    allowed: np.ndarray  # [rows, labels]: which predictions are correct
    predictions: Predictions

    @property
    def predicted(self) -> np.ndarray:
        return self.predictions.logits.argmax(1)

    @property
    def split_groups(self) -> np.ndarray:
        return self.rows["split_group"].to_numpy()

    def correct(self, head: Head | None = None) -> np.ndarray:
        """A mask of the rows that the model gets right, with its own head or with another."""
        predicted = head.predict(self.predictions.head_features) if head else self.predicted
        return self.allowed[np.arange(len(predicted)), predicted]

    @property
    def targets(self) -> np.ndarray:
        """Of the classes that a merged label allows, the one that the model prefers."""
        return np.where(self.allowed, self.predictions.logits, -np.inf).argmax(1)

    def refit(self, groups: np.ndarray, split_groups: np.ndarray, has_bias: bool, seed: int = 0) -> Head:
        return refit_head(self.predictions.head_features, self.targets, groups, split_groups, has_bias, seed)

    def __getitem__(self, which: np.ndarray | slice) -> "Scored":
        rows = np.arange(len(self.rows))[which]
        return Scored(self.rows[rows], self.allowed[rows], self.predictions[rows])

    def __add__(self, other: "Scored") -> "Scored":
        rows, allowed = (
            pl.concat([self.rows, other.rows], how="diagonal"),
            np.vstack([self.allowed, other.allowed]),
        )
        return Scored(rows, allowed, Predictions.joined([self.predictions, other.predictions]))
