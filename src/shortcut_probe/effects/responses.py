"""A model's scores on a set of rows, each computed on the same bootstrap resamples of those rows.

Because the resamples are shared, any two scores can be subtracted to give a paired difference. That holds
for the same rows with and without an edit, and for two models that are given the same rows and seed.

The bootstrap is Bayesian: each resample gives every row a random positive weight, so no small group ever
comes up empty. Related rows, which have the same `split_group`, share their weight.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.effects.contrasts import CELLS
from shortcut_probe.effects.scored import texts_in
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.tokenizing import Texts
from shortcut_probe.stats import Draws

RESAMPLES = 1000


class Responses:
    """A model's answers for some rows, and its scores on them in percent.

    Every table that is passed to a method must hold some of `rows`, edited or not. `names` gives the model's
    name for each of the rows' labels, where that differs. Accuracy and F1 count each row by its `weight`, if
    the table has that column, as a contrast's does.
    """

    def __init__(
        self, model: CachedPredictor, rows: pl.DataFrame, seed: int, names: Mapping[str, str] | None = None
    ) -> None:
        self.model = model
        self.rows = rows
        self.labels = rows["label"].unique().sort().to_list()
        model_names = [(names or {}).get(label, label) for label in self.labels]
        self._allowed = allowed_answers(model_names, model.predictor.labels)  # [labels, the model's classes]
        self._answers: dict[Texts, int] = {}
        self._split_groups = np.unique(rows["split_group"].to_numpy())
        shape = (len(self._split_groups), 1 + RESAMPLES)
        self._resample_weights = np.random.default_rng(seed).standard_exponential(shape)
        self._resample_weights[:, 0] = 1  # the first draw is the rows as they are

    def predicted(self, rows: pl.DataFrame) -> np.ndarray:
        """Return the number of the class that the model gives each row. No text is asked about twice."""
        texts = texts_in(rows)
        new = [text for text in texts if text not in self._answers]
        if new:
            answers = self.model.predict(new, "Measuring").logits.argmax(1)
            self._answers.update(zip(new, answers, strict=True))
        return np.array([self._answers[text] for text in texts], dtype=int)

    def correct(self, rows: pl.DataFrame) -> np.ndarray:
        """Return a mask of the rows that the model gets right."""
        return self._allowed[self._label_numbers(rows), self.predicted(rows)]

    def accuracy(self, rows: pl.DataFrame) -> Draws:
        """Return the percentage of the rows that the model gets right."""
        return self._percentage(rows, self.correct(rows), "weight")

    def f1(self, rows: pl.DataFrame) -> Draws:
        """Return the macro F1. Unlike accuracy, it is low for a model that always gives one answer."""
        is_true = np.eye(len(self.labels))[self._label_numbers(rows)]
        is_predicted = self._allowed[:, self.predicted(rows)].T
        hits = self._resampled_sums(rows, is_true * is_predicted, "weight")
        true_and_predicted = self._resampled_sums(rows, is_true + is_predicted, "weight")
        return Draws(100 * (2 * hits / true_and_predicted.clip(1e-9)).mean(1), rows["row"].n_unique())

    def flips(self, pairs: pl.DataFrame) -> Draws:
        """Return how often an edit changes the answer. `pairs` has all rows with it, then all without it."""
        with_edit, without_edit = self.predicted(pairs).reshape(2, -1)
        return self._percentage(pairs.head(len(with_edit)), with_edit != without_edit)

    def by_agreement(self, rows: pl.DataFrame) -> tuple[Draws, Draws]:
        """Return the accuracy where a cue points at the true label, and where it points away from it.

        The rows are a contrast's. Each figure is the plain mean of two cells, one with the cue and one
        without, so that a model which merely favours one label has no gap. If all rows have one label, each
        figure has only one cell.
        """
        in_cell = cell_masks(rows)
        counted = np.hstack([in_cell * self.correct(rows)[:, None], in_cell])
        hits, totals = np.hsplit(self._resampled_sums(rows, counted, "match"), 2)
        sizes = in_cell.sum(0)

        def mean_of_cells(*numbers: int) -> Draws:
            cells = [cell for cell in numbers if sizes[cell]] or list(numbers)
            accuracies = 100 * hits[:, cells] / totals[:, cells]  # [draws, cells]
            deciding_rows = len(cells) * int(sizes[cells].min())
            return Draws(accuracies.mean(1), int(sizes[cells].sum()), deciding_rows)

        return mean_of_cells(0, 1), mean_of_cells(2, 3)

    def gap(self, rows: pl.DataFrame) -> Draws:
        """Return by how many points the model is more accurate where the cue points at the true label."""
        agrees, conflicts = self.by_agreement(rows)
        return replace(agrees - conflicts, rows=rows["row"].n_unique())

    def _label_numbers(self, rows: pl.DataFrame) -> np.ndarray:
        return rows["label"].cast(pl.Enum(self.labels)).to_physical().to_numpy()

    def _percentage(self, rows: pl.DataFrame, hits: np.ndarray, weight: str = "") -> Draws:
        """Return the percentage of `hits` [rows] that are true. Edits of one row count as one in `rows`."""
        sums = self._resampled_sums(rows, np.column_stack([hits, np.ones(len(rows))]), weight)
        return Draws(100 * sums[:, 0] / sums[:, 1], rows["row"].n_unique())

    def _resampled_sums(self, rows: pl.DataFrame, values: np.ndarray, weight: str) -> np.ndarray:
        """Sum `values` [rows, columns] under each resample's weights, and return [draws, columns].

        `weight` names a column of further weights. If the table lacks it, the rows count equally.
        """
        if weight in rows:
            values = values * rows[weight].to_numpy()[:, None]
        places = np.searchsorted(self._split_groups, rows["split_group"].to_numpy())
        used, members = np.unique(places, return_inverse=True)
        sums_by_split_group = np.array([np.bincount(members, column) for column in values.T])
        return np.asarray(sums_by_split_group @ self._resample_weights[used]).T


def cell_masks(rows: pl.DataFrame) -> np.ndarray:
    """Return [rows, 4], which says for each of a contrast's rows which of the `CELLS` it is in."""
    sides = rows["side"].to_numpy()
    cues = rows["cue"].to_numpy()
    return np.column_stack([(sides == side) & (cues == cue) for side, cue in CELLS])
