"""Refit the head on half of the rows, and score it on the other half."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add

import numpy as np

from shortcut_probe.auditing.hard_rows import HardRows
from shortcut_probe.auditing.location import ABOVE_CHANCE, SHORTFALL
from shortcut_probe.effects.scored import Scored
from shortcut_probe.effects.table import rough_gap
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.probes.separability import assign_folds
from shortcut_probe.stats import MIN_GROUP, Estimate, group_shares, mean_of, share, worst_group
from shortcut_probe.training.refit import Head

NO_HEAD = "This kind of model has no head that can be replaced."
MAX_COST = 5.0  # points of accuracy on in-distribution examples


@dataclass(frozen=True)
class Scores:
    overall: Estimate  # the mean of the groups
    worst_group: Estimate
    groups: dict[str, Estimate]
    ordinary: Estimate


@dataclass(frozen=True)
class Repair:
    is_enough: bool
    before: Scores
    after: Scores
    C: float
    fitted_rows: int
    scored_rows: dict[str, list[int]]  # by file: the numbers of the rows that no fit or choice saw
    remaining: list[str] = field(default_factory=list)  # further shortcuts that the new head still follows


def refit(
    hard: HardRows, others: Sequence[tuple[str, Scored]], data: Scored, predictor: Predictor
) -> tuple[Repair, Head] | str:
    """The new head with its scores, or why there cannot be one. `others` are further shortcuts, by name."""
    if not predictor.has_head:
        return NO_HEAD
    folds, split_groups = hard.folds(2), hard.scored.split_groups
    fitted, held_out = hard[folds == 0], hard[folds == 1]
    # The split groups that may be fitted. Those that only the data has are shared out, if needed.
    for_fitting = split_groups[folds == 0]
    if hard.is_challenge:
        is_free = ~np.isin(data.split_groups, split_groups) & (assign_folds(data.split_groups, 2, 0) == 0)
        for_fitting = np.concatenate([for_fitting, data.split_groups[is_free]])
    is_ordinary_fitted = np.isin(data.split_groups, for_fitting)

    parts = [fitted]
    if hard.is_challenge:  # mixed with in-distribution examples, or the new head would forget the task
        ordinary = data[is_ordinary_fitted]
        parts.append(HardRows(ordinary, ("ordinary " + ordinary.rows["label"]).to_numpy(), None, True))
    if (
        set(fitted.groups) != set(held_out.groups)
        or is_ordinary_fitted.all()
        or any(part.lack for part in parts)
    ):
        return (
            f"A refit needs {MIN_GROUP} rows of every group in one half of the rows, and some in the other."
        )
    if len({*np.concatenate([part.scored.targets for part in parts])}) < len(predictor.labels):
        return "A refit needs rows of every one of the model's labels."
    further = []
    for number, (_, rows) in enumerate(others):
        part = HardRows.of(rows[np.isin(rows.split_groups, for_fitting)], None, is_challenge=False)
        further += [] if part.lack else [replace(part, groups=f"{number} " + part.groups)]
    head, size, worst = _refitted(parts + further, predictor.has_bias)
    # A further shortcut that no head can fix must not spoil the fix of the first.
    if further and (alone := _refitted(parts, predictor.has_bias))[2] > worst + 2 * SHORTFALL:
        head, size, _ = alone

    unseen = data[~is_ordinary_fitted]
    before, after = (_scores(held_out.scored, unseen, held_out.groups, which) for which in (None, head))
    scored = {"data": sorted(unseen.rows["row"])}
    if hard.is_challenge:
        scored["challenge"] = sorted(held_out.scored.rows["row"])
    remaining = [name for name, rows in others if _remains(rows, head, for_fitting)]
    enough = is_enough(before, after, 100 / hard.scored.rows["label"].n_unique()) and not remaining
    return Repair(enough, before, after, head.C, size, scored, remaining), head


def _refitted(parts: Sequence[HardRows], has_bias: bool) -> tuple[Head, int, float]:
    """The head, the number of its rows, and its worst group in the first part."""
    rows, first = reduce(add, (part.scored for part in parts)), parts[0]
    tuning_groups = rows.split_groups.copy()
    if first.families is not None:
        tuning_groups[: len(first.families)] = -np.unique(first.families, return_inverse=True)[1]
    head = rows.refit(np.concatenate([part.groups for part in parts]), tuning_groups, has_bias)
    return (
        head,
        len(rows.rows),
        worst_group(group_shares(first.scored.correct(head), first.groups).values()).value,
    )


def _remains(shortcut: Scored, head: Head, for_fitting: np.ndarray) -> bool:
    unseen = shortcut[~np.isin(shortcut.split_groups, for_fitting)]
    return unseen.rows.is_empty() or abs(rough_gap(unseen.rows, unseen.correct(head))) > SHORTFALL


def is_enough(before: Scores, after: Scores, chance: float) -> bool:
    needed = max(chance + ABOVE_CHANCE, after.ordinary.value - SHORTFALL)
    return after.worst_group.value >= needed and before.ordinary.value - after.ordinary.value <= MAX_COST


def _scores(hard: Scored, data: Scored, groups: np.ndarray, head: Head | None) -> Scores:
    by_group = group_shares(hard.correct(head), groups)
    return Scores(
        mean_of(list(by_group.values())), worst_group(by_group.values()), by_group, share(data.correct(head))
    )
