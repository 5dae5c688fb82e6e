"""Finding the one cue whose changed link to the label explains what is different in production.

When a shortcut stops going with the label, the cues that occur with it seem to change too. The *cause* is the
cue whose link has still changed when any of those rivals is held fixed. It may also be a *pool* of words that
no earlier step grouped, since a family or a topic may hold only some of them.
"""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np

from shortcut_probe.cues.kinds.phrases import Terms
from shortcut_probe.cues.text.lexicon import Lexicon
from shortcut_probe.discovery.candidate import BROKEN, Candidate, Corpora
from shortcut_probe.production.links import LinkTest, LinkTester
from shortcut_probe.production.ridge import TextEvidence

CHANGED_Z = 3.0  # the z score from which a link is taken to have changed
NEARLY = 0.8  # a z score of this share of another counts as about as high
MAX_RIVALS = 6
# What a word needs to join a pool.
LEAN_Z = 3.0  # the z score of its association with the label in the labelled rows
DROP_Z = 2.0  # the z score of the weakening of that association in production
MIN_PRODUCTION_ROWS = 3
MAX_POOLED_WORDS = 20


def find_cause(
    tests: Mapping[Candidate, LinkTest | None],
    tester: LinkTester,
    cost_of: Callable[[Candidate], float],
    corpora: Corpora,
) -> tuple[Candidate, LinkTest] | None:
    """Return the cue that best explains the changed links, with its test, or None if no link has changed.

    `tests` has each cue's test on its own, or None where the rows were too few.
    """
    tested = {candidate: test for candidate, test in tests.items() if test}
    rivals = _rivals(tested, cost_of)
    if not rivals:
        return None
    masks = [tester.evidence.detect(rival.target.cue) for rival in rivals]
    lowest_z = []  # for each rival, over holding each of the others fixed
    for index, rival in enumerate(rivals):
        retests = (tester.test(rival.target, mask) for mask in masks[:index] + masks[index + 1 :])
        lowest_z.append(min((test.z for test in retests if test), default=0))
    cause = rivals[np.argmax(lowest_z)]
    return _better_pool(cause, tested, tester, corpora) or (cause, tested[cause])


def _rivals(tests: Mapping[Candidate, LinkTest], cost_of: Callable[[Candidate], float]) -> list[Candidate]:
    """Return the cues whose links have changed most.

    Of cues that mark the same rows and have changed about as much, the costliest stands for all.
    """
    changed = sorted((cue for cue in tests if tests[cue].z > CHANGED_Z), key=lambda cue: -tests[cue].z)
    rivals: list[Candidate] = []
    while changed and len(rivals) < MAX_RIVALS:
        first = changed[0]
        alike = [cue for cue in changed if tests[cue].z >= NEARLY * tests[first].z and cue.is_like(first)]
        rival = max(alike, key=cost_of, default=first)
        rivals.append(rival)
        changed = [cue for cue in changed[1:] if not (cue.is_like(first) or cue.is_like(rival))]
    return rivals


def _better_pool(
    cause: Candidate, tests: Mapping[Candidate, LinkTest], tester: LinkTester, corpora: Corpora
) -> tuple[Candidate, LinkTest] | None:
    """Return a pool of words, with its test, if that explains a broken link better than `cause` does.

    A pool is picked on production's own rows, so its test cannot show that anything has broken. It is
    therefore looked for only if the link of `cause` has broken.
    """
    if tests[cause].state != BROKEN:
        return None
    # A topic may mark either side of the real cue, so the labels of the two most broken links are tried.
    broken = sorted((-test.z, cue.label) for cue, test in tests.items() if test.state == BROKEN)
    labels = list(dict.fromkeys(label for _, label in broken))[:2]
    pools = []
    for label, field in product(labels, corpora.train.fields):
        words = _pool_words(tester.evidence, label, field)
        if len(words) < 2:
            continue
        pool = corpora.candidate(Terms(",".join(words), field=field), label)
        test = tester.test(pool.target)
        if test and test.state == BROKEN and test.z >= NEARLY * tests[cause].z:
            pools.append((pool, test))

    def z_holding_fixed(candidate: Candidate, fixed: Candidate) -> float:
        test = tester.test(candidate.target, tester.evidence.detect(fixed.target.cue))
        return test.z if test else 0

    for pool, test in sorted(pools, key=lambda pair: -pair[1].z):
        if z_holding_fixed(pool, cause) > max(CHANGED_Z, z_holding_fixed(cause, pool)):
            return pool, test
    return None


def _pool_words(evidence: TextEvidence, label: str, field: str) -> list[str]:
    """Return the words in the text `field` whose link to the label has weakened in production.

    Words join one at a time, since a word of the real cue that is still left out makes honest words seem to
    weaken too.
    """
    texts = evidence.texts(field)
    lexicon = Lexicon(texts, np.zeros(len(texts), int), 1)
    has_label = evidence.labels == label
    has_pool = np.zeros(len(texts), bool)
    words: list[str] = []
    while len(words) < MAX_POOLED_WORDS:
        drops = _drop_z_scores(evidence, lexicon, has_label, has_pool)
        best = drops.argmax()
        if not drops[best] > DROP_Z:
            break
        words.append(lexicon.words[best])
        has_pool |= lexicon.matrix[:, best].toarray().ravel() > 0
    return words


def _drop_z_scores(
    evidence: TextEvidence, lexicon: Lexicon, has_label: np.ndarray, has_pool: np.ndarray
) -> np.ndarray:
    """Return for each word a z score of how much less its texts suggest the label in production than before.

    It is 0 for a word that does not lean to the label in the labelled rows. Only rows with no word of the
    pool so far count. Among those, the label has become commoner and not rarer, so a drop is the word's own.
    `has_label` covers the labelled rows, and `has_pool` covers those and then production's.
    """
    is_labelled = np.arange(len(has_pool)) < len(has_label)
    labels = has_label[~has_pool[is_labelled]]
    if len(np.unique(labels)) < 2:
        return np.zeros(len(lexicon.words))

    def means_by_word(rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean of `values` over the masked rows that hold each word, and the number of those."""
        occurrences = lexicon.matrix[rows].T
        counts = occurrences @ np.ones(len(values))
        return occurrences @ values / counts.clip(1), counts

    scores = evidence.scores(has_label[:, None], has_pool)[:, 0]
    labelled = ~has_pool & is_labelled
    production = ~has_pool & ~is_labelled
    score_before, rows_before = means_by_word(labelled, scores[labelled])
    score_now, rows_now = means_by_word(production, scores[production])
    label_shares, _ = means_by_word(labelled, labels.astype(float))
    is_significant = (label_shares - labels.mean()) * np.sqrt(rows_before) > LEAN_Z * labels.std()
    leans_to_label = is_significant & (label_shares > has_label.mean())
    error = (scores[~has_pool].std() + 1e-9) * np.sqrt(1 / rows_before.clip(1) + 1 / rows_now.clip(1))
    return np.where(leans_to_label & (rows_now >= MIN_PRODUCTION_ROWS), (score_before - score_now) / error, 0)
