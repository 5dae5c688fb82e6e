"""Does a word's meaning explain why it predicts the label? An honest word's neighbours predict it too."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from shortcut_probe.cues.embeddings import embeddings_for
from shortcut_probe.cues.lexicon import SURE_Z, Lexicon
from shortcut_probe.cues.tokens import spaced, words_of

MAX_WORDS, FULL_WEIGHT_ROWS = 20_000, 30
DIRECTION_PENALTY, RELEVANCE_PENALTY = 3.0, 10.0


class Ridge:
    """A weighted ridge regression that can leave words out. Predictions are in standard deviations."""

    def __init__(
        self, features: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float
    ) -> None:
        self.features, self.weighted = features, features * weights[:, None]
        self.targets = targets - np.average(targets, 0, weights)
        self.inverse = np.linalg.inv(self.weighted.T @ features + penalty * np.eye(features.shape[1]))
        self.moments = self.weighted.T @ self.targets
        self.coefficients = self.inverse @ self.moments
        leverage = ((self.weighted @ self.inverse) * features).sum(1, keepdims=True)
        each_left_out = (features @ self.coefficients - leverage * self.targets) / (1 - leverage)
        self.scale = each_left_out.std(0) + 1e-9
        self.each_left_out = each_left_out / self.scale

    def without(self, words: list[int], vector: np.ndarray) -> np.ndarray:
        """By Woodbury's identity, which spares a new inverse."""
        weighted, features = self.weighted[words].T, self.features[words]
        solved, moved = self.inverse @ vector, self.inverse @ weighted
        solved = solved + moved @ np.linalg.solve(np.eye(len(words)) - features @ moved, features @ solved)
        return solved @ (self.moments - weighted @ self.targets[words]) / self.scale


@dataclass(frozen=True)
class Explanation:
    direction: float  # how far similar words lean toward the same label, in standard deviations
    relevance: float  # how far they lean toward any label. Opposites are similar, so this is the steadier.
    name: float  # the cosine with the nearest word of the label's name
    kin: float  # the cosine with the nearest other word that surely predicts a label

    @property
    def suspicion(self) -> float:
        return float(_suspicion(self.direction, self.relevance))


def _suspicion(direction: Any, relevance: Any) -> Any:
    """From 0 to 1. It is high where similar words say little about the label."""
    return ndtr(-(direction + 3 * relevance) / 4)


class Meaning:
    def __init__(self, lexicon: Lexicon, label_names: Sequence[str]) -> None:
        self.lexicon, self.embeddings, self.label_names = lexicon, embeddings_for(lexicon.words), label_names
        rows, excess = lexicon.rows[:MAX_WORDS], lexicon.excess[:MAX_WORDS]
        self.centre = self.embeddings.vectors(lexicon.words[:MAX_WORDS]).mean(0)
        self.vectors = self.vectors_of(lexicon.words[:MAX_WORDS])
        weights = np.minimum(rows / FULL_WEIGHT_ROWS, 1) + 1e-6
        chi_squared = (excess**2 / (np.outer(rows, lexicon.shares) + 1e-9)).sum(1) / (len(label_names) - 1)
        strength = (chi_squared - 1).clip(max=15) / (rows + 10)
        self._direction = Ridge(self.vectors, lexicon.lean[:MAX_WORDS], weights, DIRECTION_PENALTY)
        self._relevance = Ridge(self.vectors, strength[:, None], weights, RELEVANCE_PENALTY)

    def vectors_of(self, words: Sequence[str]) -> np.ndarray:
        vectors = self.embeddings.vectors(words) - self.centre
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)

    def explain(self, terms: Sequence[str], label: int, others: Sequence[str] = ()) -> Explanation:
        """For a word, a phrase or a pool of them, with their words and `others` left out of the fit."""
        vectors = self.vectors_of([word for term in terms for word in words_of(term.split())] or [""])
        vector = vectors.mean(0) / (np.linalg.norm(vectors.mean(0)) + 1e-9)
        own = [word for word in self.lexicon.columns([*terms, *others]) if word < MAX_WORDS]
        name = re.sub(r"_|(?<=[a-z])(?=[A-Z])|^LABEL_", " ", self.label_names[label])
        words = [word for word in words_of(spaced(name).split()) if not word.isdigit()]
        predicts = self.lexicon.z[:MAX_WORDS].max(1) > SURE_Z
        predicts[own] = False
        return Explanation(
            float(self._direction.without(own, vector)[label]),
            float(self._relevance.without(own, vector)[0]),
            float((self.vectors_of(words) @ vector).max()) if words else 0.0,
            float((self.vectors[predicts] @ vector).max(initial=0)),
        )

    def suspicion(self, words: Sequence[str], labels: np.ndarray) -> np.ndarray:
        """For each word with the label that it predicts."""
        places = np.array([self.lexicon.index.get(word, MAX_WORDS) for word in words])
        vectors, is_fitted = self.vectors_of(words), places < MAX_WORDS
        scores = []
        for ridge, targets in ((self._direction, labels), (self._relevance, np.zeros_like(labels))):
            found = (vectors * (ridge.coefficients / ridge.scale).T[targets]).sum(1)
            found[is_fitted] = ridge.each_left_out[places[is_fitted], targets[is_fitted]]
            scores.append(found)
        return _suspicion(*scores)
