"""Kernel ridge regression on a text's words and its sentence vector.

It has a closed form, which also gives each fitted row's leave-one-out score. So labelled and unlabelled rows
get comparable scores, and one matrix inverse serves for every cue. `TextEvidence` uses that to read what the
rest of a text says about its label, apart from a cue.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.linalg import inv
from sklearn.feature_extraction.text import TfidfVectorizer

from shortcut_probe.cues.cue import BOTH, Cue, texts_of
from shortcut_probe.cues.text.embeddings import load_encoder
from shortcut_probe.cues.text.tokens import tokens_of, words_of

PENALTY = 1.0
VECTOR_WEIGHT = 0.5  # the mean squared length of a centred sentence vector. A text's TF-IDF words have 1.
BLOCK_ROWS = 500


class TextKernel:
    """A linear kernel between any texts and the first `known` of the `texts` that it is built from.

    All of `texts` go into the TF-IDF vocabulary. `encoder` names the model that gives the sentence vectors.
    """

    def __init__(self, texts: pl.Series, known: int, encoder: str) -> None:
        self._encoder = load_encoder(encoder)
        vectors = self._encoder.vectors(texts.head(known))
        self._mean = vectors.mean(0)
        mean_squared_length = np.mean(np.sum((vectors - self._mean) ** 2, 1))
        self._scale = np.sqrt(VECTOR_WEIGHT / (mean_squared_length + 1e-9))
        self._tfidf = TfidfVectorizer(analyzer=words_of, sublinear_tf=True, dtype=np.float32)
        self._tfidf.fit([*tokens_of(texts).to_list(), ["0"]])  # the extra word avoids an empty vocabulary
        self._known_vectors, self._known_words = self._features(texts.head(known))

    def __call__(self, texts: pl.Series) -> np.ndarray:
        """Return the kernel, as [texts, known texts]."""
        vectors, words = self._features(texts)
        kernel = vectors @ self._known_vectors.T
        for start in range(0, len(texts), BLOCK_ROWS):  # in blocks, since the sparse product is nearly dense
            block = slice(start, start + BLOCK_ROWS)
            kernel[block] += (words[block] @ self._known_words.T).toarray()
        return np.asarray(kernel)

    def times(self, texts: pl.Series, weights: np.ndarray) -> np.ndarray:
        """Return the kernel of these texts times `weights`, without building the kernel."""
        vectors, words = self._features(texts)
        from_vectors = vectors @ (self._known_vectors.T @ weights)
        return np.asarray(from_vectors + words @ (self._known_words.T @ weights))

    def _features(self, texts: pl.Series) -> tuple[np.ndarray, Any]:
        """Return the texts' scaled sentence vectors, and the sparse TF-IDF matrix of their words."""
        vectors = (self._encoder.vectors(texts) - self._mean) * self._scale
        return vectors, self._tfidf.transform(tokens_of(texts).to_list())


def penalised_inverse(kernel: np.ndarray) -> np.ndarray:
    """Return the inverse of a square kernel with the ridge penalty added to its diagonal."""
    return np.asarray(inv(kernel + PENALTY * np.eye(len(kernel), dtype=np.float32), overwrite_a=True))


@dataclass(frozen=True)
class GroupedRidge:
    """A kernel ridge regression in which each group of rows has an unpenalised intercept of its own.

    The scores leave the intercepts out, so they hold only what the text adds to knowing the row's group.
    """

    left_out: np.ndarray  # [rows, targets]: each row's score from a fit on all the other rows
    weights: np.ndarray  # [rows, targets]: the dual coefficients
    means: np.ndarray  # [groups, targets]: the intercepts

    @classmethod
    def fit(cls, inverse: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> "GroupedRidge":
        """Fit `targets`, of shape [rows, targets], given the `penalised_inverse` of the rows' kernel."""
        membership = (groups[:, None] == np.unique(groups)).astype(np.float32)  # [rows, groups]
        targets = targets.astype(np.float32)
        # The intercepts come from generalised least squares, and the kernel fits what they leave.
        solved = inverse @ membership
        covariance = np.linalg.pinv(membership.T @ solved)
        means = covariance @ (solved.T @ targets)
        weights = inverse @ targets - solved @ means
        # A row's leave-one-out residual is its weight over its entry in this diagonal.
        diagonal = (np.diag(inverse) - np.sum(solved @ covariance * solved, 1)).clip(1e-6)
        left_out = targets - weights / diagonal[:, None] - membership @ means
        return cls(left_out, weights, means)

    def scores(self, kernel: np.ndarray) -> np.ndarray:
        """Score each row of the kernel. Its first rows must be the fitted ones, which get `left_out`."""
        return np.vstack([self.left_out, kernel[len(self.weights) :] @ self.weights]).astype(float)


class TextEvidence:
    """Scores for what each text says about its label, for labelled rows and production's alike.

    Its rows are those of --data, then the training rows that --data lacks, and then production's. The first
    two parts are the labelled rows. `is_same_kind` is false if production is another kind of text, about
    whose labels the scores then say little.
    """

    def __init__(
        self,
        data: pl.DataFrame,
        train: pl.DataFrame,
        production: pl.DataFrame,
        encoder: str,
        is_same_kind: bool,
    ) -> None:
        train = train.filter(~texts_of(train, BOTH).is_in(texts_of(data, BOTH).implode()))
        self.is_same_kind = is_same_kind
        self.data_rows = len(data)
        self.labels = np.concatenate([data["label"], train["label"]])
        self._tables = [rows for rows in (data, train, production) if len(rows)]
        texts = self.texts(BOTH)
        self._kernel = TextKernel(texts, len(self.labels), encoder)(texts)
        self._inverse = penalised_inverse(self._kernel[: len(self.labels)])

    def texts(self, field: str) -> pl.Series:
        """Return one text field of every row."""
        return pl.concat(texts_of(rows, field).alias("") for rows in self._tables)

    def scores(self, targets: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Fit `targets`, of shape [labelled rows, targets], and return scores of shape [all rows, targets].

        `groups` has an entry for every row, such as whether it has a cue. Each group's mean is taken out.
        """
        return GroupedRidge.fit(self._inverse, targets, groups[: len(targets)]).scores(self._kernel)

    @cached_property
    def _data_inverse(self) -> np.ndarray:
        return penalised_inverse(self._kernel[: self.data_rows, : self.data_rows])

    def detect(self, cue: Cue) -> np.ndarray:
        """Return a mask of the rows that have the cue.

        If the cue is a column that some table lacks, it is predicted from the text by a fit on --data. That
        is done for every row, so that the tables stay comparable.
        """
        if all(map(cue.can_detect, self._tables)):
            return np.concatenate([cue.detect(rows) for rows in self._tables])
        in_data = cue.detect(self._tables[0])
        ridge = GroupedRidge.fit(self._data_inverse, in_data[:, None], np.zeros(self.data_rows))
        predicted = ridge.scores(self._kernel[:, : self.data_rows]) + ridge.means
        return np.asarray(predicted).ravel() > 0.5
