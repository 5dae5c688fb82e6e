"""Asking whether a word's meaning explains why it predicts a label.

If "superb" predicts a label through its meaning, then words of similar meaning predict that label too. If a
word predicts it by an accident of the data, they do not. Two ridge regressions on word vectors make this
measurable. Each is asked about a word after that word has been left out of its fit:

    direction   predicts how far a word leans toward each label
    relevance   predicts how strongly a word goes with any label at all
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from shortcut_probe.cues.text.embeddings import embeddings_for
from shortcut_probe.cues.text.lexicon import SURE_Z, Lexicon
from shortcut_probe.cues.text.tokens import normal_form, words_of

MAX_WORDS = 20_000  # the regressions are fitted on this many of the commonest words
FULL_WEIGHT_ROWS = 30  # a word in fewer rows has proportionally less weight in the fit
DIRECTION_PENALTY = 3.0
RELEVANCE_PENALTY = 10.0
MAX_EXCESS_CHI_SQUARED = 15  # a cap, so that a few very strong words do not decide the relevance fit
STRENGTH_PRIOR_ROWS = 10  # imaginary rows, which shrink a rare word's strength toward zero


class Ridge:
    """A weighted ridge regression that can predict as if some words had been left out of its fit.

    `features` is [words, features], `targets` is [words, targets] and `weights` is [words]. Predictions are
    in units of `scale`, the standard deviation of the leave-one-out predictions for each target.
    """

    def __init__(
        self, features: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float
    ) -> None:
        self.features = features
        self.weighted = features * weights[:, None]
        self.targets = targets - np.average(targets, 0, weights)
        self.inverse = np.linalg.inv(self.weighted.T @ features + penalty * np.eye(features.shape[1]))
        self.moments = self.weighted.T @ self.targets
        self.coefficients = self.inverse @ self.moments

        # The diagonal of the hat matrix gives every leave-one-out prediction without a refit.
        leverage = ((self.weighted @ self.inverse) * features).sum(1, keepdims=True)
        leave_one_out = (features @ self.coefficients - leverage * self.targets) / (1 - leverage)
        self.scale = leave_one_out.std(0) + 1e-9
        self.leave_one_out = leave_one_out / self.scale

    def predict_without(self, words: list[int], vector: np.ndarray) -> np.ndarray:
        """Return [targets]: the prediction for a vector, with the words at these positions left out.

        Woodbury's identity corrects the stored inverse, which spares computing a new one.
        """
        weighted = self.weighted[words].T
        features = self.features[words]
        solved = self.inverse @ vector
        update = self.inverse @ weighted
        correction = np.linalg.solve(np.eye(len(words)) - features @ update, features @ solved)
        moments = self.moments - weighted @ self.targets[words]
        return (solved + update @ correction) @ moments / self.scale

    def predict_each(self, vectors: np.ndarray, positions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return [vectors]: each word's prediction for its own target, with that word left out of the fit.

        `positions` are the words' places in the fit, or MAX_WORDS and more for words that were not in it.
        """
        predictions = (vectors * (self.coefficients / self.scale).T[targets]).sum(1)
        is_fitted = positions < MAX_WORDS
        predictions[is_fitted] = self.leave_one_out[positions[is_fitted], targets[is_fitted]]
        return predictions


@dataclass(frozen=True)
class Explanation:
    """How far the meaning of some terms accounts for their link to a label. Higher is better explained."""

    direction: float  # how far similar words lean toward the same label, in standard deviations
    relevance: float  # how far they lean toward any label. Opposites are similar, so this is the steadier.
    name: float  # the cosine with the nearest word of the label's name
    kin: float  # the cosine with the nearest other word that surely predicts a label

    @property
    def suspicion(self) -> float:
        """Return a score from 0 to 1, which is high where similar words say little about the label."""
        return float(_suspicion(self.direction, self.relevance))


def _suspicion(direction: Any, relevance: Any) -> Any:
    """Return the upper normal tail of a mean of the two scores, in which relevance counts three times."""
    return ndtr(-(direction + 3 * relevance) / 4)


class Meaning:
    """The two regressions for one lexicon. `vectors` is [words, features], for the words of the fit."""

    def __init__(self, lexicon: Lexicon, label_names: Sequence[str]) -> None:
        self.lexicon = lexicon
        self.label_names = label_names
        self.embeddings = embeddings_for(lexicon.words)
        words = lexicon.words[:MAX_WORDS]
        self.centre = self.embeddings.vectors(words).mean(0)
        self.vectors = self.vectors_of(words)

        rows = lexicon.rows[:MAX_WORDS]
        weights = np.minimum(rows / FULL_WEIGHT_ROWS, 1) + 1e-6
        self._direction = Ridge(self.vectors, lexicon.lean[:MAX_WORDS], weights, DIRECTION_PENALTY)

        # Pearson's chi-squared per degree of freedom is 1 by chance. A word's strength is the rest, per row.
        expected = np.outer(rows, lexicon.shares) + 1e-9
        chi_squared = (lexicon.excess[:MAX_WORDS] ** 2 / expected).sum(1) / max(len(label_names) - 1, 1)
        strength = (chi_squared - 1).clip(max=MAX_EXCESS_CHI_SQUARED) / (rows + STRENGTH_PRIOR_ROWS)
        self._relevance = Ridge(self.vectors, strength[:, None], weights, RELEVANCE_PENALTY)

    def vectors_of(self, words: Sequence[str]) -> np.ndarray:
        """Return [words, features]: word vectors, centred on the lexicon's mean and scaled to length 1."""
        vectors = self.embeddings.vectors(words) - self.centre
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9)

    def explain(self, terms: Sequence[str], label: int, others: Sequence[str] = ()) -> Explanation:
        """Return how far the mean meaning of the terms accounts for their link to the label.

        The words of `terms` and of `others` are left out of the fit, so that they cannot explain themselves.
        """
        words = [word for term in terms for word in words_of(term.split())]
        mean = self.vectors_of(words or [""]).mean(0)
        vector = mean / (np.linalg.norm(mean) + 1e-9)
        left_out = [column for column in self.lexicon.columns([*terms, *others]) if column < MAX_WORDS]
        is_predictive = self.lexicon.z[:MAX_WORDS].max(1) > SURE_Z
        is_predictive[left_out] = False
        name_words = _words_of_label(self.label_names[label])
        return Explanation(
            direction=float(self._direction.predict_without(left_out, vector)[label]),
            relevance=float(self._relevance.predict_without(left_out, vector)[0]),
            name=float((self.vectors_of(name_words) @ vector).max()) if name_words else 0.0,
            kin=float((self.vectors[is_predictive] @ vector).max(initial=0)),
        )

    def suspicion(self, words: Sequence[str], labels: np.ndarray) -> np.ndarray:
        """Return the `Explanation.suspicion` of many words at once, each for the label that it predicts."""
        vectors = self.vectors_of(words)
        positions = np.array([self.lexicon.index.get(word, MAX_WORDS) for word in words])
        return _suspicion(
            self._direction.predict_each(vectors, positions, labels),
            self._relevance.predict_each(vectors, positions, np.zeros_like(labels)),
        )


def _words_of_label(name: str) -> list[str]:
    """Return the words in a label's name, such as "not_spam" or "NotSpam". "LABEL_1" has none."""
    separated = re.sub(r"_|(?<=[a-z])(?=[A-Z])|^LABEL_", " ", name)
    return [word for word in words_of(normal_form(separated).split()) if not word.isdigit()]
