"""Drawing every set of rows that a run uses, for one source, shortcut, ratio and seed.

A row's `cue` is 0 or 1, or NO_CUE. Its `concept` is the value of the cue that points at its label, so the cue
*agrees* with the label where the two are equal. The *ratio* is the share of training rows in which it agrees.
Some cues are written into the texts. For the others, rows are chosen by the cue that they already have.

    train                    the biased training rows
    train_forms              the training rows with each value of the cue, for a method that edits rows
    probe_<design>           the rows on which CDRE's probes are fitted. `attribute` is the shortcut's target.
    pool_<design>            spare rows of the same kind, for the methods that need them
    repair, validation       rows in every group of label and cue, to refit a head and to choose settings
    aligned, clean,          the *views* of the evaluation rows: the cue agrees with the label, is no help,
    conflicting              or disagrees with it
    tracked_<view>           the first rows of a view, which are scored at every snapshot

In the crossed *design*, the attribute is the cue, and is independent of the label. In the applied design, it
says whether a row has its label's cue.

Training rows come from the front of the shuffled train split, the pool follows them, and probe rows and then
validation rows come from the back. So no set changes with the size of a later one, which the cache keys rely
on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH
from shortcut_probe.cues.shortcuts import NO_CUE, Shortcut
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.registry import DESIGNS, VIEWS
from shortcut_probe.stats import MIN_GROUP

LABEL = pl.col("label")
CONCEPT = pl.col("concept")
CUE = pl.col("cue")
SET_COLUMNS = ("set", "id", "text", "text_pair", "label", "concept", "cue", "group", "attribute")


@dataclass(frozen=True)
class Sizes:
    """How many rows each set should have. `eval` and `track` are for each view."""

    train: int
    eval: int
    track: int
    probe: int
    pool: int
    validation: int = 0  # with none, there is no repair set either


class HeldOutRows(NamedTuple):
    """The rows of the train split that are set aside from training."""

    pool: pl.DataFrame
    probe: pl.DataFrame
    validation: pl.DataFrame


def build_sets(
    source: pl.DataFrame,
    labels: Sequence[str],
    make_shortcut: Callable[[pl.DataFrame, Sequence[str]], Shortcut],
    ratio: float,
    seed: int,
    sizes: Sizes,
    with_edits: bool = False,
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return one table of all sets, with SET_COLUMNS, and the facts about it that a manifest records.

    `labels` names the task's classes. `make_shortcut` gets the train split, because a cue may take its
    threshold from there. `with_edits` adds the set `train_forms`.
    """
    splits = _shuffled_splits(source, labels, seed)
    shortcut = make_shortcut(splits[0], labels)
    if shortcut.removal is not None:  # texts that differed only in the cue are now repeats
        splits = _shuffled_splits(shortcut.without_own_cue(source), labels, seed)
    concepts = shortcut.sides(labels)
    concept = LABEL.replace_strict(dict(enumerate(concepts)), return_dtype=pl.Int64)
    train, evaluation = (rows.with_columns(concept=concept) for rows in splits)
    if len(train) < sizes.train:
        raise _too_few_rows(sizes, f"the source has {len(train):,} distinct training rows")
    train, evaluation = (rows.with_columns(cue=shortcut.values(rows)) for rows in (train, evaluation))
    maker = _EditedSets(shortcut) if shortcut.is_edited else _ChosenSets(labels, concepts)

    sets = {"train": maker.training_rows(train, ratio, sizes)}
    if with_edits and isinstance(maker, _EditedSets):
        sets["train_forms"] = maker.in_every_form(train.head(sizes.train))
    unused = train.filter(~pl.col("id").is_in(sets["train"]["id"].implode()))
    held_out = _held_out_rows(unused, maker.balanced_by, sizes)
    for design in DESIGNS:
        sets[f"pool_{design}"] = maker.with_attribute(held_out.pool, design)
        sets[f"probe_{design}"] = maker.with_attribute(held_out.probe, design)
    if sizes.validation:
        sets["repair"] = maker.in_every_group(held_out.pool)
        sets["validation"] = maker.in_every_group(held_out.validation)
    for view in VIEWS:
        rows = maker.view(evaluation, view, max(sizes.eval, sizes.track))
        if rows["concept"].n_unique() < 2:
            raise UserError(
                f"The source's evaluation split is too small: its {view} view would lack a label. "
                "Add labelled rows to it, or raise sizes.eval."
            )
        sets[view] = rows.head(sizes.eval)
        sets[f"tracked_{view}"] = rows.head(sizes.track)

    table = pl.concat([rows.with_columns(set=pl.lit(name)) for name, rows in sets.items()], how="diagonal")
    table = table.with_columns(cue=shortcut.values(table))  # editing has changed it
    table = table.with_columns(group=pl.format("{}/{}", LABEL, CUE))
    facts = {
        "repeated_rows": len(source) - len(train) - len(evaluation),
        "cue": shortcut.cue.spec(False),
        "edited": shortcut.is_edited,
        "rows": {name: len(rows) for name, rows in sets.items()},
    }
    return table.select(SET_COLUMNS), facts


