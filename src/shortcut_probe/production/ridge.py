"""Kernel ridge regression on a text's words and its sentence vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.linalg import inv
from sklearn.feature_extraction.text import TfidfVectorizer

from shortcut_probe.cues.encoder import load_encoder
from shortcut_probe.cues.tokens import tokens_of, words_of

PENALTY, VECTOR_WEIGHT, BLOCK = 1.0, 0.5, 500
Features = tuple[np.ndarray, Any]  # sentence vectors, and a sparse matrix of words


class TextKernel:
    """Between any texts and the first `known` of these."""

    def __init__(self, texts: pl.Series, known: int, encoder: str) -> None:
        self._encoder = load_encoder(encoder)
        vectors = self._encoder.vectors(texts.head(known))
        self._mean = vectors.mean(0)
        self._scale = np.sqrt(VECTOR_WEIGHT / (np.mean(np.sum((vectors - self._mean) ** 2, 1)) + 1e-9))
        self._counter = TfidfVectorizer(analyzer=words_of, sublinear_tf=True, dtype=np.float32)
        self._counter.fit([*tokens_of(texts).to_list(), ["0"]])
        self._known = self._features(texts.head(known))

    def __call__(self, texts: pl.Series) -> np.ndarray:
        (vectors, words), (known_vectors, known_words) = self._features(texts), self._known
        kernel = vectors @ known_vectors.T
        for start in range(0, len(texts), BLOCK):  # in parts, since the sparse product is nearly dense
            kernel[start : start + BLOCK] += (words[start : start + BLOCK] @ known_words.T).toarray()
        return np.asarray(kernel)

    def times(self, texts: pl.Series, weights: np.ndarray) -> np.ndarray:
        """Their kernel times the weights, without building it."""
        pairs = zip(self._features(texts), self._known, strict=True)
        return np.asarray(sum(own @ (known.T @ weights) for own, known in pairs))

    def _features(self, texts: pl.Series) -> Features:
        vectors = (self._encoder.vectors(texts) - self._mean) * self._scale
        return vectors, self._counter.transform(tokens_of(texts).to_list())


def penalised_inverse(kernel: np.ndarray) -> np.ndarray:
    return np.asarray(inv(kernel + PENALTY * np.eye(len(kernel), dtype=np.float32), overwrite_a=True))


@dataclass(frozen=True)
class GroupedRidge:
    """Each group has a mean of its own, with no penalty. The scores do not hold it."""

    left_out: np.ndarray  # [rows, targets]: each row's score, had it not been fitted on
    weights: np.ndarray  # [rows, targets]
    means: np.ndarray  # [groups, targets]

    @classmethod
    def fit(cls, inverse: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> "GroupedRidge":
        members, targets = (
            (groups[:, None] == np.unique(groups)).astype(np.float32),
            targets.astype(np.float32),
        )
        solved = inverse @ members
        between = np.linalg.pinv(members.T @ solved)
        means = between @ (solved.T @ targets)
        weights = inverse @ targets - solved @ means
        diagonal = (np.diag(inverse) - np.sum(solved @ between * solved, 1)).clip(1e-6)
        return cls(targets - weights / diagonal[:, None] - members @ means, weights, means)

    def scores(self, kernel: np.ndarray) -> np.ndarray:
        """The kernel's first rows are those that it was fitted on."""
        return np.vstack([self.left_out, kernel[len(self.weights) :] @ self.weights]).astype(float)
