"""Finding the topics of labelled rows, as clusters of their sentence vectors."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.embeddings import encoder_for
from shortcut_probe.cues.encoder import load_encoder
from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.cues.tokens import holds
from shortcut_probe.cues.topics import SAMPLE_ROWS, Topic
from shortcut_probe.errors import UserError

CLUSTERS, COMPONENTS = (2, 3, 5, 8), 30
DEEP = 0.62
MIN_SEEDS, NEARLY_ALL, AT_MOST = 10, 0.85, 0.65  # rows, a share of them, and a share of all rows
MIN_ROWS, LEAST_SHARE, MIN_TERMS = 100, 0.03, 3


def is_gradual(degree: np.ndarray, is_label: np.ndarray) -> bool:
    """Is a cluster just the label itself, seen roughly? The rows that conflict with it then lie at its edge.

    With a real topic they lie as deep as the rest: a bad review of a book is no less about books.
    """
    has = degree > 0
    groups = [degree[rows] for rows in (has & is_label, ~has & ~is_label, has & ~is_label, ~has & is_label)]
    if not all(map(len, groups)):
        return True
    agreeing, conflicting = (groups[n].mean() - groups[n + 1].mean() for n in (0, 2))
    return bool(conflicting < DEEP * agreeing)


class Topics:
    def __init__(self, corpus: Corpus) -> None:
        self.rows, self.labels = corpus.rows.head(SAMPLE_ROWS), corpus.labels[:SAMPLE_ROWS]
        self._lexicon = Lexicon(texts_of(self.rows, BOTH), self.labels, len(corpus.label_names))
        self.encoder = encoder_for(self._lexicon.words)

    @cached_property
    def found(self) -> list[Topic]:
        """Coarse ones and fine ones, so many overlap."""
        topics = map(self._topic, self._clusters())
        return [*dict.fromkeys(topic for topic in topics if topic and len(topic.terms) >= MIN_TERMS)]

    def told_by(self, words: Sequence[str]) -> list[Topic]:
        """Those with nearly all of these words' rows on one side. Their telling words vary with the rows."""
        if (seeds := holds(texts_of(self.rows, BOTH), words)).sum() < MIN_SEEDS:
            return []
        marks = {topic: topic.detect(self.rows) for topic in self.found}
        alike = [
            topic
            for topic, has in marks.items()
            if {*words} <= {*topic.terms}
            or any(side[seeds].mean() > NEARLY_ALL and side.mean() < AT_MOST for side in (has, ~has))
        ]
        return sorted(
            alike, key=lambda t: ({*words} != {*t.terms[:3]}, -abs(np.corrcoef(marks[t], seeds)[0, 1]))
        )

    def named(self, words: Topic) -> Topic:
        """For one with no plane: the topic that was found with those words, or else that of their texts."""
        alike = self.told_by(words.terms)
        if topic := alike[0] if alike else self._topic(holds(texts_of(self.rows, BOTH), words.terms)):
            return topic if topic.terms else replace(topic, value=words.value)
        raise UserError(
            f"--cue {words.spec(False)}: too few training rows of one label have those words, or too few "
            "lack them. Name other words of the topic."
        )

    @cached_property
    def _vectors(self) -> np.ndarray:
        return load_encoder(self.encoder).vectors(texts_of(self.rows, BOTH))

    def _clusters(self) -> Iterator[np.ndarray]:
        from sklearn.cluster import KMeans  # slow to import
        from sklearn.decomposition import PCA

        if len(self.rows) < MIN_ROWS:
            return
        # Threads add in any order, which would change the last digits. Few distinct texts give a warning.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            points = PCA(COMPONENTS, svd_solver="covariance_eigh").fit_transform(self._vectors)
            found = [KMeans(count, n_init=3, random_state=0).fit_predict(points) for count in CLUSTERS]
        for members in found:
            smallest_first = np.argsort(np.bincount(members), kind="stable")
            yield from (members == n for n in smallest_first[: 1 if len(smallest_first) == 2 else None])

    def _topic(self, seeds: np.ndarray) -> Topic | None:
        if not (topic := Topic.of(self._vectors, self.encoder, seeds, self.labels)):
            return None
        if not LEAST_SHARE < (has := topic.detect(self.rows)).mean() < 1 - LEAST_SHARE:
            return None
        return replace(topic, value=",".join(self._lexicon.telling(has)))
