"""Drawing every set of rows that a run uses, for one source, shortcut, ratio and seed.

A row's `cue` is 0 or 1, or NO_CUE. Its `concept` is the value of the cue that points at its label, so the cue
*agrees* with the label where the two are equal. The *ratio* is the share of training rows in which it agrees.
Some cues are written into the texts. For the others, rows are chosen by the cue that they already have.

    train                    the training rows: biased to a ratio, or as they come
    train_forms              the training rows with each value of the cue, for a method that edits rows
    probe_<design>           the rows on which CDRE's probes are fitted. `attribute` is the shortcut's target.
    random_<design>_<draw>   the probe rows, built in the same way from random labels, which `concept` holds
    pool_<design>            spare rows of the same kind, for the methods that need them
    repair, validation       rows in every group of label and cue, to refit a head and to choose settings
    aligned, clean,          the *views* of the evaluation rows: the cue agrees with the label, is no help,
    conflicting              or disagrees with it
    tracked_<view>           the first rows of a view, which are scored at every snapshot

In the crossed *design*, the attribute is the cue, and is independent of the label. In the applied design, it
says whether a row has its label's cue.

For a ratio, the training rows come from the front of the shuffled train split, and `held_out` draws from the
rest. So no set changes with the size of a later one, which the cache keys rely on. For *natural* training
rows, the probe rows come from the evaluation rows instead. A source's splits "probe" and "pool" replace
either supply.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.cues.shortcuts import NO_CUE, Shortcut
from shortcut_probe.data.source_rows import without_texts_like
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.registry import DESIGNS, VIEWS
from shortcut_probe.pipeline.rows.held_out import Supply, draw_held_out, position_within, too_few_rows
from shortcut_probe.pipeline.rows.set_makers import CONCEPT, CUE, LABEL, ChosenSets, EditedSets
from shortcut_probe.pipeline.rows.splits import ShuffledSplits
from shortcut_probe.stats import MIN_GROUP

SET_COLUMNS = ("set", "id", "text", "text_pair", "label", "concept", "cue", "group", "attribute")
# Given the train split, from which a cue may take its threshold, and the labels, it returns the shortcut.
MakeShortcut = Callable[[pl.DataFrame, Sequence[str]], Shortcut]


@dataclass(frozen=True)
class Sizes:
    """How many rows each set should have, where None is all of them. `eval` and `track` are for each view."""

    train: int | None  # only natural training rows can be all of them
    eval: int | None
    track: int | None
    probe: int
    pool: int = 0
    validation: int = 0  # there is a repair set only if there are both pool and validation rows
    random_draws: int = 0  # of random labels for the probe rows


def build_sets(
    source: pl.DataFrame,
    labels: Sequence[str],
    make_shortcut: MakeShortcut,
    ratio: float,
    seed: int,
    sizes: Sizes,
    with_edits: bool = False,
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return one table of all sets for a ratio, with SET_COLUMNS, and the facts that a manifest records.

    `labels` names the task's classes. `with_edits` adds the set `train_forms`.
    """
    assert sizes.train is not None
    task = _CueTask.from_source(source, labels, make_shortcut, seed)
    train = task.splits.train
    if len(train) < sizes.train:
        cause = f"the source has {len(train):,} distinct training rows"
        raise too_few_rows({"train": sizes.train}, cause, "Lower it.")

    sets = {"train": task.maker.training_rows(train, ratio, sizes.train)}
    if with_edits:
        sets |= task.form_sets(train.head(sizes.train))
    unused = train.filter(~pl.col("id").is_in(sets["train"]["id"].implode()))
    spare = _spare_rows(unused, train, sizes.train)
    held_out = task.held_out_rows(sizes, for_probe=spare, for_pool=spare)
    sets |= task.held_out_sets(held_out) | task.views(sizes)
    return task.table(sets, task.random_sets(held_out["probe"], sizes.random_draws, seed))


