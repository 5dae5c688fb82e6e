"""Setting rows with a cue against rows without it, so that a model can be scored on both.

A *target* is a cue together with the labels that it points at. Two boolean columns then describe each row:
`cue` says whether it has the cue, and `side` whether its label is one of those. They make four cells. A row
*agrees* with the cue if the two are equal, and *conflicts* with it otherwise. A model's *gap* is its accuracy
on the rows that agree, less that on the rows that conflict.

A *contrast* holds the rows for one such measurement. If the cue can be edited, they are the same texts with
it and without it. Otherwise they are real rows, which may be weighted so that both kinds are equally hard.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, Cue, EditableCue, texts_of
from shortcut_probe.cues.kinds.topics import SAMPLE_ROWS
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.cues.text.lexicon import PRIOR_ROWS, Lexicon
from shortcut_probe.effects.editing import Forms
from shortcut_probe.stats import MIN_GROUP, unbiasing_weights

USUAL_FORM = "as in the rows"  # the form of a cue that is written as the data has it, and not varied
# The values of (side, cue) in the four cells. The first two agree, and the last two conflict.
CELLS = ((True, True), (False, False), (True, False), (False, True))
MIN_CELL_ROWS = 5  # the rows that every cell needs for a gap to be reported
MAX_GROUPED_LABELS = 10  # with more labels, those that a cue does not point at form one group
STRATA = 12  # the levels of difficulty within which real rows are matched
# The end of a group's name, by whether its rows have the cue. The name starts with their label.
GROUP_SUFFIXES = {True: ", with the cue", False: ", without the cue"}


@dataclass(frozen=True)
class Target:
    """A cue to measure, with the labels that it points at."""

    cue: Cue
    id: str
    name: str
    spec: str  # as --cue writes it
    sides: tuple[str, ...]  # the labels that the cue points at
    by_rows: bool = False  # whether to measure it on real rows, even if it can be edited
    may_be_a_subject: bool = False  # whether its words have a meaning, which other words may share
    is_one_sided: bool = False  # whether all rows of --data have one label, so that two cells stay empty

    @property
    def is_edited(self) -> bool:
        """Whether it is measured by editing texts, and not by comparing real rows."""
        return isinstance(self.cue, EditableCue) and not self.by_rows

    def marked(self, rows: pl.DataFrame, has_cue: np.ndarray | bool | None = None) -> pl.DataFrame:
        """Add the columns `cue` and `side`. The cue is detected in the rows unless `has_cue` is given."""
        cue = self.cue.detect(rows) if has_cue is None else has_cue
        return rows.with_columns(cue=cue, side=pl.col("label").is_in(self.sides))

    def conflicts_in(self, rows: pl.DataFrame) -> dict[bool, int]:
        """Count the conflicting rows that have the cue (under True), and those that lack it (under False)."""
        rows = self.marked(rows)
        return {has_cue: len(rows.filter(cue=has_cue, side=not has_cue)) for has_cue in (True, False)}

    def fewest_in(self, rows: pl.DataFrame) -> int:
        """Return the size of the smallest of the four cells among these rows."""
        return Contrast(self, self.marked(rows)).smallest_group[0]


def editable_cues(targets: Sequence[Target]) -> list[EditableCue]:
    """Return those of the targets' cues that can be written into a text and taken out of it."""
    return [target.cue for target in targets if isinstance(target.cue, EditableCue)]


@dataclass(frozen=True)
class Contrast:
    """The rows on which one form of a cue is measured.

    Besides `cue` and `side`, the rows have these columns:

    - `group` names the row's label and says whether it has the cue.
    - `weight` makes the cue independent of the label.
    - `match`, if it is there, is the weight with which the row counts towards the gap.

    Edited rows come first all with the cue, and then all without it. A *placebo* is a harmless edit of the
    same kind as the cue, which shows how much the model reacts to any such edit.
    """

    target: Target
    rows: pl.DataFrame
    form: str = USUAL_FORM
    placebo: pl.DataFrame | None = None  # like `rows`, but with the placebo in place of the cue
    placebo_name: str | None = None
    min_rows: int = MIN_CELL_ROWS  # that a cell or a group needs in order to be scored

    @property
    def groups(self) -> dict[str, pl.DataFrame]:
        """The rows of each group that is large enough, by its name."""
        parts = self.rows.sort("group", maintain_order=True).partition_by("group", as_dict=True)
        return {name: part for (name,), part in parts.items() if len(part) >= self.min_rows}

    @property
    def smallest_group(self) -> tuple[int, str]:
        """The size of the smallest of the four cells, and a phrase that describes its rows to the user."""
        cells = list(CELLS)
        if self.target.is_one_sided:
            cells = [(side, has_cue) for side, has_cue in CELLS if side == self.rows["side"].any()]
        count, side, has_cue = min((len(self.rows.filter(side=s, cue=c)), s, c) for s, c in cells)
        label = "the label" if side else "a label other than"
        kind = "have the cue" if has_cue else "lack the cue"
        if self.target.is_edited:
            kind = "can be edited"
        return count, f"rows with {label} {' or '.join(self.target.sides)} that {kind}"


