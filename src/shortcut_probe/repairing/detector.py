"""A better detector for a cue. A rough one's mistakes fall mostly among the few rows that conflict."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

from shortcut_probe.cues.cue import Cue
from shortcut_probe.production.ridge import GroupedRidge, TextKernel, penalised_inverse

ROUNDS, WEAK_PENALTY = 2, 100.0


class Detector:
    """Learns a cue from how rows of one label differ, and so not from the label. Rows may have no label."""

    def __init__(self, cue: Cue, rows: pl.DataFrame, encoder: str) -> None:
        self._cue, self._labels = cue, np.unique(labels := _labels_of(rows))
        self._kernel = TextKernel(texts := cue.texts(rows), len(rows), encoder)
        inverse, chances = penalised_inverse(self._kernel(texts)), cue.detect(rows).astype(float)
        seeds = chances > 0.5
        for _ in range(ROUNDS):
            ridge = GroupedRidge.fit(inverse, chances[:, None], labels)
            self._scale = ridge.left_out.std() + 1e-9
            inputs = self._inputs(ridge.left_out[:, 0], labels)
            self._calibration = LogisticRegression(C=WEAK_PENALTY, max_iter=500).fit(inputs, seeds)
            chances = self._calibration.predict_proba(inputs)[:, 1]
            seeds = chances > 0.5 if 0 < np.mean(chances > 0.5) < 1 else seeds
        self._weights, self._scores = ridge.weights[:, 0], dict(zip(texts, ridge.left_out[:, 0], strict=True))

    def chances(self, rows: pl.DataFrame) -> np.ndarray:
        """That each row has the cue. One whose text leaves that in doubt goes with most rows of its label."""
        texts = self._cue.texts(rows)
        if new := [text for text in dict.fromkeys(texts) if text not in self._scores]:
            self._scores |= zip(new, self._kernel.times(pl.Series(new), self._weights), strict=True)
        scores = np.array([self._scores[text] for text in texts])
        return np.asarray(self._calibration.predict_proba(self._inputs(scores, _labels_of(rows)))[:, 1])

    def _inputs(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.column_stack([scores / self._scale, labels[:, None] == self._labels])


def _labels_of(rows: pl.DataFrame) -> np.ndarray:
    """Rows of --labelled have negative numbers. They are production's, so their labels are no guide."""
    label = pl.when(pl.col("row") > 0).then(pl.col("label").cast(pl.String))
    return rows.select(label.fill_null("")).to_series().to_numpy().astype(str)


@dataclass(frozen=True, kw_only=True)
class Sharpened(Cue):
    """A cue that sorts rows into groups, and is never edited."""

    type = "group"
    rough: Cue
    is_exact: bool  # then a detector is needed only for rows that lack the cue's column
    rows: pl.DataFrame = field(compare=False, repr=False)  # to learn it from
    encoder: str

    @cached_property
    def _detector(self) -> Detector:
        return Detector(self.rough, self.rows, self.encoder)

    def degree(self, examples: pl.DataFrame) -> np.ndarray:
        is_known = self.rough.known(examples) & self.is_exact
        chances = np.zeros(len(examples)) if is_known.all() else self._detector.chances(examples)
        if is_known.any():
            chances[is_known] = self.rough.detect(examples.filter(is_known))
        return chances

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.degree(examples) > 0.5
