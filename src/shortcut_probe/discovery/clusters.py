"""Finding the topics of labelled rows, as clusters of their sentence vectors.

A `Topic` is a cue: the texts on one side of a plane among the vectors. Each cluster gives one such plane,
so that the topic can also be detected in other texts. Its *terms* are the words that best tell its rows from
the rest, and serve only to name it.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.kinds.topics import SAMPLE_ROWS, Topic
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.cues.text.embeddings import encoder_for, load_encoder
from shortcut_probe.cues.text.lexicon import Lexicon
from shortcut_probe.cues.text.tokens import contains_phrase
from shortcut_probe.errors import UserError

CLUSTER_COUNTS = (2, 3, 5, 8)  # k-means runs once with each, for coarse topics and fine ones
PRINCIPAL_COMPONENTS = 30
MIN_ROWS = 100  # with fewer, no topic is looked for
MIN_SHARE = 0.03  # of the rows must have a topic, and as many must lack it
MIN_TERMS = 3  # for a cluster to count as a topic
GRADUAL_RATIO = 0.62  # see `is_gradual`

# When a user's words are matched to a topic:
MIN_ROWS_WITH_WORDS = 10
NEARLY_ALL = 0.85  # of the rows with those words must be on one side of the topic's plane,
MAX_SIDE_SHARE = 0.65  # and that side must hold less than this share of all rows


def is_gradual(degree: np.ndarray, is_label: np.ndarray) -> bool:
    """Return whether a topic seems to be only a rough view of the label itself.

    `degree` [rows] says how far each row lies inside the topic, and is negative outside. If the topic is the
    label, the rows where the two disagree lie near its edge. With a real topic they lie as deep as the rest:
    a bad review of a book is no less about books.
    """
    has_topic = degree > 0
    agrees = has_topic == is_label
    depths = []
    for rows in (agrees, ~agrees):
        inside = degree[rows & has_topic]
        outside = degree[rows & ~has_topic]
        if not len(inside) or not len(outside):
            return True
        depths.append(inside.mean() - outside.mean())
    agreeing_depth, conflicting_depth = depths
    return bool(conflicting_depth < GRADUAL_RATIO * agreeing_depth)


class Topics:
    """The topics of a sample of a corpus. The sentence encoder runs only when a topic is first needed."""

    def __init__(self, corpus: Corpus) -> None:
        self.rows = corpus.rows.head(SAMPLE_ROWS)  # a random sample, as a corpus is shuffled
        self._labels = corpus.labels[:SAMPLE_ROWS]
        self._texts = texts_of(self.rows, BOTH)
        self._lexicon = Lexicon(self._texts, self._labels, len(corpus.label_names))
        self.encoder = encoder_for(self._lexicon.words)  # the hub id of one that suits the language

    @cached_property
    def found(self) -> list[Topic]:
        """Return the topics of all clusters. Some are coarse and some are fine, so many overlap."""
        topics = map(self._fit_topic, self._clusters())
        return list(dict.fromkeys(topic for topic in topics if topic and len(topic.terms) >= MIN_TERMS))

    def matching_words(self, words: Sequence[str]) -> list[Topic]:
        """Return the found topics that a user may mean by these words, the best match first.

        A topic's terms vary with the rows that it was found in. So besides a topic whose terms include the
        words, one matches if nearly all rows with the words are on one side of it.
        """
        has_words = contains_phrase(self._texts, words)
        if has_words.sum() < MIN_ROWS_WITH_WORDS:
            return []
        ranks = {}
        for topic in self.found:
            has_topic = topic.detect(self.rows)
            on_one_side = any(
                side[has_words].mean() > NEARLY_ALL and side.mean() < MAX_SIDE_SHARE
                for side in (has_topic, ~has_topic)
            )
            if on_one_side or set(words) <= set(topic.terms):
                has_other_id = set(words) != set(topic.terms[:3])  # a topic's id is its first three terms
                ranks[topic] = (has_other_id, -abs(np.corrcoef(has_topic, has_words)[0, 1]))
        return sorted(ranks, key=lambda topic: ranks[topic])

    def resolve(self, named: Topic) -> Topic:
        """Return a topic with a plane for one that the user named by its words alone.

        This is the found topic that matches the words best, or else a new one fitted to the rows with them.
        """
        matches = self.matching_words(named.terms)
        topic = matches[0] if matches else self._fit_topic(contains_phrase(self._texts, named.terms))
        if topic is None:
            raise UserError(
                f"--cue {named.spec(False)}: these words mark no topic, since too few training rows of one "
                "label have them, or too few lack them. Name other words of the topic."
            )
        return topic if topic.terms else replace(topic, value=named.value)

    @cached_property
    def _vectors(self) -> np.ndarray:
        return load_encoder(self.encoder).vectors(self._texts)

    def _clusters(self) -> Iterator[np.ndarray]:
        """Yield a mask of the rows of each k-means cluster, with the smallest of each run first."""
        from sklearn.cluster import KMeans  # slow to import
        from sklearn.decomposition import PCA

        if len(self.rows) < MIN_ROWS:
            return
        # Threads add in any order, which would change the last digits. Few distinct texts give a warning.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            points = PCA(PRINCIPAL_COMPONENTS, svd_solver="covariance_eigh").fit_transform(self._vectors)
            runs = [KMeans(count, n_init=3, random_state=0).fit_predict(points) for count in CLUSTER_COUNTS]
        for cluster_of_row in runs:
            clusters = np.argsort(np.bincount(cluster_of_row), kind="stable")
            if len(clusters) == 2:  # the second is only the complement of the first
                clusters = clusters[:1]
            for cluster in clusters:
                yield cluster_of_row == cluster

    def _fit_topic(self, members: np.ndarray) -> Topic | None:
        """Return the topic of the rows in a mask, or None if no plane splits off a fair share of the rows."""
        topic = Topic.fit(self._vectors, self.encoder, members, self._labels)
        if topic is None:
            return None
        has_topic = topic.detect(self.rows)
        if not MIN_SHARE < has_topic.mean() < 1 - MIN_SHARE:
            return None
        return replace(topic, value=",".join(self._lexicon.distinctive_words(has_topic)))
