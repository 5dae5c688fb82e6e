"""Families: words of similar meaning that lean toward one label."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.cues.meaning import Meaning
from shortcut_probe.cues.pools import Terms
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.context import ADDED, MIN_PLACES, has_grammar, misfit_in
from shortcut_probe.discovery.scan.run import Scan

LEANING_Z, LEANING_WORDS, SIMILAR, MIN_TERMS, MAX_TERMS, MAX_FAMILIES = 1.3, 400, 0.2, 3, 40, 12
RELATIVE_Z = 2.5


def families(corpora: Corpora, scan: Scan) -> Iterator[tuple[Terms, str]]:
    corpus = corpora.train
    for field in corpus.fields:
        for family, label in _clusters(corpus.lexicon(field), corpus.meaning(field), field):
            if pool := family.as_seen(corpus.rows):
                yield _of_one_sort(pool, label, corpus), corpus.label_names[label]


def _of_one_sort(pool: Terms, label: int, corpus: Corpus) -> Terms:
    """Words that were added to texts are not pooled with their honest neighbours, nor those with them."""

    def is_added(*terms: str) -> bool:
        cue = Terms(",".join(terms), field=pool.field)
        return misfit_in(corpus, cue, cue.detect(corpus.rows), label) < ADDED

    if not is_added(*pool.terms):
        return pool
    if not is_added(*pool.terms[1:]):
        return replace(pool, value=",".join(pool.terms[1:]))
    lexicon, terms = corpus.lexicon(pool.field), pool.terms
    # Such a family takes in looser relatives that were added too, or are too rare to tell.
    for word, is_near in relatives(pool, corpus.meaning(pool.field), label):
        is_rare = lexicon.rows[lexicon.index[word]] < MIN_PLACES
        if has_grammar(corpus, pool.field) and ((is_near and is_rare) or is_added(word)):
            terms.append(word)
    return replace(pool, value=",".join(terms))


def _clusters(lexicon: Lexicon, meaning: Meaning, field: str) -> list[tuple[Terms, int]]:
    """The strongest first."""
    found = [
        (*family, label)
        for label in range(len(lexicon.shares))
        for family in _of_label(lexicon, meaning, label)
    ]
    return [
        (Terms(",".join(lexicon.words[word] for word in words), field=field), label)
        for _, words, label in sorted(found, key=lambda entry: -entry[0])[:MAX_FAMILIES]
    ]


def _of_label(lexicon: Lexicon, meaning: Meaning, label: int) -> Iterator[tuple[float, list[int]]]:
    z, fitted = lexicon.z[:, label], len(meaning.vectors)
    leans = (z > LEANING_Z) & (lexicon.hits[:, label] >= 2) & (lexicon.lean[:, label] > 0.1)
    words = [
        word
        for word in np.argsort(-z, kind="stable")
        if leans[word] and word < fitted and len(lexicon.words[word]) > 1
    ][:LEANING_WORDS]
    similarity, is_free = meaning.vectors[words] @ meaning.vectors[words].T, np.ones(len(words), dtype=bool)
    for seed in range(len(words)):
        members = is_free & (similarity[seed] > SIMILAR)
        if not is_free[seed] or members.sum() < MIN_TERMS:
            continue
        for _ in range(2):  # a member is near the others on average, not just near the first
            nearness = (similarity[:, members].sum(1) - members) / (members.sum() - members).clip(1)
            members = is_free & (nearness > SIMILAR)
        if members.sum() >= MIN_TERMS:
            is_free &= ~members
            pool = np.array(words)[members][:MAX_TERMS]
            yield float(lexicon.excess[pool, label].sum() / np.sqrt(lexicon.rows[pool].sum())), pool.tolist()


def relatives(pool: Terms, meaning: Meaning, label: int) -> Iterator[tuple[str, bool]]:
    """Other words that lean the pool's way and resemble it a little, each with whether it does so closely."""
    lexicon, centre = meaning.lexicon, meaning.vectors_of(pool.terms).mean(0)
    nearness, fitted = meaning.vectors @ centre / np.linalg.norm(centre), len(meaning.vectors)
    nearness[lexicon.z[:fitted, label] <= RELATIVE_Z] = 0
    for word in np.argsort(-nearness, kind="stable")[:MAX_TERMS]:
        if nearness[word] > SIMILAR / 2 and lexicon.words[word] not in pool.terms:
            yield lexicon.words[word], bool(nearness[word] > SIMILAR)
