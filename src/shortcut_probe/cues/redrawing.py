"""Writing several cues into rows, or out of them, whatever their labels."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from shortcut_probe.cues.case import Case
from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.insertion import ANYWHERE, Insertable
from shortcut_probe.cues.pools import Swap, Terms
from shortcut_probe.cues.tokens import written

TEXTS = ("text", "text_pair")


def with_cues(rows: pl.DataFrame, cues: Sequence[EditableCue], wanted: np.ndarray) -> pl.DataFrame:
    """`wanted` [rows, cues] says which row gets which cue. A cue that a row has already stays where it is."""
    order = sorted(zip(map(as_pooled, cues), wanted.T, strict=True), key=lambda entry: _turn(entry[0]))
    for cue, mask in order:  # first, since one cue can keep another from its end of the text
        rows = _edited(rows, ~mask, cue.remove) if isinstance(cue, Insertable) else rows
    for cue, mask in order:
        rows = _edited(_edited(rows, ~mask, cue.remove), mask, cue.insert)
    return rows


def without_cues(rows: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    return with_cues(rows, cues, np.zeros((len(rows), len(cues)), dtype=bool))


def two_forms(rows: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """The rows with none of the cues, and then again with one or more."""
    rng = np.random.default_rng(0)
    wanted = rng.random((len(rows), len(cues))) < 1 / (len(cues) + 1)
    wanted[range(len(rows)), rng.integers(len(cues), size=len(rows))] = True
    return pl.concat([without_cues(rows, cues), with_cues(rows, cues, wanted)])


def redrawn(rows: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """Each cue in half of each label's rows. It is written afresh, so that its place says nothing either."""
    wanted = np.zeros((len(rows), len(cues)), dtype=bool)
    for number in range(len(cues)):
        order = np.lexsort((np.random.default_rng(number).random(len(rows)), rows["label"].rank("dense")))
        wanted[order[::2], number] = True
    return with_cues(without_cues(rows, cues), cues, wanted)


def cue_values(rows: pl.DataFrame, cues: Sequence[Cue]) -> np.ndarray:
    """A number for each combination of the cues that a row has."""
    return np.unique([cue.detect(rows) for cue in cues], axis=1, return_inverse=True)[1]


def as_pooled(cue: EditableCue) -> EditableCue:
    """A swap would leave it to the label whether a text has any of its terms at all."""
    if type(cue) is not Swap:
        return cue
    terms = [*cue.terms, *cue.others]
    spellings = tuple(cue.spellings.get(term, written(term)) for term in terms)
    return Terms(",".join(terms), field=cue.field, spellings=spellings)


def _turn(cue: EditableCue) -> int:
    """Words go in first, then what belongs at an end, and letter case covers them all."""
    return 2 if isinstance(cue, Case) else int(getattr(cue, "place", None) != ANYWHERE)


def _edited(
    rows: pl.DataFrame, mask: np.ndarray, edit: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    if not mask.any():
        return rows
    part, places = edit(rows.filter(mask)), np.flatnonzero(mask)
    return rows.with_columns(rows[name].clone().scatter(places, part[name]) for name in TEXTS)
