"""Telling whether a word or phrase belongs to its sentences, or was merely added to them.

A word that belongs has typical neighbours: "too" is often followed by "much". A footer or a planted word can
stand beside anything. A cue's *misfit* measures how badly chance accounts for its neighbours. It is near 0
for a cue that stands at random places or apart from whole sentences, and over 2 for most words that belong.

A cue's *surroundings* in a text are two lists of tokens: those before it and those after it, each with the
nearest token first.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.kinds.phrases import Word
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.cues.text.tokens import SENTENCE_ENDS, normal_form

ADDED_MISFIT = 1.0  # a cue with a misfit below this seems to have been added to its texts
MAX_TEXTS = 300  # that are read with a cue, and that are read without it
REACH = 300  # characters on each side of a cue
MIN_TEXTS_WITH_CUE = 20
MIN_TEXTS_WITHOUT_CUE = 30
MIN_NEIGHBOURS = 5  # on one side of a cue, for that side to count
APART_SHARE = 0.6  # a cue stands apart if it is a sentence of its own in more than this share of its texts
GRAMMAR_WORDS = 9  # how many of the commonest words are tested for whether the texts have grammar
Surroundings = tuple[list[str], list[str]]


def surroundings(cue: Cue, rows: pl.DataFrame) -> list[Surroundings]:
    """Return the tokens around the cue's first occurrence, for each of the first rows that has the cue."""
    places = []
    for text in cue.texts(rows.head(MAX_TEXTS)):
        spans = cue.spans(text)
        if spans:
            start, end = spans[0]
            before = normal_form(text[:start][-REACH:]).split()
            after = normal_form(text[end:][:REACH]).split()
            places.append((before[::-1], after))
    return places


def seems_added(corpus: Corpus, cue: Cue, label: int) -> bool:
    """Return whether the cue seems to have been added to the texts of the label with this index."""
    return misfit_in(corpus, cue, cue.detect(corpus.rows), label) < ADDED_MISFIT


def misfit_in(corpus: Corpus, cue: Cue, has_cue: np.ndarray, label: int) -> float:
    """Return the cue's misfit in the rows of one label, or infinity if too few of them have the cue.

    What chance would give is learned from texts without the cue. These are the label's own if there are
    enough, or else those of any label, or else the cue's texts with the cue taken out.
    """
    is_label = corpus.labels == label
    places = surroundings(cue, corpus.rows.filter(has_cue & is_label))
    if len(places) < MIN_TEXTS_WITH_CUE:
        return np.inf
    is_plain = is_label & ~has_cue
    if is_plain.sum() < MIN_TEXTS_WITHOUT_CUE:
        # Other labels' texts end in other words, so against those even a footer can seem to belong.
        if _stands_apart(cue, places):
            return 0.0
        is_plain = ~has_cue
    tokens = corpus.lexicon(cue.field).tokens
    plain_texts = [tokens[row] for row in np.flatnonzero(is_plain)[:MAX_TEXTS]]
    if len(plain_texts) < MIN_TEXTS_WITHOUT_CUE:
        plain_texts = [before[::-1] + after for before, after in places]
    return _misfit(places, plain_texts)


def has_grammar(corpus: Corpus, field: str) -> bool:
    """Return whether the commonest words of a field belong to their sentences.

    Generated texts may be mere lists of words. Every word then seems added, and a misfit says nothing.
    """
    if field not in corpus.grammar:
        lexicon = corpus.lexicon(field)
        words = [Word(word, field=field) for word in lexicon.words[:GRAMMAR_WORDS]]
        misfits = [_misfit(surroundings(word, corpus.rows), lexicon.tokens[:MAX_TEXTS]) for word in words]
        corpus.grammar[field] = bool(np.median(misfits) > ADDED_MISFIT)
    return corpus.grammar[field]


def _stands_apart(cue: Cue, places: Sequence[Surroundings]) -> bool:
    """Return whether the cue is mostly a sentence of its own, in texts that have other words too."""
    ends_in_stop = all(term.split()[-1] in SENTENCE_ENDS for term in cue.terms)
    apart = 0
    for before, after in places:
        starts_sentence = not before or before[0] in SENTENCE_ENDS
        ends_sentence = not after or after[0] in SENTENCE_ENDS or ends_in_stop
        if starts_sentence and ends_sentence and _words(before + after):
            apart += 1
    return apart > APART_SHARE * len(places)


def _misfit(places: Sequence[Surroundings], plain_texts: Sequence[list[str]]) -> float:
    """Return the larger of the misfits before and after a cue, or infinity if neither can be measured."""
    before = _misfit_on_one_side(places, [tokens[::-1] for tokens in plain_texts])
    after = _misfit_on_one_side([place[::-1] for place in places], plain_texts)
    return max((misfit for misfit in (before, after) if misfit is not None), default=np.inf)


def _misfit_on_one_side(places: Sequence[Surroundings], plain_texts: Sequence[list[str]]) -> float | None:
    """Compare a cue's neighbours on one side with those of a cue put there by chance. None means too few.

    Each place lists the tokens of that side first. The `plain_texts` run in the same direction as those
    tokens, so they are reversed for the side before the cue.

    Inside a sentence, chance would make any word of the text the neighbour. At the edge of a sentence, it
    would give a word that plain texts have at that edge. The result is an upper bound on the squared distance
    between the seen and the expected shares of the neighbours, relative to the squared expected shares.
    """
    seen = Counter[str]()
    expected = defaultdict[str, float](float)
    places_at_edge = 0
    for this_side, other_side in places:
        words_here = _words(this_side)
        words_there = _words(other_side)
        is_at_edge = not words_there or other_side[0] in SENTENCE_ENDS
        if not words_here or (this_side[0] in SENTENCE_ENDS and not is_at_edge):
            continue
        seen[words_here[0]] += 1
        if is_at_edge:
            places_at_edge += 1
        else:
            words = words_here + words_there
            for word in words:
                expected[word] += 1 / len(words)
    count = seen.total()
    if count < max(MIN_NEIGHBOURS, len(places) / 5):
        return None

    edge_words = Counter(word for tokens in plain_texts for word in _words(tokens[:10])[:1])
    places_per_text = places_at_edge / max(edge_words.total(), 1)
    for word, times in edge_words.items():
        expected[word] += places_per_text * times
    vocabulary = {*seen, *expected}
    hits = np.array([seen[word] for word in vocabulary])
    chance = np.array([expected[word] for word in vocabulary]) / count
    # The first term is the unbiased estimate of the sum of the squared shares that were seen.
    distance = hits @ (hits - 1) / (count * (count - 1)) - 2 * hits @ chance / count + chance @ chance
    scale = chance @ chance + 1e-9
    sampling_error = np.sqrt(2 / scale) / count
    return float(max(distance, 0) / scale + sampling_error)


def _words(tokens: Iterable[str]) -> list[str]:
    return [token for token in tokens if token[0].isalnum()]
