"""A style: function words that go together even among the rows of one label, and that predict the label."""

from collections.abc import Iterator

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.cues.pools import Style
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.scan.run import Scan

COMMON_WORDS, STYLE_TERMS, MIN_RELIABILITY, MIN_EXPLAINED = 60, 25, 0.25, 0.05


def styles(corpora: Corpora, scan: Scan) -> Iterator[tuple[Style, None]]:
    for field in corpora.train.fields:
        if found := _style(corpora.train.lexicon(field), field):
            yield found, None


def _style(lexicon: Lexicon, field: str) -> Style | None:
    """Two halves of the words teach each other, so that no word can vouch for itself."""
    columns = [
        place
        for place, word in enumerate(lexicon.words[:1000])
        if lexicon.rows[place] >= 8 and len(word.split()) == 1 and word.isascii()
        if word in ENGLISH_STOP_WORDS or len(word) <= 3 or "'" in word or place < COMMON_WORDS
    ]
    if len(columns) < 2 * STYLE_TERMS:
        return None
    used, members = lexicon.matrix[:, columns].toarray(), np.eye(len(lexicon.shares))[lexicon.labels]
    sizes = used.sum(1, keepdims=True)
    scale = np.sqrt((sizes + 2) * used.sum(0))
    overall = (used - sizes * used.sum(0) / sizes.sum()) / scale
    within = (used - sizes * (members @ (members.T @ used / (members.T @ sizes).clip(1)))) / scale
    half, best = np.arange(len(columns)) % 2 == 0, (0.0, np.zeros(len(columns)))
    for label in np.argsort(-lexicon.shares)[:5]:
        weights = overall.T @ members[:, label]
        for _ in range(4):
            first, second = (within[:, part] @ weights[part] for part in (half, ~half))
            weights = np.where(half, within.T @ second, within.T @ first)
            weights /= np.linalg.norm(weights) + 1e-12
        scores = overall @ weights
        explained = (members @ (members.T @ scores / members.sum(0).clip(1))).var() / (scores.var() + 1e-12)
        reliability = first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12)
        if reliability > MIN_RELIABILITY and explained > max(MIN_EXPLAINED, best[0]):
            best = explained, weights * np.sign(np.mean(scores**3))  # the style is the rarer side
    if not best[0]:
        return None
    order, least = np.argsort(-best[1]), np.abs(best[1]).max() / 5
    sides = (
        [lexicon.words[columns[word]] for word in ranked[:STYLE_TERMS] if abs(best[1][word]) > least]
        for ranked in (order, order[::-1])
    )
    typical, other = sides
    return Style(f"{','.join(typical)}/{','.join(other)}", field=field) if typical and other else None
