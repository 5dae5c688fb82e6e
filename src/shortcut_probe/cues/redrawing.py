"""Writing several cues into rows, or out of them, whatever the rows' labels.

A repair trains and tests on rows in which the cues say nothing about the label. To redraw the cues is to take
them out of every row, and write them back into rows that are drawn at random.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import TEXT_FIELDS, Cue, EditableCue
from shortcut_probe.cues.kinds.insertion import ANYWHERE, Insertable
from shortcut_probe.cues.kinds.phrases import Terms
from shortcut_probe.cues.kinds.swaps import Swap


def with_cues(rows: pl.DataFrame, cues: Sequence[EditableCue], wanted: np.ndarray) -> pl.DataFrame:
    """Return the rows with just the cues that the mask `wanted` [rows, cues] gives each of them.

    A wanted cue that a row has already stays where it is.
    """
    edits = [(swap_as_terms(cue), mask) for cue, mask in zip(cues, wanted.T, strict=True)]
    edits.sort(key=lambda edit: _edit_order(edit[0]))
    # Unwanted pieces of text go first, since one of them can keep another cue from its end of the text.
    for cue, mask in edits:
        if isinstance(cue, Insertable):
            rows = _edit_where(rows, ~mask, cue.remove)
    for cue, mask in edits:
        rows = _edit_where(rows, ~mask, cue.remove)
        rows = _edit_where(rows, mask, cue.insert)
    return rows


def without_cues(rows: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """Return the rows with all the cues taken out."""
    return with_cues(rows, cues, np.zeros((len(rows), len(cues)), dtype=bool))


def two_forms(rows: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """Return the rows twice over: first with none of the cues, and then with one or more at random."""
    rng = np.random.default_rng(0)
    wanted = rng.random((len(rows), len(cues))) < 1 / (len(cues) + 1)
    one_for_each_row = rng.integers(len(cues), size=len(rows))
    wanted[range(len(rows)), one_for_each_row] = True
    return pl.concat([without_cues(rows, cues), with_cues(rows, cues, wanted)])


def redrawn(rows: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """Return the rows with each cue in a random half of each label's rows.

    Each cue is written afresh, so that its place in the text says nothing about the label either.
    """
    wanted = np.zeros((len(rows), len(cues)), dtype=bool)
    for index in range(len(cues)):
        random_keys = np.random.default_rng(index).random(len(rows))
        shuffled_within_labels = np.lexsort((random_keys, rows["label"].rank("dense")))
        wanted[shuffled_within_labels[::2], index] = True
    return with_cues(without_cues(rows, cues), cues, wanted)


def cue_values(rows: pl.DataFrame, cues: Sequence[Cue]) -> np.ndarray:
    """Return [rows]: a number from 0 up, which rows share if they have the same combination of the cues."""
    masks = np.array([cue.detect(rows) for cue in cues]).reshape(len(cues), len(rows))
    return np.unique(masks, axis=1, return_inverse=True)[1]


def swap_as_terms(cue: EditableCue) -> EditableCue:
    """Return a plain swap as the cue "any term of either side", and any other cue as it is.

    Redrawing the swap itself would leave the label tied to whether a text has any of its terms at all.
    """
    if type(cue) is not Swap:
        return cue
    terms = cue.terms + cue.others
    return Terms(",".join(terms), field=cue.field, spellings=tuple(map(cue.spelling_of, terms)))


def _edit_order(cue: EditableCue) -> int:
    """Return a sort key: words that go anywhere come first, and letter case last, so that it covers all."""
    if isinstance(cue, Insertable) and cue.place == ANYWHERE:
        return 0
    return 2 if cue.is_letter_case else 1


def _edit_where(
    rows: pl.DataFrame, mask: np.ndarray, edit: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    """Return all the rows, with the edit applied to the masked ones."""
    if not mask.any():
        return rows
    edited = edit(rows.filter(mask))
    positions = np.flatnonzero(mask)
    return rows.with_columns(rows[name].clone().scatter(positions, edited[name]) for name in TEXT_FIELDS)