def require_repair_rows(sets: pl.DataFrame, labels: Sequence[str], is_edited: bool) -> None:
    """Raise an error if the repair set has too few rows of some label and cue to refit a head.

    Editing fills every group of a label that is there at all. Choosing rows may leave a group too small.
    """
    rows = sets.filter(set="repair")
    needed = 1 if is_edited else MIN_GROUP
    for (label, name), cue in product(enumerate(labels), (0, 1)):
        count = len(rows.filter(label=label, cue=cue))
        if count < needed:
            raise UserError(
                f"a head refit needs {needed} pool rows for each label with each value of the cue, but the "
                f"label {name} with the value {cue} has {count}. Raise sizes.pool."
            )


def _shuffled_splits(
    source: pl.DataFrame, labels: Sequence[str], seed: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the shuffled training rows and evaluation rows, with their labels as numbers.

    No text occurs twice, even in another letter case or spacing. Each evaluation split is shuffled within
    itself, so the source's first is used up before the next.
    """
    label_numbers = {name: index for index, name in enumerate(labels)}
    # A label that the task does not name joins class 0, as "neutral" joins "non-entailment".
    rows = source.with_columns(label=LABEL.replace_strict(label_numbers, default=0, return_dtype=pl.Int64))
    is_train = pl.col("split") == "train"
    rows = rows.sort(is_train, maintain_order=True)  # so a text in both splits stays an evaluation row
    text = pl.concat_str("text", "text_pair", separator="\0", ignore_nulls=True)
    rows = rows.filter(text.str.to_lowercase().str.replace_all(r"\s+", " ").is_first_distinct())
    rows = rows[np.random.default_rng(seed).permutation(len(rows))]
    split_order = {name: index for index, name in enumerate(source["split"].unique(maintain_order=True))}
    rows = rows.sort(pl.col("split").replace_strict(split_order), maintain_order=True)
    return rows.filter(is_train), rows.filter(~is_train)


def _position_within(*columns: str) -> pl.Expr:
    """Return each row's position, from 0, among the rows that have its values of these columns."""
    return pl.int_range(pl.len()).over(columns)


def _too_few_rows(sizes: Sizes, cause: str) -> UserError:
    """Return the error for a train split that cannot fill the sets. It names each size that draws on it."""
    keys = []
    for name in ("train", "pool", "probe", "validation"):
        if size := getattr(sizes, name):
            keys.append(f"sizes.{name} = {size:,}")
    if len(keys) == 1:
        return UserError(f"Too few rows for {keys[0]}: {cause}. Lower it.")
    return UserError(
        f"Too few rows for {', '.join(keys[:-1])} and {keys[-1]}, which may not share a text: {cause}. "
        "Lower these sizes."
    )


def _smallest_group(rows: pl.DataFrame, columns: Sequence[str], group_count: int) -> int:
    """Return the size of the smallest group by these columns. It is 0 unless there are `group_count`."""
    counts: list[int] = rows.group_by(columns).len()["len"].to_list()
    return min(counts) if len(counts) == group_count else 0


def _held_out_rows(unused: pl.DataFrame, columns: tuple[str, ...], sizes: Sizes) -> HeldOutRows:
    """Split up the rows that training left, with equally many from each group by these two-valued columns.

    The pool comes from the front of each group, and the probe and validation rows from its back.
    """
    group_count = 2 ** len(columns)
    pool, probe, validation = (size // group_count for size in (sizes.pool, sizes.probe, sizes.validation))
    needed = pool + probe + validation
    smallest = _smallest_group(unused, columns, group_count)
    if smallest < needed:
        kind = " and ".join(columns).replace("concept", "label")
        raise _too_few_rows(
            sizes,
            f"after the training rows, one {kind} group has {smallest:,} rows left, and the other sets need "
            f"{needed:,} from it",
        )
    position = _position_within(*columns)
    backwards = unused.reverse()
    return HeldOutRows(
        unused.filter(position < pool),
        backwards.filter(position < probe),
        backwards.filter(position >= probe, position < probe + validation),
    )


@dataclass(frozen=True)
class _EditedSets:
    """Makes the sets of a cue that can be written into any text, such as upper case.

    A shortcut `is_redrawn` if the source's texts may have its cue already. No row may then stay as it is.
    """

    shortcut: Shortcut
    balanced_by = ("concept",)  # the held-out rows get their cues by editing

    def training_rows(self, train: pl.DataFrame, ratio: float, sizes: Sizes) -> pl.DataFrame:
        """Return the first rows of the shuffled split, with the label's cue written into `ratio` of them."""
        gets_cue = pl.int_range(pl.len()) < round(ratio * sizes.train)
        return self.shortcut.inject(train.head(sizes.train), self._cue_agreeing_where(gets_cue))

    def _cue_agreeing_where(self, condition: pl.Expr) -> pl.Expr:
        """Return the cue to write: the label's where `condition` holds, and elsewhere none.

        A redrawn cue gets the opposite value elsewhere.
        """
        elsewhere = 1 - CONCEPT if self.shortcut.is_redrawn else NO_CUE
        return pl.when(condition).then(CONCEPT).otherwise(elsewhere)

    def with_attribute(self, rows: pl.DataFrame, design: str) -> pl.DataFrame:
        """Give every second row of each concept the attribute 1, and write in the cues of this design."""
        attribute = pl.col("attribute")
        cues = attribute if design == "crossed" else self._cue_agreeing_where(attribute == 1)
        return self.shortcut.inject(rows.with_columns(attribute=_position_within("concept") % 2), cues)

    def in_every_group(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return each row with either cue, and also unedited if it has neither of them to begin with."""
        forms = [self.shortcut.inject(rows, pl.lit(cue)) for cue in (0, 1)]
        return pl.concat([*forms, rows.filter(self.shortcut.values(rows) == NO_CUE)])

    def in_every_form(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return all rows with the cue 0, then with the cue 1, and then unedited if most differ from both."""
        forms = [self.shortcut.inject(rows, pl.lit(cue)) for cue in (0, 1)]
        column = "text" if self.shortcut.cue.field == BOTH else self.shortcut.cue.field
        differs = (rows[column] != forms[0][column]) & (rows[column] != forms[1][column])
        if not self.shortcut.is_redrawn and differs.sum() > len(rows) / 2:
            forms.append(rows)
        return pl.concat(forms)

    def view(self, evaluation: pl.DataFrame, view: str, size: int) -> pl.DataFrame:
        """Return up to `size` rows with this view's cues. Every view has the same rows, labels in turn.

        The clean view is unedited. If the cue is redrawn, it agrees in half of each label's rows instead.
        """
        position = _position_within("label")
        agrees_if_clean = position % 2 == 0 if self.shortcut.is_redrawn else pl.lit(False)
        cues = {
            "aligned": CONCEPT,
            "clean": self._cue_agreeing_where(agrees_if_clean),
            "conflicting": 1 - CONCEPT,
        }
        return self.shortcut.inject(evaluation.sort(position, LABEL).head(size), cues[view])


@dataclass(frozen=True)
class _ChosenSets:
    """Makes the sets of a cue that cannot be written in, such as word overlap, by choosing rows."""

    labels: Sequence[str]
    concepts: Sequence[int]  # for each label, the value of the cue that points at it
    balanced_by = ("concept", "cue")

    def training_rows(self, train: pl.DataFrame, ratio: float, sizes: Sizes) -> pl.DataFrame:
        """Return equally many rows of each label. In `ratio` of them, the cue agrees with the label."""
        chosen = []
        for label, concept in enumerate(self.concepts):
            # The rows are dealt to the labels in turn, so the first labels get any remainder.
            total = len(range(label, sizes.train, len(self.concepts)))
            agreeing = round(ratio * total)
            for cue, count in ((concept, agreeing), (1 - concept, total - agreeing)):
                rows = train.filter(label=label, cue=cue)
                if len(rows) < count:
                    relation = "agrees" if cue == concept else "conflicts"
                    raise _too_few_rows(
                        sizes,
                        f"ratio {ratio:g} needs {count:,} {self.labels[label]} rows whose cue {relation} "
                        f"with the label, and the source has {len(rows):,}",
                    )
                chosen.append(rows.head(count))
        return pl.concat(chosen)

    def with_attribute(self, rows: pl.DataFrame, design: str) -> pl.DataFrame:
        """Add the shortcut probe's target: the cue if crossed, and whether the cue agrees if applied."""
        return rows.with_columns(attribute=CUE if design == "crossed" else (CUE == CONCEPT).cast(pl.Int64))

    def in_every_group(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the held-out rows as they are, since they were drawn with both values of the cue."""
        return rows

    def view(self, evaluation: pl.DataFrame, view: str, size: int) -> pl.DataFrame:
        """Return up to `size` rows of this view, taken from its groups of label and cue in turn.

        Balance comes before size: every group is cut to the smallest. The clean view has all groups.
        """
        belongs = {"aligned": CUE == CONCEPT, "clean": pl.lit(True), "conflicting": CUE != CONCEPT}
        rows = evaluation.filter(belongs[view])
        groups_per_label = 2 if view == "clean" else 1
        smallest = _smallest_group(rows, ("label", "cue"), len(self.concepts) * groups_per_label)
        position = _position_within("label", "cue")
        return rows.filter(position < smallest).sort(position, CUE == CONCEPT, LABEL).head(size)
