"""Is a word or phrase part of its sentences, or merely added to them? Its neighbours tell."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from shortcut_probe.cues.corpus import Corpus
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.phrases import Word
from shortcut_probe.cues.tokens import STOPS, spaced

MAX_ROWS, MIN_ROWS, REACH = 300, 5, 300  # the last in characters
MIN_PLAIN, MIN_PLACES = 30, 20
ADDED = 1.0  # a misfit below this
MOSTLY = 0.6
Around = tuple[list[str], list[str]]  # the tokens before a cue, nearest first, and those after it


def surroundings(cue: Cue, rows: pl.DataFrame) -> list[Around]:
    found = ((text, cue.spans(text)) for text in cue.texts(rows.head(MAX_ROWS)))
    return [
        (spaced(text[: spans[0][0]][-REACH:]).split()[::-1], spaced(text[spans[0][1] :][:REACH]).split())
        for text, spans in found
        if spans
    ]


def misfit_in(corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int) -> float:
    """Of the cue in the label's rows. It is infinite if those are too few to tell."""
    is_label, tokens = corpus.labels == label, corpus.lexicon(cue.field).tokens
    places = surroundings(cue, corpus.rows.filter(has_cue & is_label))
    if len(places) < MIN_PLACES:
        return np.inf
    # Texts without the cue: the label's own if there are enough, else any, else those with it taken out.
    has_own = np.sum(is_label & ~has_cue) >= MIN_PLAIN
    # Other labels' texts end in other words, so against those even a footer can seem to fit.
    if not has_own and _stands_apart(cue, places):
        return 0.0
    others = [tokens[row] for row in np.flatnonzero(~has_cue & (is_label | (not has_own)))[:MAX_ROWS]]
    return misfit(places, others if len(others) >= MIN_PLAIN else [a[::-1] + b for a, b in places])


def has_grammar(corpus: Corpus, field: str) -> bool:
    """The commonest words belong to their sentences. Generated texts may be mere lists of words."""
    if field not in corpus.grammar:
        lexicon = corpus.lexicon(field)
        places = (surroundings(Word(word, field=field), corpus.rows) for word in lexicon.words[:9])
        corpus.grammar[field] = bool(np.median([misfit(found, lexicon.tokens) for found in places]) > ADDED)
    return corpus.grammar[field]


def misfit(places: Sequence[Around], others: Sequence[list[str]]) -> float:
    """How far a cue's neighbours may differ from those that chance would give it: an upper bound.

    It is near 0 for a cue that stands at random places, or apart from whole sentences, and over 2 for most
    words that belong to their sentences. `others` are the tokens of texts with the same label.
    """
    before = _distance(places, [tokens[::-1] for tokens in others[:MAX_ROWS]])
    after = _distance([place[::-1] for place in places], others[:MAX_ROWS])
    return max((side for side in (before, after) if side is not None), default=np.inf)


def _stands_apart(cue: Cue, places: Sequence[Around]) -> bool:
    """It is mostly a sentence of its own, beside others."""
    has_stop = all(term.split()[-1] in STOPS for term in cue.terms)
    apart = [
        any(map(_words, (before, after)))
        and (not before or before[0] in STOPS)
        and (not after or after[0] in STOPS or has_stop)
        for before, after in places
    ]
    return sum(apart) > MOSTLY * len(places)


def _distance(places: Sequence[Around], others: Sequence[list[str]]) -> float | None:
    """The squared distance between the shares of neighbours seen and expected, relative to the expected."""
    at_ends = Counter(word for tokens in others for word in _words(tokens[:10])[:1])
    seen, expected, ends = Counter[str](), defaultdict[str, float](float), 0
    for near, far in places:
        near_words, far_words = _words(near), _words(far)
        is_at_end = not far_words or far[0] in STOPS
        if not near_words or (near[0] in STOPS and not is_at_end):
            continue
        seen[near_words[0]] += 1
        if is_at_end:
            ends += 1
        else:
            words = near_words + far_words
            for word in words:
                expected[word] += 1 / len(words)
    each = ends / max(at_ends.total(), 1)
    for word, times in at_ends.items():
        expected[word] += each * times
    if (count := seen.total()) < max(MIN_ROWS, len(places) / 5):
        return None
    both = list({*seen, *expected})
    hits, chance = (
        np.array([seen[word] for word in both]),
        np.array([expected[word] for word in both]) / count,
    )
    distance = hits @ (hits - 1) / (count * (count - 1)) - 2 * hits @ chance / count + chance @ chance
    scale = chance @ chance + 1e-9
    return float(max(distance, 0) / scale + np.sqrt(2 / scale) / count)


def _words(tokens: Iterable[str]) -> list[str]:
    return [token for token in tokens if token[0].isalnum()]
