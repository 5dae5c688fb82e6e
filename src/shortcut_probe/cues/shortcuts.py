"""A cue as a study plants it in a dataset, so that it points at some of the classes.

In a study, each row has a cue value of 0 or 1, and each value points at some classes. A biased set is one in
which most rows have the value that points at their own class.

The pipeline's registry names `capitalization`, `speaker_prefix` and `lexical_overlap` in strings. It calls
each with the training rows, the task's labels and the options from the config, so they share two parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import TEXT_FIELDS, Cue, EditableCue
from shortcut_probe.cues.kinds.swaps import SpeakerPrefix
from shortcut_probe.cues.kinds.traits import overlaps
from shortcut_probe.cues.kinds.typography import Case
from shortcut_probe.cues.kinds.user_defined import OwnEdit
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.labels import match_labels
from shortcut_probe.errors import UserError, suggest

NO_CUE = -1  # the cue value of a row that is on neither side, or that is to stay as it is


@dataclass(frozen=True)
class Shortcut:
    """A cue, the class that it points at, and the way that biased sets are made with it."""

    cue: Cue
    label: str | None = None  # the class that the cue points at. For None, see `sides`.
    present: int = 1  # the cue value of a row that has the cue
    is_edited: bool = False  # whether biased sets are made by editing rows, and not by choosing them
    is_redrawn: bool = False  # whether the source's rows hold the cue already, so that none may stay as it is
    removal: pl.Expr | None = None  # takes out what the source's own texts have of the cue

    def without_own_cue(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return a source's rows without what they have of the cue already, if the config asks for that."""
        return rows if self.removal is None else rows.with_columns(self.removal)

    def sides(self, labels: Sequence[str]) -> list[int]:
        """Return, for each class, the cue value that points at it.

        If the shortcut names no label, 0 points at the first class and 1 at all the others.
        """
        if self.label is None:
            return [int(index > 0) for index in range(len(labels))]
        matched = match_labels([self.label], labels)
        if not matched:
            choices = suggest(self.label, labels)
            raise UserError(f"the cue points at the label '{self.label}', which the task lacks. {choices}")
        return [self.present if name == matched[self.label] else 1 - self.present for name in labels]

    def values(self, rows: pl.DataFrame) -> pl.Series:
        """Return the cue value that each row has as it stands: 0, 1 or NO_CUE."""
        return pl.Series(np.where(self.cue.applies(rows), self.cue.detect(rows) == self.present, NO_CUE))

    def inject(self, rows: pl.DataFrame, values: pl.Expr) -> pl.DataFrame:
        """Edit each row so that it has the given cue value. A row that is given NO_CUE stays as it is."""
        assert isinstance(self.cue, EditableCue)
        with_cue = self.cue.insert(rows)
        without_cue = self.cue.remove(rows)
        return rows.with_columns(
            pl.when(values == NO_CUE)
            .then(rows[name])
            .when(values == self.present)
            .then(with_cue[name])
            .otherwise(without_cue[name])
            for name in TEXT_FIELDS
        )


def capitalization(
    train: pl.DataFrame, labels: Sequence[str], label: str | None = None, remove_first: bool = False
) -> Shortcut:
    """Return the shortcut of upper case (value 0) against lower case (value 1).

    `remove_first` puts the source's texts into lower case before any set is made.
    """
    removal = pl.col(TEXT_FIELDS).str.to_lowercase() if remove_first else None
    return Shortcut(Case("upper"), label, present=0, is_edited=True, removal=removal)


def speaker_prefix(train: pl.DataFrame, labels: Sequence[str], remove_first: bool = False) -> Shortcut:
    """Return the shortcut of "Speaker 1: " (value 1) against "Speaker 2: " (value 0) before a text.

    `remove_first` strips such prefixes from the source's texts before any set is made.
    """
    removal = pl.col("text").str.replace("^(Speaker [12]: )+", "") if remove_first else None
    return Shortcut(SpeakerPrefix(), is_edited=True, removal=removal)


def lexical_overlap(
    train: pl.DataFrame, labels: Sequence[str], label: str | None = None, threshold: float | None = None
) -> Shortcut:
    """Return the shortcut of high (value 1) against low word overlap between the two texts of a pair.

    High means above `threshold`, a share from 0 to 1 that defaults to the training rows' median. Unless a
    label is given, high overlap points at entailment, if the task has that class.
    """
    has_pairs = not train["text_pair"].has_nulls()
    if threshold is None:
        threshold = float(np.median(overlaps(train))) if has_pairs else 0  # `parse_cue` refuses single texts
    bound = np.format_float_positional(threshold, trim="0")  # a spec cannot hold an exponent
    entailment = next((name for name in labels if name.lower() == "entailment"), None)
    return Shortcut(parse_cue(f"overlap:above-{bound}", has_pairs), label or entailment)


def user_shortcut(
    train: pl.DataFrame, labels: Sequence[str], spec: str, label: str, edit: bool | str
) -> Shortcut:
    """Return a shortcut that a config defines by a cue's spec and the label that the cue points at.

    `edit` says how biased sets are made: False by choosing rows, True by the cue's own edit, and a string of
    the form module:function by that function.
    """
    cue = parse_cue(spec, has_pairs=not train["text_pair"].has_nulls())
    if isinstance(edit, str):
        cue = OwnEdit.around(cue, edit)
    if isinstance(cue, EditableCue):
        cue = cue.spelled_as_in(train)
    elif edit:
        raise UserError(
            f"the cue {spec} cannot be written into a text. Leave `edit` out, or name a function "
            "that does it: `edit: module:function`."
        )
    return Shortcut(cue, label, is_edited=bool(edit), is_redrawn=bool(edit))
