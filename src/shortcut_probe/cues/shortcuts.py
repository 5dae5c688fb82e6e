"""A cue as a study plants it. Each row has the value 0 or 1, and each value points at some classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.own_edit import OwnEdit
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.scales import overlaps
from shortcut_probe.data.labels import match_labels
from shortcut_probe.errors import UserError, suggest

NO_CUE = -1


@dataclass(frozen=True)
class Shortcut:
    cue: Cue
    label: str | None = None  # the class that the cue points at
    present: int = 1  # the value of a row that has the cue
    is_edited: bool = False  # biased sets are made by editing rows, not by choosing them
    is_redrawn: bool = False  # the rows hold the cue already, so none may stay as it is
    removal: pl.Expr | None = None  # takes out what the source's own texts have of the cue

    def without_own_cue(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if self.removal is None else rows.with_columns(self.removal)

    def sides(self, labels: Sequence[str]) -> list[int]:
        """For each class, the value that points at it. With no label, 0 points at the first alone."""
        if self.label is None:
            return [int(index > 0) for index in range(len(labels))]
        if not (match := match_labels([self.label], labels)):
            choices = suggest(self.label, labels)
            raise UserError(f"the cue points at the label '{self.label}', which the task lacks. {choices}")
        return [self.present if name == match[self.label] else 1 - self.present for name in labels]

    def values(self, rows: pl.DataFrame) -> pl.Series:
        return pl.Series(np.where(self.cue.applies(rows), self.cue.detect(rows) == self.present, NO_CUE))

    def inject(self, rows: pl.DataFrame, values: pl.Expr) -> pl.DataFrame:
        """Write each row's value into it. A row with NO_CUE stays as it is."""
        assert isinstance(self.cue, EditableCue)
        has, lacks = self.cue.insert(rows), self.cue.remove(rows)
        return rows.with_columns(
            pl.when(values == NO_CUE)
            .then(rows[name])
            .when(values == self.present)
            .then(has[name])
            .otherwise(lacks[name])
            for name in ("text", "text_pair")
        )


def capitalization(
    train: pl.DataFrame, labels: Sequence[str], label: str | None = None, remove_first: bool = False
) -> Shortcut:
    removal = pl.col("text", "text_pair").str.to_lowercase() if remove_first else None
    return Shortcut(parse_cue("upper", has_pairs=False), label, present=0, is_edited=True, removal=removal)


def speaker_prefix(train: pl.DataFrame, labels: Sequence[str], remove_first: bool = False) -> Shortcut:
    removal = pl.col("text").str.replace("^(Speaker [12]: )+", "") if remove_first else None
    return Shortcut(parse_cue("speaker_prefix", has_pairs=False), is_edited=True, removal=removal)


def lexical_overlap(
    train: pl.DataFrame, labels: Sequence[str], label: str | None = None, threshold: float | None = None
) -> Shortcut:
    has_pairs = not train["text_pair"].has_nulls()
    if threshold is None:
        threshold = float(np.median(overlaps(train))) if has_pairs else 0
    cue = parse_cue(f"overlap:above-{np.format_float_positional(threshold, trim='0')}", has_pairs)
    return Shortcut(cue, label or next((name for name in labels if name.lower() == "entailment"), None))


def own(train: pl.DataFrame, labels: Sequence[str], cue: str, label: str, edit: bool | str) -> Shortcut:
    parsed = parse_cue(cue, has_pairs=not train["text_pair"].has_nulls())
    if isinstance(edit, str):
        parsed = OwnEdit.around(parsed, edit)
    if edit and not isinstance(parsed, EditableCue):
        raise UserError(
            f"the cue {cue} cannot be written into a text. Leave `edit` out, or name a function "
            "that does it: `edit: module:function`."
        )
    parsed = parsed.as_in(train) if isinstance(parsed, EditableCue) else parsed
    return Shortcut(parsed, label, is_edited=bool(edit), is_redrawn=bool(edit))
