"""Refit the head on half of the rows, and score it on the other half."""

from dataclasses import dataclass

import numpy as np

from shortcut_probe.auditing.hard_rows import HardRows
from shortcut_probe.auditing.location import ABOVE_CHANCE, SHORTFALL
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.probes.separability import assign_folds, family_folds
from shortcut_probe.repairs.refit import Head
from shortcut_probe.repairs.scored import Scored
from shortcut_probe.stats import MIN_GROUP, Estimate, group_shares, lowest, mean_of, share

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


def repair(hard: HardRows, data: Scored, predictor: Predictor) -> tuple[Repair, Head] | str:
    """The new head with its scores, or the reason that there cannot be one."""
    if not predictor.has_head:
        return "This kind of model has no head that can be replaced."
    is_fitted, ordinary_fitted = _halves(hard, data)
    fitted, groups, split_groups = (
        hard.scored[is_fitted],
        hard.groups[is_fitted],
        hard.scored.split_groups[is_fitted],
    )
    if hard.is_challenge:  # mixed with in-distribution examples, or the new head would forget the task
        ordinary = data[ordinary_fitted]
        split_groups = (
            split_groups
            if hard.families is None
            else np.unique(hard.families[is_fitted], return_inverse=True)[1]
        )
        split_groups = np.concatenate([split_groups, -ordinary.split_groups])
        fitted, groups = (
            fitted + ordinary,
            np.concatenate([groups, ("ordinary " + ordinary.rows["label"]).to_numpy()]),
        )
    sizes = np.unique(groups, return_counts=True)[1]
    if (
        sizes.min() < MIN_GROUP
        or set(hard.groups[is_fitted]) != set(hard.groups[~is_fitted])
        or ordinary_fitted.all()
    ):
        return (
            f"A refit needs {MIN_GROUP} rows of every group in one half of the rows, and some in the other."
        )
    if len(set(fitted.targets)) < len(predictor.labels):
        return "A refit needs rows of every one of the model's labels."
    head = fitted.refit(groups, split_groups, predictor.has_bias)

    held_out = hard.scored[~is_fitted], data[~ordinary_fitted]
    before, after = (_scores(*held_out, hard.groups[~is_fitted], which) for which in (None, head))
    scored = {"data": sorted(held_out[1].rows["row"])}
    if hard.is_challenge:
        scored["challenge"] = sorted(held_out[0].rows["row"])
    chance = 100 / hard.scored.rows["label"].n_unique()
    return Repair(is_enough(before, after, chance), before, after, head.C, len(fitted.rows), scored), head


def is_enough(before: Scores, after: Scores, chance: float) -> bool:
    needed = max(chance + ABOVE_CHANCE, after.ordinary.value - SHORTFALL)
    return after.worst_group.value >= needed and before.ordinary.value - after.ordinary.value <= MAX_COST


def _halves(hard: HardRows, data: Scored) -> tuple[np.ndarray, np.ndarray]:
    """Which hard rows, and which ordinary ones, are for fitting."""
    if hard.families is None:
        is_fitted = assign_folds(hard.scored.split_groups, 2, 0) == 0
    else:
        is_fitted = family_folds(hard.families, hard.scored.rows["label"].rank("dense").to_numpy(), 2, 0) == 0
    if hard.is_challenge:
        return is_fitted, assign_folds(data.split_groups, 2, 0) == 0
    return is_fitted, np.isin(data.split_groups, hard.scored.split_groups[is_fitted])


def _scores(hard: Scored, data: Scored, groups: np.ndarray, head: Head | None) -> Scores:
    by_group = group_shares(hard.correct(head), groups)
    return Scores(mean_of(list(by_group.values())), lowest(by_group), by_group, share(data.correct(head)))
