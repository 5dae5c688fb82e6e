"""Pooling words: those of similar meaning that lean toward one label, and those that mark one style."""

from collections.abc import Iterator

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.cues.meaning import Meaning
from shortcut_probe.cues.pools import Style, Terms

LEANING_Z, LEANING_WORDS, SIMILAR, MIN_TERMS, MAX_TERMS, MAX_FAMILIES = 1.3, 400, 0.2, 3, 40, 12
RELATIVE_Z = 2.5
COMMON_WORDS, STYLE_TERMS, MIN_RELIABILITY, MIN_EXPLAINED = 60, 25, 0.25, 0.05


def families(lexicon: Lexicon, meaning: Meaning, field: str) -> list[tuple[Terms, int]]:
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


def style(lexicon: Lexicon, field: str, ignored: set[str]) -> Style | None:
    """Function words that go together even among the rows of one label, and that predict the label.

    Two halves of the words teach each other, so that no word can vouch for itself.
    """
    columns = [
        place
        for place, word in enumerate(lexicon.words[:1000])
        if lexicon.rows[place] >= 8 and len(word.split()) == 1 and word.isascii() and word not in ignored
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
