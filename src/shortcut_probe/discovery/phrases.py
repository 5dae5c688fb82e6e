"""The finders of words, set phrases and slots.

A word that predicts a label is often part of boilerplate: "phone" may always come in "sent from my phone".
So each word is *grown*, token by token, into the longest phrase that most of its rows share. A phrase may
have one *slot*, written ___, where it varies: "filed under ___ :". The phrase is then the slot's *frame*, and
the words that stand in the slot are its *fillers*.

A *place* is one occurrence of a phrase: the tokens before it and those after it, each nearest first.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from scipy.stats import chi2_contingency

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.kinds.phrases import Bigram, Closing, Opening, Phrase, Word
from shortcut_probe.cues.kinds.swaps import Slot
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.cues.text.tokens import SENTENCE_ENDS, SLOT, display_form
from shortcut_probe.discovery.candidate import SIGNIFICANT_P, Corpora
from shortcut_probe.discovery.context import MAX_TEXTS, Surroundings, seems_added, surroundings
from shortcut_probe.discovery.links import strongest_words
from shortcut_probe.discovery.scan.run import Scan

STRONGEST_WORDS = 10  # of each field are proposed even if the scan left them out

MIN_PLACES = 5  # a word with fewer is not grown
AGREEMENT = 0.7  # the share of a word's places that must have a token, for the phrase to take it in
EDGE_SHARE = 0.9  # of its places must start or end the text, for a phrase to be an opening or a closing
MAX_PHRASE_TOKENS = 60
MAX_SLOT_TOKENS = 4
BEFORE = 0  # the two sides of a place, as indices into it
AFTER = 1
EDGE = ""  # stands for the start or the end of the text among the tokens of a place

FRAME_ROWS = 2000  # the rows in which frames are looked for
FRAME_SEEDS = 12  # how many of the commonest pairs of tokens are grown in search of a frame
MIN_FRAME_SHARE = 0.05  # of the rows
TAG_MARKS = set(":|-[](){}<>")


def find_scanned_cues(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, str]]:
    """Yield the scan's cues and then the strongest other words, with each word grown into its phrase.

    A scan leaves out a word that a better one makes needless, but a model may have learned both.
    """
    yield from grown_findings(scan)
    corpus = corpora.train
    scanned = {finding.cue for finding in scan.findings}
    for field in corpus.fields:
        lexicon = corpus.lexicon(field)
        for index in strongest_words(lexicon, STRONGEST_WORDS):
            word = Word(lexicon.words[index], field=field)
            if word not in scanned:
                phrase = _grow(word, corpus.rows.filter(word.detect(corpus.rows)))
                yield phrase, corpus.label_names[lexicon.z[index].argmax()]


def grown_findings(scan: Scan) -> Iterator[tuple[Cue, str]]:
    """Yield each cue of a scan with its label. A word is grown into the set phrase that it is part of."""
    for finding in scan.findings:
        cue = finding.cue
        if isinstance(cue, Word):
            cue = _grow(cue, scan.rows[finding.rows[:MAX_TEXTS]])
        yield cue, scan.label_names[finding.label]


def _grow(word: Word, rows_with_word: pl.DataFrame) -> Word:
    """Return the longest phrase around a word that most of its rows share, which may be the word itself."""
    places = surroundings(word, rows_with_word)
    if len(places) < MIN_PLACES:
        return word
    tokens = word.value.split()
    needed = AGREEMENT * len(places)
    # The phrase takes in all the fixed tokens that it can on both sides, before it tries to cross a slot.
    for may_add_slot in (False, True):
        for side in (BEFORE, AFTER):
            while len(tokens) < MAX_PHRASE_TOKENS:
                added, places = _extend(tokens, places, side, needed, may_add_slot)
                if not added:
                    break
                tokens = tokens + added if side == AFTER else added[::-1] + tokens

    starts_text = sum(not before for before, _ in places) >= EDGE_SHARE * len(places)
    ends_text = sum(not after for _, after in places) >= EDGE_SHARE * len(places)
    if starts_text:
        return Opening(" ".join(tokens), field=word.field)
    # A full stop beside a phrase belongs to the text around it.
    while len(tokens) > 1 and tokens[0] in SENTENCE_ENDS:
        tokens = tokens[1:]
    if ends_text:
        return Closing(" ".join(tokens), field=word.field)
    while len(tokens) > 1 and tokens[-1] in SENTENCE_ENDS and tokens[-2] != SLOT:
        tokens = tokens[:-1]
    if tokens == word.value.split():
        return word
    value = " ".join(tokens)
    if " " not in display_form(value):  # as with several characters of Chinese
        return Word(value, field=word.field)
    cue_class = Bigram if len(tokens) == 2 else Phrase
    return cue_class(value, field=word.field)


def _extend(
    tokens: list[str], places: list[Surroundings], side: int, needed: float, may_add_slot: bool
) -> tuple[list[str], list[Surroundings]]:
    """Take one step of growth on one side of the phrase `tokens`, on which `needed` places must agree.

    Return the tokens to add, nearest first, and the places of the longer phrase. If the phrase cannot grow,
    there are no tokens and the places are unchanged.
    """
    token, longer_places = _shared_token(places, side, slice(0, 1), needed)
    if token:
        return [token], longer_places
    outermost = tokens[-1] if side == AFTER else tokens[0]
    if not may_add_slot or SLOT in tokens or outermost in SENTENCE_ENDS:  # beyond a stop is another sentence
        return [], places

    neighbours = [place[side][0] for place in places if place[side]]
    is_number = sum(any(map(str.isdigit, neighbour)) for neighbour in neighbours) >= needed
    # A lone word gets a slot only for a number. The slot must end at a shared token or at the text's edge,
    # but for a number it may also be just the one token.
    if len(neighbours) >= needed and (is_number or len(tokens) > 1):
        token, longer_places = _shared_token(places, side, slice(1, MAX_SLOT_TOKENS + 1), needed)
        if token == EDGE:
            return [SLOT], longer_places
        if token:
            return [SLOT, token], longer_places
    if is_number:
        return [SLOT], [_without_nearest(place, side, 1) for place in places]
    return [], places


def _shared_token(
    places: Sequence[Surroundings], side: int, window: slice, needed: float
) -> tuple[str | None, list[Surroundings]]:
    """Find a token that at least `needed` places have within a window of distances on one side.

    Return the commonest such token, or EDGE if only the text's edge is shared, or None. Also return the
    places that have it, each with everything up to and including that token taken off.
    """
    windows = [[*place[side], EDGE][window] for place in places]
    counts = Counter(token for tokens in windows for token in set(tokens))
    shared = [token for token, count in counts.items() if count >= needed]
    best = min(shared, key=lambda token: (token == EDGE, -counts[token], token), default=None)
    return best, [
        _without_nearest(place, side, window.start + tokens.index(best) + 1)
        for place, tokens in zip(places, windows, strict=True)
        if best is not None and best in tokens
    ]


def _without_nearest(place: Surroundings, side: int, count: int) -> Surroundings:
    """Return a place without the `count` nearest tokens on one side, which the phrase has taken in."""
    before, after = place
    return (before, after[count:]) if side == AFTER else (before[count:], after)


def find_slots(corpora: Corpora, scan: Scan) -> Iterator[tuple[Slot, str]]:
    """Yield the slots whose fillers predict a label, in frames that seem to have been added to the texts.

    The frame itself may be in every row, so the scan would not find it.
    """
    corpus = corpora.train
    for field in corpus.fields:
        for frame in _frames(corpus, field):
            predictive = _predictive_fillers(frame, corpus)
            if predictive is None:
                continue
            slot, label = predictive
            if seems_added(corpus, frame, label):
                yield slot, corpus.label_names[label]


def _frames(corpus: Corpus, field: str) -> list[Word]:
    """Return the common phrases with a slot: those grown from the commonest pairs of tokens, and tags."""
    texts = corpus.lexicon(field).tokens[:FRAME_ROWS]
    rows_by_pair = Counter(pair for tokens in texts for pair in dict.fromkeys(pairwise(tokens)))
    phrases: list[Word] = []
    for pair, count in rows_by_pair.most_common(FRAME_SEEDS):
        seed = Phrase(" ".join(pair), field=field)
        is_new = not any(seed.value in phrase.value for phrase in phrases)
        if is_new and count >= MIN_FRAME_SHARE * len(texts):
            phrases.append(_grow(seed, corpus.rows.filter(seed.detect(corpus.rows))))
    phrases += _tags(texts, field)
    return [phrase for phrase in dict.fromkeys(phrases) if SLOT in phrase.value.split()]


def _tags(texts: Sequence[list[str]], field: str) -> Iterator[Word]:
    """Yield the commonest opening and closing frame that a mark sets off, such as "[___]" or "desk ___:".

    These have no two fixed tokens in a row, so they cannot be grown from a pair.
    """
    for cue_class, direction in ((Opening, 1), (Closing, -1)):
        counts = Counter[str]()
        for tokens in texts:
            from_edge = tokens[::direction][: MAX_SLOT_TOKENS + 2]
            for mark in sorted(TAG_MARKS.intersection(from_edge[2:])):
                frame_tokens = [from_edge[0], SLOT, mark][::direction]
                counts[" ".join(frame_tokens)] += 1
        for frame, count in counts.most_common(1):
            if count >= MIN_FRAME_SHARE * len(texts):
                yield cue_class(frame, field=field)


def _predictive_fillers(frame: Word, corpus: Corpus) -> tuple[Slot, int] | None:
    """Return a cue for the fillers that predict a label, and that label's index.

    The cue sets the third of the fillers that lean most toward the label against the third that lean most
    away. The result is None unless a chi-squared test shows that the fillers depend on the label.
    """
    filler_of_row = Slot(field=frame.field, frame=frame).fillers(corpus.rows)
    fillers, filler_indices = np.unique(filler_of_row, return_inverse=True)
    counts = np.zeros((len(fillers), len(corpus.label_names)))
    np.add.at(counts, (filler_indices, corpus.labels), 1)
    # A cue's value separates its terms by commas and a slash, so no filler may hold one.
    is_writable = np.array([filler != "" and set(filler).isdisjoint(",/") for filler in fillers])
    is_kept = is_writable & (counts.sum(1) > 1)
    fillers = fillers[is_kept]
    counts = counts[is_kept]
    of_seen_labels = counts[:, counts.sum(0) > 0]
    if min(of_seen_labels.shape) < 2 or chi2_contingency(of_seen_labels).pvalue > SIGNIFICANT_P:
        return None

    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    excess = counts - expected
    z = excess / np.sqrt(expected + 1e-9)
    label = int((z * np.abs(excess)).clip(0).sum(0).argmax())
    lean = z[:, label]
    order = np.argsort(-lean, kind="stable")
    third = max(1, len(fillers) // 3)
    toward = [fillers[index] for index in order[:third] if lean[index] > 0]
    away = [fillers[index] for index in order[::-1][:third] if lean[index] < 0]
    return Slot(f"{','.join(toward)}/{','.join(away)}", field=frame.field, frame=frame), label
