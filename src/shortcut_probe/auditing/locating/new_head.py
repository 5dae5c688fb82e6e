"""An audit's trial of a new head: refit the last layer on half of the rows, and score it on the other half.

The *hard rows* are those on which the fault shows: a challenge set, or rows with and without a cue. The
*ordinary* rows are the in-distribution ones of --data. Related rows have the same `split_group`, and are
never on both sides.

A repair's `head` step uses the same fit, `Scored.refit`, but on the training rows, and it asks another
question. The audit asks whether the hard rows are now handled about as well as ordinary ones. That needs no
cue, so it works for a challenge set. A repair asks whether each cue's gap has closed, and whether the model
still does as well as a bag of words that is trained on corrected rows. So the two may disagree on one model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from shortcut_probe.auditing.locating.hard_rows import HardRows
from shortcut_probe.auditing.locating.location import ABOVE_CHANCE, SHORTFALL
from shortcut_probe.effects.scored import Scored
from shortcut_probe.effects.table import rough_gap
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.probes.separability import assign_folds
from shortcut_probe.stats import MIN_GROUP, Estimate, group_shares, mean_of, share, value_numbers, worst_group
from shortcut_probe.training.refit import Head

NO_HEAD = "This kind of model has no head that can be replaced."
MAX_COST = 5.0  # the points of accuracy on ordinary rows that a new head may lose


class CannotRefit(Exception):
    """No new head can be fitted. The message tells the user why."""


@dataclass(frozen=True)
class HeadScores:
    """A head's accuracies on rows that it was not fitted on. The fields are keys of audit.json."""

    overall: Estimate  # the mean of `groups`
    worst_group: Estimate
    groups: dict[str, Estimate]  # of the hard rows
    ordinary: Estimate


@dataclass(frozen=True)
class HeadRefit:
    """What a new head achieves. The fields are the keys of `repair` in audit.json."""

    is_enough: bool
    before: HeadScores
    after: HeadScores
    C: float  # the inverse strength of the head's L2 penalty
    fitted_rows: int
    scored_rows: dict[str, list[int]]  # by file: the numbers of the rows that no fit or choice saw
    remaining: list[str] = field(default_factory=list)  # further shortcuts that the new head still follows


class _HeadFit(NamedTuple):
    head: Head
    rows: int  # that it was fitted on
    worst_group: float  # its lowest accuracy, in percent, among the hard rows that it was fitted on


def try_new_head(
    hard: HardRows, others: Sequence[tuple[str, Scored]], data: Scored, predictor: Predictor
) -> tuple[HeadRefit, Head]:
    """Fit a new head, and return its scores and the head itself. Raise `CannotRefit` if none can be fitted.

    `others` holds the name and the rows of each further shortcut, which the head should drop as well.
    """
    if not predictor.has_head:
        raise CannotRefit(NO_HEAD)
    folds = hard.folds(2)
    fitted = hard[folds == 0]
    held_out = hard[folds == 1]
    fittable = _fittable_split_groups(hard, fitted, data)
    is_fittable = np.isin(data.split_groups, fittable)
    unseen = data[~is_fittable]

    parts = [fitted]
    if hard.is_challenge:  # ordinary rows are mixed in, or the new head would forget the task
        ordinary = HardRows.from_scored(data[is_fittable], None, is_challenge=True)
        parts.append(ordinary)
    has_same_groups = set(fitted.groups) == set(held_out.groups)
    if not has_same_groups or unseen.rows.is_empty() or not all(part.has_enough_rows for part in parts):
        raise CannotRefit(
            f"A refit needs {MIN_GROUP} rows of every group in one half of the rows, and some in the other."
        )
    if len({target for part in parts for target in part.scored.targets}) < len(predictor.labels):
        raise CannotRefit("A refit needs rows of every one of the model's labels.")
    if hard.is_challenge:
        parts[1] = replace(ordinary, groups="ordinary " + ordinary.groups)
    fit = _best_fit(parts, _further_parts(others, fittable), predictor.has_bias)

    before = _scores(held_out, unseen, None)
    after = _scores(held_out, unseen, fit.head)
    scored_rows = {"data": sorted(unseen.rows["row"])}
    if hard.is_challenge:
        scored_rows["challenge"] = sorted(held_out.scored.rows["row"])
    remaining = [name for name, rows in others if _still_follows(fit.head, rows, fittable)]
    chance = 100 / hard.scored.rows["label"].n_unique()
    is_enough = _handles_hard_rows(before, after, chance) and not remaining
    return HeadRefit(is_enough, before, after, fit.head.C, fit.rows, scored_rows, remaining), fit.head