def build_natural_sets(
    source: pl.DataFrame,
    labels: Sequence[str],
    make_shortcut: MakeShortcut,
    training: pl.DataFrame,
    trainable: pl.DataFrame,
    seed: int,
    sizes: Sizes,
    with_edits: bool = False,
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Return what `build_sets` does, for these `training` rows as they are. The facts include their ratio.

    `training` has the columns id, text, text_pair and label, as a number. `trainable` holds all rows of the
    source that any run may train on. Their texts are never scored or probed, so that every run has the same
    probe rows and views. If `sizes.train` is None, the pool and validation rows may be taken from `training`.
    """
    task = _CueTask.from_source(source, labels, make_shortcut, seed)
    shortcut = task.shortcut
    train = task.splits.train
    unseen = task.splits.map(partial(without_texts_like, others=shortcut.without_own_cue(trainable)))
    task = replace(task, splits=replace(unseen, train=train))

    other_columns = source.drop("text", "text_pair", "label")  # a cue may be read from one of them
    training = task.with_cue(training.join(other_columns, "id", "left", maintain_order="left"))
    comparable = shortcut.without_own_cue(training)  # in the form that the splits' texts have
    if sizes.train is None:
        spare = _spare_rows(train, train, 0)
    else:
        spare = _spare_rows(without_texts_like(train, comparable), train, sizes.train)
    evaluation = Supply(task.splits.evaluation, "among the evaluation rows")
    held_out = task.held_out_rows(sizes, for_probe=evaluation, for_pool=spare)

    kept = without_texts_like(comparable, pl.concat([held_out["pool"], held_out["validation"]]))
    training = training.filter(pl.col("id").is_in(kept["id"].implode()))
    if training["label"].n_unique() < len(labels):
        raise UserError(
            f"The {len(training):,} training rows that sizes.pool and sizes.validation leave lack a label. "
            "Lower these sizes, or name a file as `pool` of a source of your own."
        )

    sets = {"train": training}
    if with_edits:
        sets |= task.form_sets(training)
    sets |= task.held_out_sets(held_out) | task.views(sizes)
    table, facts = task.table(sets, task.random_sets(held_out["probe"], sizes.random_draws, seed))
    return table, facts | {"ratio": _natural_ratio(training, shortcut)}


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


def _stacked(sets: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Return the sets as one table, with their names in the column `set`."""
    return pl.concat([rows.with_columns(set=pl.lit(name)) for name, rows in sets.items()], how="diagonal")


def _spare_rows(unused: pl.DataFrame, train: pl.DataFrame, training_size: int) -> Supply:
    """Return the supply of the rows of the train split that are left after so many training rows."""
    if not training_size:
        return Supply(unused, "in the train split")
    return Supply(unused, "after the training rows", training_size, before_training=train)


def _natural_ratio(training: pl.DataFrame, shortcut: Shortcut) -> float:
    """Return the share of the training rows whose cue points at their label.

    For a built-in cue that is written in, the ratio counts the rows that were given it. That is 0 if the
    `check` stage has shown that the source lacks the cue, which it has unless the cue is removed first.
    """
    if shortcut.is_edited and not shortcut.is_redrawn and shortcut.removal is None:
        return 0.0
    return len(training.filter(CUE == CONCEPT)) / len(training)


@dataclass(frozen=True)
class _CueTask:
    """A source's splits with one shortcut. It makes the sets that do not depend on the ratio."""

    labels: Sequence[str]
    shortcut: Shortcut
    splits: ShuffledSplits  # with the columns `concept` and `cue`
    repeated_rows: int  # how many rows of the source the splits lack

    @classmethod
    def from_source(
        cls, source: pl.DataFrame, labels: Sequence[str], make_shortcut: MakeShortcut, seed: int
    ) -> "_CueTask":
        """Shuffle a source's splits, make the shortcut, and find each row's cue."""
        splits = ShuffledSplits.from_source(source, labels, seed)
        shortcut = make_shortcut(splits.train, labels)
        if shortcut.removal is not None:  # texts that differed only in the cue are now repeats
            splits = ShuffledSplits.from_source(shortcut.without_own_cue(source), labels, seed)
        task = cls(labels, shortcut, splits, len(source) - splits.row_count)
        splits = splits.map(task.with_cue)
        if not shortcut.is_edited:  # rows are chosen by their cue, and one that has no value fits no group
            splits = splits.map(lambda rows: rows.filter(CUE != NO_CUE))
        return replace(task, splits=splits)

    @property
    def maker(self) -> EditedSets | ChosenSets:
        """What makes rows with a wanted value of this cue."""
        if self.shortcut.is_edited:
            return EditedSets(self.shortcut)
        return ChosenSets(self.labels, self.shortcut.sides(self.labels))

    def with_cue(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the columns `concept` and `cue` to rows whose labels are numbers."""
        concepts = dict(enumerate(self.shortcut.sides(self.labels)))
        concept = LABEL.replace_strict(concepts, return_dtype=pl.Int64)
        return rows.with_columns(concept=concept, cue=self.shortcut.values(rows))

    def form_sets(self, training: pl.DataFrame) -> dict[str, pl.DataFrame]:
        """Return the set `train_forms` of these unedited rows, or no set for a cue that is not edited."""
        maker = self.maker
        return {"train_forms": maker.in_every_form(training)} if isinstance(maker, EditedSets) else {}

    def held_out_rows(self, sizes: Sizes, for_probe: Supply, for_pool: Supply) -> dict[str, pl.DataFrame]:
        """Draw the pool, probe and validation rows. A source's own split comes before the given supply."""
        if self.splits.probe is not None:
            for_probe = Supply(self.splits.probe, "among the usable rows of the `probe` file")
        if self.splits.pool is not None:
            for_pool = Supply(self.splits.pool, "among the usable rows of the `pool` file")
        supplies = {"pool": for_pool, "probe": for_probe, "validation": for_pool}
        wanted = {"pool": sizes.pool, "probe": sizes.probe, "validation": sizes.validation}
        return draw_held_out(supplies, wanted, self.maker.balanced_by)

    def held_out_sets(self, held_out: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        """Return the sets that are made of the pool, probe and validation rows."""
        sets = {}
        for design, name in product(DESIGNS, ("pool", "probe")):
            sets[f"{name}_{design}"] = self.maker.with_attribute(held_out[name], design)
        if len(held_out["validation"]):
            if len(held_out["pool"]):
                sets["repair"] = self.maker.in_every_group(held_out["pool"])
            sets["validation"] = self.maker.in_every_group(held_out["validation"])
        return sets

    def random_sets(self, probe_rows: pl.DataFrame, draws: int, seed: int) -> dict[str, pl.DataFrame]:
        """Return the probe sets that these rows would give if their concepts were random, once for each draw.

        Shuffling the labels of the finished sets would not do. The applied design writes each row's cue from
        its label, and the control must keep that link. The random concepts are balanced in every true group.
        """
        generator = np.random.default_rng(seed)
        sets = {}
        for draw in range(draws):
            rows = probe_rows[generator.permutation(len(probe_rows))]
            rows = rows.with_columns(concept=position_within(*self.maker.balanced_by) % 2)
            for design in DESIGNS:
                sets[f"random_{design}_{draw}"] = self.maker.with_attribute(rows, design)
        return sets

    def views(self, sizes: Sizes) -> dict[str, pl.DataFrame]:
        """Return each view of the evaluation rows, and its tracked rows."""
        size = None if sizes.eval is None or sizes.track is None else max(sizes.eval, sizes.track)
        sets = {}
        for view in VIEWS:
            available = self.maker.view(self.splits.evaluation, view)
            if available["concept"].n_unique() < 2:
                cues = "" if self.shortcut.is_edited else ", with the cue and without it"
                raise UserError(
                    f"The source's evaluation split is too small: its {view} view would lack a label. "
                    f"Add rows of every label to it{cues}."
                )
            if available[:size]["concept"].n_unique() < 2:
                raise UserError(f"The {view} view would lack a label. Raise sizes.eval.")
            sets[view] = available[: sizes.eval]
            sets[f"tracked_{view}"] = available[: sizes.track]
        return sets

    def table(
        self, sets: dict[str, pl.DataFrame], random_sets: dict[str, pl.DataFrame]
    ) -> tuple[pl.DataFrame, dict[str, Any]]:
        """Return the sets as one table with SET_COLUMNS, and the facts about it that a manifest records."""
        parts = [_stacked(sets)]
        if random_sets:
            # They repeat each other's texts. An extraction runs a text only once if its rows are close
            # together.
            parts.append(_stacked(random_sets).sort("id", maintain_order=True))
        table = pl.concat(parts, how="diagonal")
        table = table.with_columns(cue=self.shortcut.values(table))  # editing has changed it
        table = table.with_columns(group=pl.format("{}/{}", LABEL, CUE))
        facts = {
            "repeated_rows": self.repeated_rows,
            "cue": self.shortcut.cue.spec(False),
            "edited": self.shortcut.is_edited,
            "rows": {name: len(rows) for name, rows in sets.items()},
        }
        return table.select(SET_COLUMNS), facts
