"""The words whose link to a label has broken, as one cue. A family or a topic may hold only some of them."""

from collections.abc import Sequence

import numpy as np

from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.cues.pools import Terms
from shortcut_probe.production.evidence import TextEvidence

LEANS, DROPS = 3.0, 2.0  # z scores
FEWEST_NEW, MAX_TERMS = 3, 20


def broken_words(evidence: TextEvidence, sides: Sequence[str], field: str) -> Terms | None:
    """Words join one at a time, since a word of the cue that is still left out makes honest ones drop too.

    They are picked on production's own rows, so their link cannot show that anything has broken.
    """
    texts, is_label = evidence.texts(field), np.isin(evidence.labels, sides)
    lexicon, has, words = (
        Lexicon(texts, np.zeros(len(texts), int), 1),
        np.zeros(len(texts), bool),
        list[str](),
    )
    while len(words) < MAX_TERMS and (z := _drops(evidence, lexicon, is_label, has)).max() > DROPS:
        words.append(lexicon.words[z.argmax()])
        has |= lexicon.matrix[:, z.argmax()].toarray().ravel() > 0
    return Terms(",".join(words), field=field) if len(words) > 1 else None


def _drops(evidence: TextEvidence, lexicon: Lexicon, is_label: np.ndarray, has: np.ndarray) -> np.ndarray:
    """For each word that leans to the label: how much less the text of its rows says so in production.

    Only rows that lack the cue so far count. Among those, the label has become commoner, not rarer.
    """
    scores, is_known = evidence.scores(is_label[:, None], has)[:, 0], np.arange(len(has)) < len(is_label)
    labels = is_label[~has[is_known]]
    if len(np.unique(labels)) < 2:
        return np.zeros(len(lexicon.words))

    def means(rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = lexicon.matrix[rows].T @ np.ones(len(values))
        return lexicon.matrix[rows].T @ values / counts.clip(1), counts

    known, new = ~has & is_known, ~has & ~is_known
    (before, one), (now, other) = means(known, scores[known]), means(new, scores[new])
    shares, _ = means(known, labels.astype(float))
    leans = (shares > is_label.mean()) & ((shares - labels.mean()) * np.sqrt(one) > LEANS * labels.std())
    error = (scores[~has].std() + 1e-9) * np.sqrt(1 / one.clip(1) + 1 / other.clip(1))
    return np.where(leans & (other >= FEWEST_NEW), (before - now) / error, 0)
