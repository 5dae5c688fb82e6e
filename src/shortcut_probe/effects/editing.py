"""Writing a cue into rows and out of them, within a model's limits on tokens and on calls.

The surest way to measure a cue is to ask the model about the same text with the cue and without it. That
works only if the model sees the edit, so a text that it would truncate is shortened first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.effects.scored import texts_in
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.predictor import Predictor

TRIAL_ROWS = 50  # the rows on which the number of tokens that a cue adds is measured
ROOM_STEP = 8  # tokens. Room is left in such steps, so that most cues share their shortened texts.


@dataclass(frozen=True)
class Forms:
    """The same rows in the same order, once with a cue and once without it."""

    present: pl.DataFrame
    absent: pl.DataFrame

    def head(self, rows: int) -> "Forms":
        """Return both forms of the first `rows` rows."""
        return Forms(self.present.head(rows), self.absent.head(rows))


def both_forms(cue: EditableCue, rows: pl.DataFrame, predictor: Predictor) -> Forms:
    """Return the rows with the cue and without it. Rows that the cue cannot edit are left out."""
    rows = with_room_for(cue, rows, predictor)
    present = cue.insert(rows)
    absent = cue.remove(rows)
    usable = cue.is_edit(present, absent)
    return Forms(present.filter(usable), absent.filter(usable))


def with_room_for(cue: EditableCue, rows: pl.DataFrame, predictor: Predictor) -> pl.DataFrame:
    """Shorten the texts that are near the model's limit on tokens, so that it will see the whole edit."""
    tokenizing = predictor.tokenizing
    if tokenizing is None or cue.is_letter_case or rows.is_empty():
        return rows
    absent = cue.remove(rows.head(TRIAL_ROWS))
    present = cue.insert(absent)
    added = tokenizing.counts(texts_in(present)) - tokenizing.counts(texts_in(absent))
    room = (int(added.max()) // ROOM_STEP + 2) * ROOM_STEP
    room = min(room, 3 * tokenizing.max_length // 4)
    first, second = zip(*tokenizing.shortened(texts_in(rows), room), strict=True)
    return rows.with_columns(text=pl.Series(first), text_pair=pl.Series(second, dtype=pl.String))


def affordable_rows(
    model: CachedPredictor, tables_for: Callable[[int], Sequence[pl.DataFrame]], rows: int, calls: float
) -> int:
    """Return about how many rows, up to `rows`, can be measured with at most `calls` new answers.

    `tables_for` gives the tables that the model would be asked about for a number of rows. Answers that the
    model has already given are free. The number shrinks by a fifth at a time until it fits.
    """
    while rows:
        texts = [text for table in tables_for(rows) for text in texts_in(table)]
        if len(model.unanswered(texts)) <= calls:
            break
        rows = rows * 4 // 5
    return rows