def _fittable_split_groups(hard: HardRows, fitted: HardRows, data: Scored) -> np.ndarray:
    """Return the split groups whose rows may be fitted on.

    They are those of the fitted half of the hard rows. A challenge set needs ordinary rows as well, so it
    also gets about half of the split groups that only the data has.
    """
    if not hard.is_challenge:
        return fitted.scored.split_groups
    is_only_in_data = ~np.isin(data.split_groups, hard.scored.split_groups)
    is_chosen = is_only_in_data & (assign_folds(data.split_groups, 2, 0) == 0)
    return np.concatenate([fitted.scored.split_groups, data.split_groups[is_chosen]])


def _further_parts(others: Sequence[tuple[str, Scored]], fittable: np.ndarray) -> list[HardRows]:
    """Return the fittable rows of each further shortcut that has enough, in groups of their own."""
    parts = []
    for number, (_, rows) in enumerate(others):
        part = HardRows.from_scored(rows[np.isin(rows.split_groups, fittable)], None, is_challenge=False)
        if part.has_enough_rows:
            parts.append(replace(part, groups=f"{number} " + part.groups))
    return parts


def _best_fit(parts: list[HardRows], further: list[HardRows], has_bias: bool) -> _HeadFit:
    """Fit a head for all of the shortcuts, unless the further ones spoil the fix of the first.

    That happens if no head can fix one of them.
    """
    joint = _fit(parts + further, has_bias)
    if not further:
        return joint
    alone = _fit(parts, has_bias)
    return alone if alone.worst_group > joint.worst_group + 2 * SHORTFALL else joint


def _fit(parts: Sequence[HardRows], has_bias: bool) -> _HeadFit:
    """Fit one head on all of the parts, of which the first holds the hard rows."""
    hard = parts[0]
    rows = reduce(add, (part.scored for part in parts))
    # The penalty is chosen on held-out families, if there are any. Split groups are positive, so the
    # families' numbers are negated to keep them apart.
    split_groups = rows.split_groups.copy()
    if hard.families is not None:
        split_groups[: len(hard.families)] = -value_numbers(hard.families)
    head = rows.refit(np.concatenate([part.groups for part in parts]), split_groups, has_bias)
    accuracies = group_shares(hard.scored.correct(head), hard.groups)
    return _HeadFit(head, len(rows.rows), worst_group(accuracies.values()).value)


def _still_follows(head: Head, shortcut: Scored, fittable: np.ndarray) -> bool:
    """Return whether the head has a gap on a shortcut's unseen rows, or has no such rows to clear it."""
    unseen = shortcut[~np.isin(shortcut.split_groups, fittable)]
    return unseen.rows.is_empty() or abs(rough_gap(unseen.rows, unseen.correct(head))) > SHORTFALL


def _handles_hard_rows(before: HeadScores, after: HeadScores, chance: float) -> bool:
    """Return whether the new head's worst group is near its ordinary accuracy, which has hardly fallen."""
    needed = max(chance + ABOVE_CHANCE, after.ordinary.value - SHORTFALL)
    cost = before.ordinary.value - after.ordinary.value
    return after.worst_group.value >= needed and cost <= MAX_COST


def _scores(hard: HardRows, ordinary: Scored, head: Head | None) -> HeadScores:
    """Score a new head, or with None, the model's own."""
    groups = group_shares(hard.scored.correct(head), hard.groups)
    accuracies = [*groups.values()]
    return HeadScores(mean_of(accuracies), worst_group(accuracies), groups, share(ordinary.correct(head)))
