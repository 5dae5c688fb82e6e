"""Growing a word into the set phrase that it is part of, with a slot where the phrase varies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from scipy.stats import chi2_contingency

from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.cues.phrases import Bigram, Closing, Opening, Phrase, Word
from shortcut_probe.cues.pools import Slot
from shortcut_probe.cues.tokens import SLOT, STOPS, written
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.context import ADDED, Around, misfit_in, surroundings
from shortcut_probe.discovery.scan.run import Scan

AGREEMENT, MAX_TOKENS, SLOT_TOKENS = 0.7, 60, 4
FRAME_SEEDS, FRAME_SHARE, SIGNIFICANT = 12, 0.05, 0.001
TAG_MARKS = set(":|-[](){}<>")


def grown(cue: Word, rows: pl.DataFrame) -> Word:
    """`rows` are those that have the cue."""
    places, tokens = surroundings(cue, rows), cue.value.split()
    if len(places) < 5:
        return cue
    needed = AGREEMENT * len(places)
    for has_slot in (False, True):
        for side in (0, 1):
            while len(tokens) < MAX_TOKENS and (step := _step(places, side, tokens, needed, has_slot)):
                added, places = step
                tokens = [*tokens, *added] if side else [*added[::-1], *tokens]
    starts, ends = (sum(not place[side] for place in places) >= 0.9 * len(places) for side in (0, 1))
    # A full stop beside a phrase is the text's own.
    while not starts and len(tokens) > 1 and tokens[0] in STOPS:
        tokens = tokens[1:]
    while not (starts or ends) and len(tokens) > 1 and tokens[-1] in STOPS and tokens[-2] != SLOT:
        tokens = tokens[:-1]
    if not (starts or ends) and tokens == cue.value.split():
        return cue
    floating = Word if " " not in written(" ".join(tokens)) else Bigram if len(tokens) == 2 else Phrase
    return (Opening if starts else Closing if ends else floating)(" ".join(tokens), field=cue.field)


def _step(
    places: Sequence[Around], side: int, tokens: list[str], needed: float, has_slot: bool
) -> tuple[list[str], list[Around]] | None:
    """The next token that most places share, perhaps beyond a slot, and those places with it taken off."""

    def beyond(token: str, skip: range) -> list[Around]:
        kept = []
        for place in places:
            ahead = [*place[side], ""]
            if (at := next((n for n in skip if ahead[n : n + 1] == [token]), None)) is not None:
                kept.append((place[0], ahead[at + 1 : -1]) if side else (ahead[at + 1 : -1], place[1]))
        return kept

    def commonest(skip: range) -> Iterator[str]:
        counts = Counter(token for place in places for token in {*[*place[side], ""][skip.start : skip.stop]})
        yield from sorted(
            (t for t, count in counts.items() if count >= needed), key=lambda t: (not t, -counts[t], t)
        )

    if token := next(commonest(range(1)), ""):
        return [token], beyond(token, range(1))
    if not has_slot or SLOT in tokens or tokens[-side] in STOPS:  # beyond a stop is another sentence
        return None
    firsts = [place[side][0] for place in places if place[side]]
    is_number = sum(any(map(str.isdigit, first)) for first in firsts) >= needed
    if len(firsts) >= needed and (is_number or len(tokens) > 1):
        skip = range(1, SLOT_TOKENS + 1)
        for token in commonest(skip):
            return [SLOT, token] if token else [SLOT], beyond(token, skip)
    if is_number:
        return [SLOT], [(a, b[1:]) if side else (a[1:], b) for a, b in places]
    return None


def slots(corpora: Corpora, scan: Scan) -> Iterator[tuple[Slot, str]]:
    """Set phrases whose slot's fillers predict a label, though the phrase itself may be in every row."""
    corpus = corpora.train
    for field in corpus.fields:
        for slot, label in _slots(corpus.rows, corpus.lexicon(field), field):
            if misfit_in(corpus, slot.frame, slot.frame.detect(corpus.rows), label) < ADDED:
                yield slot, corpus.label_names[label]


def _slots(rows: pl.DataFrame, lexicon: Lexicon, field: str) -> Iterator[tuple[Slot, int]]:
    pairs = Counter(pair for tokens in lexicon.tokens[:2000] for pair in dict.fromkeys(pairwise(tokens)))
    frames: dict[Word, None] = {}
    for pair, count in pairs.most_common(FRAME_SEEDS):
        seed = Phrase(" ".join(pair), field=field)
        if count >= FRAME_SHARE * min(len(rows), 2000) and not any(
            seed.value in frame.value for frame in frames
        ):
            frames[grown(seed, rows.filter(seed.detect(rows)))] = None
    for frame in dict.fromkeys([*frames, *_tags(lexicon.tokens[:2000], field)]):
        if SLOT in frame.value.split() and (found := _fillers(frame, rows, lexicon.labels)):
            yield found


def _tags(texts: Sequence[list[str]], field: str) -> Iterator[Word]:
    """Frames with no two fixed tokens in a row, which a mark sets off from the text: "[___]", "desk ___:"."""
    for kind, step in ((Opening, 1), (Closing, -1)):
        ends = [tokens[::step][: SLOT_TOKENS + 2] for tokens in texts]
        frames = Counter(
            " ".join([end[0], SLOT, mark][::step]) for end in ends for mark in sorted(TAG_MARKS & {*end[2:]})
        )
        for frame, count in frames.most_common(1):
            if count >= FRAME_SHARE * len(texts):
                yield kind(frame, field=field)


def _fillers(frame: Word, rows: pl.DataFrame, labels: np.ndarray) -> tuple[Slot, int] | None:
    fillers = Slot(field=frame.field, frame=frame).fillers(rows)
    names, members = np.unique(fillers, return_inverse=True)
    table = np.zeros((len(names), labels.max() + 1))
    np.add.at(table, (members, labels), 1)
    kept = (table.sum(1) > 1) & np.array([bool(name) and not {*name} & {*",/"} for name in names])
    names, table = names[kept], table[kept]
    present = table.sum(0) > 0
    if len(names) < 2 or present.sum() < 2 or chi2_contingency(table[:, present]).pvalue > SIGNIFICANT:
        return None
    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    z = (table - expected) / np.sqrt(expected + 1e-9)
    label = int((z * np.abs(table - expected)).clip(0).sum(0).argmax())
    order, third = np.argsort(-z[:, label], kind="stable"), max(1, len(names) // 3)
    high, low = (
        [names[n] for n in part if sign * z[n, label] > 0]
        for part, sign in ((order[:third], 1), (order[::-1][:third], -1))
    )
    return Slot(f"{','.join(high)}/{','.join(low)}", field=frame.field, frame=frame), label
