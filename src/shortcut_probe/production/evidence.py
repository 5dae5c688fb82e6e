"""What the rest of a text says about its label, with a cue held apart."""

from functools import cached_property

import numpy as np
import polars as pl
from scipy.linalg import inv
from sklearn.feature_extraction.text import TfidfVectorizer

from shortcut_probe.cues.cue import BOTH, Cue, texts_of
from shortcut_probe.cues.encoder import load_encoder
from shortcut_probe.cues.rules import Column
from shortcut_probe.cues.tokens import tokens_of, words_of
from shortcut_probe.data.reading.labelled import other_columns

MAX_DATA_ROWS = 2000  # the work grows with the cube of the labelled rows
PENALTY, VECTOR_WEIGHT = 1.0, 0.5


class TextEvidence:
    """A kernel ridge regression on words and sentence vectors. Its rows are --data's, training rows, and
    then production's. It scores each labelled row without that row, as it scores an unlabelled one.
    """

    def __init__(self, data: pl.DataFrame, train: pl.DataFrame, new: pl.DataFrame, encoder: str) -> None:
        data = data.head(MAX_DATA_ROWS)
        train = train.filter(~texts_of(train, BOTH).is_in(texts_of(data, BOTH).implode()))
        self._tables, self.data_rows = [rows for rows in (data, train, new) if len(rows)], len(data)
        self.labels = np.concatenate([data["label"], train["label"]])
        texts, known = pl.concat(texts_of(rows, BOTH).alias("") for rows in self._tables), len(self.labels)
        vectors = load_encoder(encoder).vectors(texts)
        vectors -= vectors[:known].mean(0)
        vectors *= np.sqrt(VECTOR_WEIGHT / (np.mean(np.sum(vectors[:known] ** 2, 1)) + 1e-9))
        counter = TfidfVectorizer(analyzer=words_of, sublinear_tf=True, dtype=np.float32)
        words = counter.fit_transform([*tokens_of(texts).to_list(), ["0"]])[:-1]
        self._kernel = vectors @ vectors[:known].T
        for start in range(0, len(texts), 500):  # in parts, since the sparse product is nearly dense
            self._kernel[start : start + 500] += (words[start : start + 500] @ words[:known].T).toarray()
        self._inverse = _inverse(self._kernel[:known])

    def scores(self, targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """[rows, targets], for `targets` [labelled rows, targets]. Each group's own mean is not in them."""
        members = (groups[: len(targets), None] == np.unique(groups)).astype(np.float32)
        return _fitted(self._kernel, self._inverse, targets.astype(np.float32), members)[0]

    @cached_property
    def _data_inverse(self) -> np.ndarray:
        return _inverse(self._kernel[: self.data_rows, : self.data_rows])

    def detect(self, cue: Cue) -> np.ndarray:
        """Where some rows lack a cue's column, it is read from the text in all, so that they are alike."""
        if not isinstance(cue, Column) or all(_has(rows, cue.column) for rows in self._tables):
            return np.concatenate([cue.detect(rows) for rows in self._tables])
        has, kernel = cue.detect(self._tables[0])[:, None], self._kernel[:, : self.data_rows]
        scores, mean = _fitted(kernel, self._data_inverse, has, np.ones_like(has, np.float32))
        return np.asarray(scores + mean).ravel() > 0.5


def _has(rows: pl.DataFrame, column: str) -> bool:
    return column in (others := other_columns(rows)) and (rows[others[column]] != "").any()


def _inverse(kernel: np.ndarray) -> np.ndarray:
    return np.asarray(inv(kernel + PENALTY * np.eye(len(kernel), dtype=np.float32), overwrite_a=True))


def _fitted(
    kernel: np.ndarray, inverse: np.ndarray, targets: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scores, and the groups' means, which have no penalty."""
    solved = inverse @ members
    between = np.linalg.pinv(members.T @ solved)
    means = between @ (solved.T @ targets)
    weights = inverse @ targets - solved @ means
    diagonal = (np.diag(inverse) - np.sum(solved @ between * solved, 1)).clip(1e-6)
    left_out = targets - weights / diagonal[:, None] - members @ means
    return np.vstack([left_out, kernel[len(targets) :] @ weights]).astype(float), means
