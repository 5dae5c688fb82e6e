"""Finding the cues that are far more or far less common in production than in --data.

This reads the texts alone. A cue's *share* is the part of a file's distinct texts that have it. Its *move* is
Cohen's h between its two shares, which makes 1% to 20% a larger move than 41% to 60%.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue, text_fields
from shortcut_probe.cues.kinds.phrases import Word
from shortcut_probe.cues.kinds.traits import Length
from shortcut_probe.cues.kinds.typography import Case
from shortcut_probe.cues.kinds.web import WEB_MARKS, WebMark
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.text.tokens import tokens_of
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.discovery.finders import FORM_SPECS

MIN_MOVE = 0.3  # as from 0 to 2%, from 10 to 21%, or from 50 to 65%
MIN_STANDARD_ERRORS = 4  # so that none of thousands of words is likely to pass by chance
MIN_RATE_RATIO = 2  # a word must be this many times as common for the texts' length, or as rare
MAX_FORMS = 5
MAX_WORDS = 3

Moves = dict[Cue, float]


def find_moved_cues(data: pl.DataFrame, production: pl.DataFrame) -> list[Cue]:
    """Return the cues of form that have moved most, and then the words.

    Cues that have moved together are all kept, since only an edit can show which of them matters.
    """
    data = data.select(TEXT_COLUMNS).unique(maintain_order=True)
    texts = pl.concat([data, production.select(TEXT_COLUMNS)])
    is_new = np.arange(len(texts)) >= len(data)
    fields = text_fields(data)

    def move_of(cue: Cue, rows: pl.DataFrame) -> float:
        has_cue = cue.detect(rows)
        return float(_sure_move(has_cue[~is_new].mean(), has_cue[is_new].mean(), is_new))

    # Links and the like are then taken out. Otherwise a link would also count as its words, and as the loss
    # of the full stop that it now follows.
    marks = [WebMark(name, field=field) for field in fields for name in WEB_MARKS]
    forms: Moves = {mark: move_of(mark, texts) for mark in marks}
    unmarked = texts
    for mark in marks:
        unmarked = mark.remove(unmarked)
    words: Moves = {}
    for field in fields:
        for cue in _forms(unmarked, is_new, field):
            forms[cue] = min(move_of(cue, texts), move_of(cue, unmarked))  # the removal leaves traces too
        words |= _word_moves(unmarked[field], is_new, field)
    return _furthest(forms)[:MAX_FORMS] + _furthest(words)[:MAX_WORDS]


def _furthest(moves: Moves) -> list[Cue]:
    """Return the cues that have moved, the furthest first. Only one letter case is among them."""
    by_id: dict[str, Cue] = {}
    for cue in sorted(filter(moves.get, moves), key=lambda cue: -moves[cue]):
        by_id.setdefault(cue.id(has_pairs=True), cue)
    return list(by_id.values())


def _sure_move(share_before: np.ndarray, share_now: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Return the size of each move, or 0 where it is small or may be chance."""
    move = 2 * np.abs(np.arcsin(np.sqrt(share_now)) - np.arcsin(np.sqrt(share_before)))
    standard_error = np.sqrt(1 / is_new.sum() + 1 / (~is_new).sum())
    return np.asarray(move * (move > max(MIN_MOVE, MIN_STANDARD_ERRORS * standard_error)))


def _forms(texts: pl.DataFrame, is_new: np.ndarray, field: str) -> Iterator[Cue]:
    """Yield the cues of letter case, formatting and punctuation in one field, and a bound on its length."""
    # An edit takes lower case out by shouting. Where it has become rarer, the first capital shows the move.
    lower_case = Case("lower", field=field)
    is_lower = lower_case.detect(texts)
    if is_lower[is_new].mean() > is_lower[~is_new].mean():
        yield lower_case
    for spec in (*FORM_SPECS, "closing:?"):
        yield replace(parse_cue(spec, has_pairs=False), field=field)

    lengths = Length(field=field).measure(texts)
    middle = (np.median(lengths[is_new]) + np.median(lengths[~is_new])) / 2
    yield Length(f"at-least-{np.ceil(middle):.0f}", field=field)


def _word_moves(texts: pl.Series, is_new: np.ndarray, field: str) -> Moves:
    """Return the move of each word that has moved by more than the texts' lengths explain."""
    words = pl.DataFrame({"word": tokens_of(texts).list.unique(), "is_new": is_new})
    words = words.explode("word", empty_as_null=False).filter(pl.col("word").str.contains(r"^\w"))
    counts = words.group_by("word").agg(before=(~pl.col("is_new")).sum(), now=pl.sum("is_new")).sort("word")
    before = counts["before"].to_numpy().astype(float)
    now = counts["now"].to_numpy().astype(float)

    moves = _sure_move(before / (~is_new).sum(), now / is_new.sum(), is_new)
    # These compare each word's share of all the words in the two files.
    has_risen = now * before.sum() >= MIN_RATE_RATIO * before * now.sum()
    has_fallen = before * now.sum() >= MIN_RATE_RATIO * now * before.sum()
    moves *= has_risen | has_fallen
    return {Word(word, field=field): move for word, move in zip(counts["word"], moves, strict=True) if move}
