"""A model's scores on rows, each with its draws from one bootstrap of those rows."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.effects.asking import texts_in
from shortcut_probe.effects.contrasts import GROUPS
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.tokenizing import Texts
from shortcut_probe.stats import Draws

RESAMPLES = 1000


class Responses:
    """Any table that it is given holds some of `rows`, edited or not. Two with one seed are paired.

    `names` is the model's name for each of the rows' labels, where that differs.
    """

    def __init__(
        self, model: CachedPredictor, rows: pl.DataFrame, seed: int, names: Mapping[str, str] | None = None
    ) -> None:
        self.model, self.rows, self.labels = model, rows, rows["label"].unique().sort().to_list()
        own = [(names or {}).get(label, label) for label in self.labels]
        self._allowed = allowed_answers(own, model.predictor.labels)
        self._groups, self._answers = np.unique(rows["split_group"].to_numpy()), dict[Texts, int]()
        # The Bayesian bootstrap, in which no group comes up empty. Related rows share their weight.
        self._draws = np.random.default_rng(seed).standard_exponential((len(self._groups), RESAMPLES + 1))
        self._draws[:, 0] = 1

    def predicted(self, rows: pl.DataFrame) -> np.ndarray:
        texts = texts_in(rows)
        if new := [text for text in texts if text not in self._answers]:
            self._answers |= zip(new, self.model.predict(new, "Measuring").logits.argmax(1), strict=True)
        return np.array([self._answers[text] for text in texts], dtype=int)

    def correct(self, rows: pl.DataFrame) -> np.ndarray:
        return self._allowed[self._truth(rows), self.predicted(rows)]

    def accuracy(self, rows: pl.DataFrame, weight: str = "") -> Draws:
        """`weight` names a column, which the rows need not have."""
        return self._share(rows, self.correct(rows), weight)

    def f1(self, rows: pl.DataFrame, weight: str = "") -> Draws:
        """The mean over the labels. Unlike accuracy, it is low for a model that gives one answer."""
        truth = np.eye(len(self.labels))[self._truth(rows)]
        says = self._allowed[:, self.predicted(rows)].T
        hits, both = (self._sums(rows, values, weight) for values in (truth * says, truth + says))
        return Draws(100 * (2 * hits / both.clip(1e-9)).mean(1), rows["row"].n_unique())

    def flips(self, pairs: pl.DataFrame) -> Draws:
        """Of rows that come first with an edit, and then without it."""
        after, before = self.predicted(pairs).reshape(2, -1)
        return self._share(pairs.head(len(after)), after != before)

    def by_agreement(self, rows: pl.DataFrame) -> tuple[Draws, Draws]:
        """Accuracy where the cue points at the true label, and where it does not."""
        side, cue = rows["side"].to_numpy(), rows["cue"].to_numpy()
        members = np.column_stack([(side == is_label) & (cue == has) for is_label, has in GROUPS])
        sums = self._sums(rows, np.hstack([members & self.correct(rows)[:, None], members]), "match")
        parts = [Draws(100 * sums[:, n] / sums[:, n + 4], int(members[:, n].sum())) for n in range(4)]
        agrees, conflicts = (
            Draws((a.values + b.values) / 2, a.rows + b.rows, 2 * min(a.rows, b.rows))
            for a, b in (parts[:2], parts[2:])
        )
        return agrees, conflicts

    def gap(self, rows: pl.DataFrame) -> Draws:
        agrees, conflicts = self.by_agreement(rows)
        gap = agrees - conflicts
        return Draws(gap.values, rows["row"].n_unique(), gap.deciding_rows, is_signed=True)

    def _truth(self, rows: pl.DataFrame) -> np.ndarray:
        return rows["label"].cast(pl.Enum(self.labels)).to_physical().to_numpy()

    def _share(self, rows: pl.DataFrame, hits: np.ndarray, weight: str = "") -> Draws:
        sums = self._sums(rows, np.column_stack([hits, np.ones(len(rows))]), weight)
        return Draws(100 * sums[:, 0] / sums[:, 1], rows["row"].n_unique())

    def _sums(self, rows: pl.DataFrame, values: np.ndarray, weight: str) -> np.ndarray:
        """[draws, columns], of `values` [rows, columns]."""
        values = values * rows[weight].to_numpy()[:, None] if weight in rows else values
        used, members = np.unique(
            np.searchsorted(self._groups, rows["split_group"].to_numpy()), return_inverse=True
        )
        totals = np.array([np.bincount(members, column) for column in values.T])
        return np.asarray(totals @ self._draws[used]).T
