"""What the rest of a text says about its label, with a cue held apart."""

from functools import cached_property

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, Cue, texts_of
from shortcut_probe.production.ridge import GroupedRidge, TextKernel, penalised_inverse

MAX_DATA_ROWS = 2000  # the work grows with the cube of the labelled rows


class TextEvidence:
    """Its rows are --data's, training rows, and then production's. It scores each labelled row without that
    row, as it scores an unlabelled one.

    `applies` is false if production is another kind of text, about whose labels the scores say little.
    """

    def __init__(
        self, data: pl.DataFrame, train: pl.DataFrame, new: pl.DataFrame, encoder: str, applies: bool
    ) -> None:
        self.applies = applies
        train = train.filter(~texts_of(train, BOTH).is_in(texts_of(data, BOTH).implode()))
        self._tables, self.data_rows = [rows for rows in (data, train, new) if len(rows)], len(data)
        self.labels = np.concatenate([data["label"], train["label"]])
        texts, known = self.texts(BOTH), len(self.labels)
        self._kernel = TextKernel(texts, known, encoder)(texts)
        self._inverse = penalised_inverse(self._kernel[:known])

    def texts(self, field: str) -> pl.Series:
        return pl.concat(texts_of(rows, field).alias("") for rows in self._tables)

    def scores(self, targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """[rows, targets], for `targets` [labelled rows, targets]. Each group's own mean is not in them."""
        return GroupedRidge.fit(self._inverse, targets, groups[: len(targets)]).scores(self._kernel)

    @cached_property
    def _data_inverse(self) -> np.ndarray:
        return penalised_inverse(self._kernel[: self.data_rows, : self.data_rows])

    def detect(self, cue: Cue) -> np.ndarray:
        """Where some rows lack a cue's column, it is read from the text in all, so that they are alike."""
        if all(map(cue.can_detect, self._tables)):
            return np.concatenate([cue.detect(rows) for rows in self._tables])
        ridge = GroupedRidge.fit(
            self._data_inverse, cue.detect(self._tables[0])[:, None], np.zeros(self.data_rows)
        )
        return np.asarray(ridge.scores(self._kernel[:, : self.data_rows]) + ridge.means).ravel() > 0.5