def edited_contrast(
    target: Target, forms: Forms, form: str = USUAL_FORM, has_placebo: bool = False
) -> Contrast:
    """Set the same rows with the cue against themselves without it."""

    def paired_with_absent(present: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([target.marked(present, True), target.marked(forms.absent, False)])

    assert isinstance(target.cue, EditableCue)
    rows = _with_groups_and_weights(paired_with_absent(forms.present), target)
    if not has_placebo:
        return Contrast(target, rows, form)
    placebo, name = target.cue.placebo(forms.absent)
    return Contrast(target, rows, form, paired_with_absent(placebo), name)


def unedited_contrast(
    target: Target, rows: pl.DataFrame, evidence: np.ndarray | None, has_cue: np.ndarray
) -> Contrast:
    """Set the real rows that have the cue against those that lack it.

    Rows that conflict may simply be harder. So if `evidence` [rows] from `WordEvidence` is given, the rows of
    each side are matched on it, and are then as hard with the cue as without it.
    """
    rows = _with_groups_and_weights(target.marked(rows, has_cue), target)
    if evidence is None:
        return Contrast(target, rows)
    stratum = (pl.col("evidence").rank("min") - 1) * STRATA // pl.len()
    rows = rows.with_columns(evidence=evidence).with_columns(stratum=stratum.over("side"))
    # Overlap weights (Li, Morgan and Zaslavsky, 2018): a row counts by the share of its stratum that differs
    # from it in the cue. The half row keeps each weight above 0.
    alike = pl.len().over("side", "stratum", "cue")
    total = pl.len().over("side", "stratum")
    rows = rows.with_columns(match=(total - alike + 0.5) / (total + 1))
    return Contrast(target, rows.drop("evidence", "stratum"))


def weighted_jointly(contrasts: list[Contrast]) -> list[Contrast]:
    """Give the unedited contrasts one set of weights, under which none of their cues predicts the label.

    Otherwise a model that follows one cue could seem accurate where another conflicts. The unedited contrasts
    must all hold the same rows. Edited ones are returned as they are.
    """
    unedited = [contrast for contrast in contrasts if not contrast.target.is_edited]
    if len(unedited) < 2:
        return contrasts
    # Each cue may merge the labels in its own way, so a row's label here is the combination of them all.
    labels = pl.DataFrame({str(n): _group_labels(c.rows, c.target) for n, c in enumerate(unedited)})
    cues = [contrast.rows["cue"].to_numpy() for contrast in unedited]
    weights = unbiasing_weights(labels.to_struct().rank("dense").to_numpy(), *cues)
    columns = {"weight": weights}
    if "match" not in unedited[0].rows:
        columns["match"] = weights
    return [c if c.target.is_edited else replace(c, rows=c.rows.with_columns(**columns)) for c in contrasts]


def group_names(rows: pl.DataFrame, labels: pl.Series) -> pl.Series:
    """Name each row's group, by its entry in `labels` and its column `cue`."""
    suffix = pl.when("cue").then(pl.lit(GROUP_SUFFIXES[True])).otherwise(pl.lit(GROUP_SUFFIXES[False]))
    return rows.select(pl.lit(labels) + suffix).to_series()


def _with_groups_and_weights(rows: pl.DataFrame, target: Target) -> pl.DataFrame:
    labels = _group_labels(rows, target)
    weights = unbiasing_weights(labels.to_numpy(), rows["cue"].to_numpy())
    return rows.with_columns(group=group_names(rows, labels), weight=weights)


def _group_labels(rows: pl.DataFrame, target: Target) -> pl.Series:
    """Return the labels to group the rows by. Many labels, or rare ones, are merged into the two sides."""
    counts = rows.unique("row")["label"].value_counts()["count"]
    if len(counts) > MAX_GROUPED_LABELS or counts.lt(MIN_GROUP).any():
        return rows["side"].replace_strict({True: " or ".join(target.sides), False: "other labels"})
    return rows["label"]


class WordEvidence:
    """How strongly each row's words point at a cue's labels, apart from the cue itself.

    This stands in for how easy a row is, without asking the model. The words' weights are learned from the
    rows themselves and from a sample of the training corpus.
    """

    def __init__(self, rows: pl.DataFrame, corpus: Corpus) -> None:
        sample = corpus.rows.head(SAMPLE_ROWS)
        is_repeat = texts_of(sample, BOTH).is_in(texts_of(rows, BOTH).implode())
        self._count = len(rows)
        self._tables = [rows, sample.filter(~is_repeat)]

    @cached_property
    def _lexicon(self) -> Lexicon:
        return unlabelled_lexicon(pl.concat([texts_of(rows, BOTH).alias("text") for rows in self._tables]))

    def towards(self, target: Target) -> np.ndarray:
        """Return a score for each row, which is higher the more its words point at the target's labels."""
        marked = pl.concat([target.marked(rows).select("cue", "side") for rows in self._tables if len(rows)])
        unexplained_by_cue = marked.select(pl.col("side") - pl.col("side").mean().over("cue"))
        return left_out_word_scores(self._lexicon, unexplained_by_cue.to_series().to_numpy())[: self._count]


def unlabelled_lexicon(texts: pl.Series) -> Lexicon:
    """Index the words of the texts, as if they all had one label."""
    return Lexicon(texts, np.zeros(len(texts), dtype=int), 1)


def left_out_word_scores(lexicon: Lexicon, values: np.ndarray) -> np.ndarray:
    """Predict each row's entry of `values` [rows] from its words, in the manner of naive Bayes.

    A word's score is the mean value of the other rows that have it, shrunk towards 0, and a row's is the sum
    over its words. Each row is left out of its own score, which therefore cannot leak its value.
    """
    words = lexicon.matrix
    weights = 1 / (lexicon.rows - 1 + PRIOR_ROWS)
    return np.asarray(words @ (weights * (words.T @ values)) - values * (words @ weights))
