"""The words of some labelled texts, and what they say about the label."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import CountVectorizer

from shortcut_probe.cues.tokens import is_unspaced, tokens_of, words_of

SURE_Z, TELLING = 4.0, 10
PRIOR_ROWS = 4  # of no label in particular, added to each word's own


class Lexicon:
    def __init__(self, texts: pl.Series, labels: np.ndarray, classes: int) -> None:
        """labels: [rows] of 0 to classes - 1."""
        self.tokens: list[list[str]] = tokens_of(texts).to_list()
        counter = CountVectorizer(analyzer=words_of, binary=True, dtype=np.float32)
        matrix = counter.fit_transform([*self.tokens, ["0"]])[:-1]  # it refuses texts with no word at all
        rows = np.asarray(matrix.sum(0)).ravel()
        kept = np.argsort(-rows, kind="stable")[: max(1, np.sum(rows >= 2))]
        self.words: list[str] = counter.get_feature_names_out()[kept].tolist()  # the commonest first
        self.index = {word: place for place, word in enumerate(self.words)}
        self.matrix, self.rows, self.labels = matrix[:, kept].tocsr(), rows[kept], labels
        members = np.eye(classes, dtype=np.float32)[labels]
        self.hits, self.shares = self.matrix.T @ members, members.mean(0)  # [words, classes], [classes]

    @cached_property
    def excess(self) -> np.ndarray:
        """[words, classes]: rows beyond those that chance would give."""
        return self.hits - np.outer(self.rows, self.shares)

    @cached_property
    def z(self) -> np.ndarray:
        return self.excess / np.sqrt(np.outer(self.rows, self.shares * (1 - self.shares)) + 1e-9)

    @cached_property
    def lean(self) -> np.ndarray:
        """[words, classes]: the label's share of the word's rows, less its share of all rows."""
        return self.excess / (self.rows[:, None] + PRIOR_ROWS)

    def columns(self, terms: Sequence[str]) -> list[int]:
        words = dict.fromkeys(word for term in terms for word in words_of(term.split()))
        # A character also stands in the pairs that it makes with its neighbours.
        if characters := {*filter(is_unspaced, words)}:
            words |= dict.fromkeys(word for word in self.words if not characters.isdisjoint(word))
        return [self.index[word] for word in words if word in self.index]

    def telling(self, mask: np.ndarray, count: int = TELLING) -> list[str]:
        """The words that best tell these rows from the others."""
        share = mask.mean()
        excess = self.matrix.T @ mask.astype(np.float32) - share * self.rows
        z = excess / np.sqrt(self.rows * share * (1 - share) + 1e-9)
        return [self.words[word] for word in np.argsort(-z, kind="stable")[:count] if z[word] > SURE_Z / 2]

    def rest_of_text(self, mask: np.ndarray, terms: Sequence[str], label: int) -> tuple[float, float]:
        """How well the other words show the label where a cue is, against where it is not; and its error.

        An honest word carries the label, so its rows need less other evidence: well under 1. A cue that is
        merely added to texts gives 1.
        """
        is_label = self.labels == label
        used = np.ones(len(self.words), dtype=np.float32)
        used[self.columns(terms)] = 0
        # Naive Bayes, with each row left out of the counts that score it.
        hits, rows, share = self.hits[:, label], self.rows, self.shares[label]
        own, other = (
            self.matrix @ (used * ((hits - one - (rows - 1) * share) / (rows - 1 + PRIOR_ROWS)))
            for one in (1, 0)
        )
        scores = np.where(is_label, own, other) / (self.matrix @ used + 2)
        with_cue, others = scores[is_label & mask], scores[~is_label]
        without = scores[is_label & ~mask] if np.sum(is_label & ~mask) >= 10 else scores[is_label]
        if len(with_cue) < 2 or len(others) < 2:
            return 1.0, np.inf
        spread = without.mean() - others.mean()
        if spread <= 3 * scores.std() * np.sqrt(1 / len(without) + 1 / len(others)):
            return 1.0, np.inf  # the other words show nothing
        error = scores[is_label].std() * np.sqrt(1 / len(with_cue) + 1 / len(without)) / spread
        return float((with_cue.mean() - others.mean()) / spread), float(error)
