"""Labelled rows together with a model's predictions for them.

A table of rows has the columns `text`, `text_pair` (null for single texts) and `label`. Its `split_group` is
a positive number that related rows share, so that they stay on one side of any split. A label of the data
may stand for several of the model's classes, as "not entailment" does for "neutral" and "contradiction".
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.predictor import Predictions
from shortcut_probe.models.tokenizing import Texts
from shortcut_probe.training.refit import Head, refit_head


@dataclass(frozen=True)
class Scored:
    """Rows with a model's predictions. It can be indexed like an array, and two can be joined with `+`."""

    rows: pl.DataFrame
    allowed: np.ndarray  # [rows, classes]: which of the model's classes are correct for each row
    predictions: Predictions

    @property
    def predicted(self) -> np.ndarray:
        """The number of the class that the model gives each row."""
        return self.predictions.logits.argmax(1)

    @property
    def split_groups(self) -> np.ndarray:
        """For each row, the number that it shares with related rows."""
        return self.rows["split_group"].to_numpy()

    def correct(self, head: Head | None = None) -> np.ndarray:
        """Return a mask of the rows that the model gets right, with its own head or with the given one."""
        predicted = head.predict(self.predictions.head_features) if head else self.predicted
        return self.allowed[np.arange(len(predicted)), predicted]

    @property
    def targets(self) -> np.ndarray:
        """The class to train each row towards. Of several correct ones, it is the model's favourite."""
        return np.where(self.allowed, self.predictions.logits, -np.inf).argmax(1)

    def refit(self, groups: np.ndarray, split_groups: np.ndarray, has_bias: bool, seed: int = 0) -> Head:
        """Fit a new last layer on these rows, giving each of the `groups` [rows] the same weight."""
        return refit_head(self.predictions.head_features, self.targets, groups, split_groups, has_bias, seed)

    def __getitem__(self, which: np.ndarray | slice) -> "Scored":
        rows = np.arange(len(self.rows))[which]
        return Scored(self.rows[rows], self.allowed[rows], self.predictions[rows])

    def __add__(self, other: "Scored") -> "Scored":
        return Scored(
            pl.concat([self.rows, other.rows], how="diagonal"),
            np.vstack([self.allowed, other.allowed]),
            Predictions.joined([self.predictions, other.predictions]),
        )


def score(model: CachedPredictor, rows: pl.DataFrame, name: str = "Inference") -> Scored:
    """Run the model on the rows. `name` is the title of the progress bar."""
    predictions = model.predict(texts_in(rows), name)
    return Scored(rows, allowed_answers(rows["label"], model.predictor.labels), predictions)


def texts_in(rows: pl.DataFrame) -> list[Texts]:
    """Return each row's text and second text, in the form that a model takes."""
    return list(zip(rows["text"].to_list(), rows["text_pair"].to_list(), strict=True))
