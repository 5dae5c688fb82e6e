"""Edited rows that a model sees whole, and no more of them than it may be asked about."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from shortcut_probe.cues.case import Case
from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.effects.asking import texts_in
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.predictor import Predictor


@dataclass(frozen=True)
class Forms:
    """The same rows with a cue and without it."""

    present: pl.DataFrame
    absent: pl.DataFrame

    def head(self, rows: int) -> "Forms":
        return Forms(self.present.head(rows), self.absent.head(rows))


def both_forms(cue: EditableCue, rows: pl.DataFrame, predictor: Predictor) -> Forms:
    rows = with_room(cue, rows, predictor)
    present, absent = cue.insert(rows), cue.remove(rows)
    usable = cue.is_edit(present, absent)
    return Forms(present.filter(usable), absent.filter(usable))


def with_room(cue: EditableCue, rows: pl.DataFrame, predictor: Predictor) -> pl.DataFrame:
    """A text that the model would cut is cut beforehand, so that no edit falls outside what it sees."""
    tokenizing = predictor.tokenizing
    if tokenizing is None or isinstance(cue, Case) or rows.is_empty():
        return rows
    plain = cue.remove(rows.head(50))
    added = (tokenizing.counts(texts_in(cue.insert(plain))) - tokenizing.counts(texts_in(plain))).max()
    room = min(int(added) // 8 * 8 + 16, 3 * tokenizing.max_length // 4)  # in steps, so that cues share texts
    first, second = zip(*tokenizing.shortened(texts_in(rows), room), strict=True)
    return rows.with_columns(text=pl.Series(first), text_pair=pl.Series(second, dtype=pl.String))


def affordable(
    model: CachedPredictor, asked: Callable[[int], Sequence[pl.DataFrame]], rows: int, calls: float
) -> int:
    """The most rows, up to `rows`, for which what is `asked` needs no more new answers than `calls`."""
    while rows and len(model.unanswered([text for part in asked(rows) for text in texts_in(part)])) > calls:
        rows = rows * 4 // 5
    return rows
