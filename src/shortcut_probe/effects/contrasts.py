"""Rows with a cue against rows without it: the same ones edited, or others that are as hard."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.effects.editing import Forms
from shortcut_probe.stats import MIN_GROUP, unbiasing_weights

USUAL = "as in the rows"
GROUPS = ((True, True), (False, False), (True, False), (False, True))  # has the cue's label, has the cue
FEWEST = 5  # rows of a group, for there to be a gap at all
MAX_GROUPED_LABELS, STRATA = 10, 12


@dataclass(frozen=True)
class Target:
    """A cue to measure, with the labels that it points at."""

    cue: Cue
    id: str
    name: str
    spec: str  # as --cue writes it
    sides: tuple[str, ...]
    by_rows: bool = False  # even though it can be edited
    may_be_a_subject: bool = False  # it is made of words with a meaning, which others may share

    @property
    def is_edited(self) -> bool:
        return isinstance(self.cue, EditableCue) and not self.by_rows

    def marked(self, rows: pl.DataFrame, has_cue: np.ndarray | bool | None = None) -> pl.DataFrame:
        """With the columns `cue`, and `side`: whether the row has a label that the cue points at."""
        cue = self.cue.detect(rows) if has_cue is None else has_cue
        return rows.with_columns(cue=cue, side=pl.col("label").is_in(self.sides))

    def conflicts_in(self, rows: pl.DataFrame) -> dict[bool, int]:
        """How many rows go against the cue, by whether they have it."""
        rows = self.marked(rows)
        return {has: len(rows.filter(cue=has, side=not has)) for has in (True, False)}

    def fewest_in(self, rows: pl.DataFrame) -> int:
        """The size of the smallest of its four groups."""
        return Contrast(self, self.marked(rows)).smallest_group[0]


def editable(targets: Sequence[Target]) -> list[EditableCue]:
    return [target.cue for target in targets if isinstance(target.cue, EditableCue)]


@dataclass(frozen=True)
class Contrast:
    target: Target
    rows: pl.DataFrame  # with `cue`, `side`, `group`, `weight`, and `match` if they are matched
    form: str = USUAL
    placebo: pl.DataFrame | None = None  # as `rows`, but with a placebo in place of the cue
    placebo_name: str | None = None
    fewest: int = FEWEST

    @property
    def groups(self) -> dict[str, pl.DataFrame]:
        parts = self.rows.sort("group", maintain_order=True).partition_by("group", as_dict=True)
        return {name: part for (name,), part in parts.items() if len(part) >= self.fewest}

    @property
    def smallest_group(self) -> tuple[int, str]:
        """Its size, and its rows in words."""
        count, side, has = min((len(self.rows.filter(side=s, cue=c)), s, c) for s, c in GROUPS)
        label = ("the label " if side else "a label other than ") + " or ".join(self.target.sides)
        kind = "can be edited" if self.target.is_edited else "have the cue" if has else "lack the cue"
        return count, f"rows with {label} that {kind}"


def edited(target: Target, forms: Forms, form: str = USUAL, has_placebo: bool = False) -> Contrast:
    def paired(present: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([target.marked(present, True), target.marked(forms.absent, False)])

    assert isinstance(target.cue, EditableCue)
    rows = _grouped(paired(forms.present), target)
    if not has_placebo:
        return Contrast(target, rows, form)
    control, name = target.cue.placebo(forms.absent)
    return Contrast(target, rows, form, paired(control), name)


def unedited(target: Target, rows: pl.DataFrame, ease: np.ndarray | None, has_cue: np.ndarray) -> Contrast:
    """With each row's `ease`, the rows of a side are weighted to be as hard with the cue as without it."""
    rows = _grouped(target.marked(rows, has_cue), target)
    if ease is None:
        return Contrast(target, rows)
    stratum = (pl.col("ease").rank("min") - 1) * STRATA // pl.len()
    rows = rows.with_columns(ease=ease).with_columns(stratum=stratum.over("side"))
    # Overlap weights (Li, Morgan and Zaslavsky, 2018). The half row keeps each above 0.
    own, both = pl.len().over("side", "stratum", "cue"), pl.len().over("side", "stratum")
    return Contrast(target, rows.with_columns(match=(both - own + 0.5) / (both + 1)).drop("ease", "stratum"))


def weighted_jointly(contrasts: list[Contrast]) -> list[Contrast]:
    """Those of unedited rows get weights under which none of their cues can answer for another."""
    real = [contrast for contrast in contrasts if not contrast.target.is_edited]
    if len(real) < 2:
        return contrasts
    labels = pl.DataFrame({str(n): _labels(c.rows, c.target) for n, c in enumerate(real)}).to_struct()
    weights = unbiasing_weights(labels.rank("dense").to_numpy(), *(c.rows["cue"].to_numpy() for c in real))
    columns = {"weight": weights} | ({} if "match" in real[0].rows else {"match": weights})
    return [c if c.target.is_edited else replace(c, rows=c.rows.with_columns(**columns)) for c in contrasts]


def _grouped(rows: pl.DataFrame, target: Target) -> pl.DataFrame:
    labels = _labels(rows, target)
    cue = pl.when("cue").then(pl.lit(", with the cue")).otherwise(pl.lit(", without the cue"))
    weights = unbiasing_weights(labels.to_numpy(), rows["cue"].to_numpy())
    return rows.with_columns(group=pl.lit(labels) + cue, weight=weights)


def _labels(rows: pl.DataFrame, target: Target) -> pl.Series:
    """With many labels or rare ones, those that the cue does not point at count as one."""
    counts = rows.unique("row")["label"].value_counts()["count"]
    if len(counts) > MAX_GROUPED_LABELS or counts.lt(MIN_GROUP).any():
        return rows["side"].replace_strict({True: " or ".join(target.sides), False: "other labels"})
    return rows["label"]
