"""The words of some labelled texts, and how strongly each word goes with each label.

The searches for word cues all start from these counts. A word counts once for each row that holds it.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import CountVectorizer

from shortcut_probe.cues.text.tokens import is_unspaced, tokens_of, words_of

SURE_Z = 4.0  # above this z score, a word's link to a label is not put down to chance
DISTINCTIVE_Z = 2.0  # above this z score, a word may serve to describe a group of rows
PRIOR_ROWS = 4  # imaginary rows of no label in particular, which shrink a rare word's lean toward zero
MIN_ROWS_WITHOUT_CUE = 10  # with fewer such rows of a label, a cue's rows are compared with all its rows


class Lexicon:
    """The words that occur in two or more texts, with their counts for each label.

    tokens    for each row, its tokens
    labels    [rows], each from 0 to classes - 1
    words     the words, commonest first. There is always at least one.
    index     a word's position in `words`, which is its column in `matrix`
    matrix    sparse [rows, words], with 1 where the row holds the word
    rows      [words]: how many rows hold the word
    hits      [words, classes]: how many rows of the label hold the word
    shares    [classes]: the label's share of all rows, from 0 to 1
    """

    def __init__(self, texts: pl.Series, labels: np.ndarray, classes: int) -> None:
        self.tokens: list[list[str]] = tokens_of(texts).to_list()
        self.labels = labels
        vectorizer = CountVectorizer(analyzer=words_of, binary=True, dtype=np.float32)
        # The vectorizer refuses texts with no word at all, so a dummy row is added and dropped again.
        matrix = vectorizer.fit_transform([*self.tokens, ["0"]])[:-1]
        rows = np.asarray(matrix.sum(0)).ravel()
        kept = np.argsort(-rows, kind="stable")[: max(1, np.sum(rows >= 2))]

        self.words: list[str] = vectorizer.get_feature_names_out()[kept].tolist()
        self.index = {word: column for column, word in enumerate(self.words)}
        self.matrix = matrix[:, kept].tocsr()
        self.rows = rows[kept]
        one_hot = np.eye(classes, dtype=np.float32)[labels]
        self.hits = self.matrix.T @ one_hot
        self.shares = one_hot.mean(0)

    @cached_property
    def excess(self) -> np.ndarray:
        """Return [words, classes]: how many more of the word's rows have the label than chance would give."""
        return self.hits - np.outer(self.rows, self.shares)

    @cached_property
    def z(self) -> np.ndarray:
        """Return [words, classes]: the excess as the z score of a binomial test."""
        return self.excess / np.sqrt(np.outer(self.rows, self.shares * (1 - self.shares)) + 1e-9)

    @cached_property
    def lean(self) -> np.ndarray:
        """Return [words, classes]: the label's smoothed share of the word's rows, less its share of all."""
        return self.excess / (self.rows[:, None] + PRIOR_ROWS)

    def columns(self, terms: Sequence[str]) -> list[int]:
        """Return the columns of the words in these terms, leaving out those that the lexicon lacks."""
        words = [word for term in terms for word in words_of(term.split())]
        # An unspaced character also occurs in the pairs that it makes with its neighbours.
        characters = set(filter(is_unspaced, words))
        if characters:
            words += [word for word in self.words if not characters.isdisjoint(word)]
        return [self.index[word] for word in dict.fromkeys(words) if word in self.index]

    def distinctive_words(self, mask: np.ndarray, count: int = 10) -> list[str]:
        """Return up to `count` words that best tell the masked rows from the others, by binomial z score."""
        share = mask.mean()
        excess = self.matrix.T @ mask.astype(np.float32) - share * self.rows
        z = excess / np.sqrt(self.rows * share * (1 - share) + 1e-9)
        best = np.argsort(-z, kind="stable")[:count]
        return [self.words[column] for column in best if z[column] > DISTINCTIVE_Z]

    def other_words_evidence(
        self, has_cue: np.ndarray, terms: Sequence[str], label: int
    ) -> tuple[float, float]:
        """Return how well the other words show the label in rows with a cue, relative to rows without it.

        A meaningful word carries the label, so its rows need less other evidence, and the ratio is well under
        1. A cue that was merely added to texts gives 1. The second result is the ratio's standard error,
        which is infinite if the rows cannot tell.
        """
        is_label = self.labels == label
        scores = self._label_scores(label, terms)
        with_cue = scores[is_label & has_cue]
        without_cue = scores[is_label & ~has_cue]
        if len(without_cue) < MIN_ROWS_WITHOUT_CUE:
            without_cue = scores[is_label]
        other_labels = scores[~is_label]
        if len(with_cue) < 2 or len(other_labels) < 2:
            return 1.0, np.inf

        usual_margin = without_cue.mean() - other_labels.mean()
        if usual_margin <= 3 * scores.std() * np.sqrt(1 / len(without_cue) + 1 / len(other_labels)):
            return 1.0, np.inf  # within three standard errors of zero, so the other words show nothing
        ratio = (with_cue.mean() - other_labels.mean()) / usual_margin
        error = scores[is_label].std() * np.sqrt(1 / len(with_cue) + 1 / len(without_cue)) / usual_margin
        return float(ratio), float(error)

    def _label_scores(self, label: int, ignored_terms: Sequence[str]) -> np.ndarray:
        """Return [rows]: the smoothed mean lean of each row's words toward the label, as in naive Bayes.

        Each row is left out of the counts that score it, so that its own label cannot raise its score.
        """
        is_used = np.ones(len(self.words), dtype=np.float32)
        is_used[self.columns(ignored_terms)] = 0
        other_rows = self.rows - 1

        def summed_leans(own_hit: int) -> np.ndarray:
            excess = self.hits[:, label] - own_hit - other_rows * self.shares[label]
            return self.matrix @ (is_used * (excess / (other_rows + PRIOR_ROWS)))

        sums = np.where(self.labels == label, summed_leans(own_hit=1), summed_leans(own_hit=0))
        return sums / (self.matrix @ is_used + 2)
