"""The rows on which a model's fault shows, for locating that fault and for refitting the head.

They are either the rows of a challenge file, grouped by label, or rows with and without a cue, grouped by
label and cue. A *family* is a set of rows that the user has marked as alike, such as those of one template.
Holding whole families out shows whether a classifier has learned a rule, or only the templates.
A *split group* is all rows that share a first text, with their edits, and is held out whole too.
"""

from dataclasses import dataclass

import numpy as np

from shortcut_probe.effects.contrasts import GROUP_SUFFIXES, group_names
from shortcut_probe.effects.scored import Scored
from shortcut_probe.probes.separability import assign_folds, family_folds
from shortcut_probe.stats import MIN_GROUP, value_numbers


@dataclass(frozen=True)
class HardRows:
    """Scored rows with their groups. Indexing it with a mask or with row numbers selects rows."""

    scored: Scored
    groups: np.ndarray  # [rows]: the name of each row's group
    families: np.ndarray | None  # [rows], or None unless there are at least two families
    is_challenge: bool

    @classmethod
    def from_scored(cls, scored: Scored, family: str | None, is_challenge: bool) -> "HardRows":
        """Group the rows. `family` names a column. Rows that are no challenge set need the column `cue`."""
        rows = scored.rows
        groups = rows["label"] if is_challenge else group_names(rows, rows["label"])
        families = rows[family].to_numpy() if family and rows[family].n_unique() > 1 else None
        return cls(scored, groups.to_numpy(), families, is_challenge)

    @property
    def group_sizes(self) -> dict[str, int]:
        """The number of rows in each group that the labels call for, including any empty group."""
        suffixes = [""] if self.is_challenge else [*GROUP_SUFFIXES.values()]
        names = [label + suffix for label in self.scored.rows["label"].unique().sort() for suffix in suffixes]
        return {name: int(np.sum(self.groups == name)) for name in names}

    @property
    def smallest_size(self) -> int:
        """The number of rows in the smallest group, which is 0 if any group is empty."""
        return min(self.group_sizes.values(), default=0)

    @property
    def has_enough_rows(self) -> bool:
        """Whether every group is large enough for a classifier to be fitted and scored on it."""
        return self.smallest_size >= MIN_GROUP

    def __getitem__(self, rows: np.ndarray) -> "HardRows":
        families = None if self.families is None else self.families[rows]
        return HardRows(self.scored[rows], self.groups[rows], families, self.is_challenge)

    def folds(self, count: int) -> np.ndarray:
        """Return each row's fold, or -1 for a row that would tie two folds together.

        No two folds share a family, or rows that are related by their `split_group`.
        """
        labels = self.scored.rows["label"].rank("dense").to_numpy()
        return folds_apart(self.scored.split_groups, self.families, labels, count)

    def balanced_rows(self) -> np.ndarray:
        """Return the numbers of the first rows of each group, as many as the smallest group has."""
        size = self.smallest_size
        firsts = [np.flatnonzero(self.groups == group)[:size] for group in np.unique(self.groups)]
        return np.sort(np.concatenate(firsts))


def folds_apart(
    split_groups: np.ndarray, families: np.ndarray | None, labels: np.ndarray, count: int
) -> np.ndarray:
    """Return each row's fold, out of `count`, such that no two folds share a family or a split group.

    Families are dealt to the folds first, and each split group goes where most of its rows went. A row whose
    family and split group are then in different folds gets -1, and must be left out.
    """
    by_group = assign_folds(split_groups, count, 0)
    if families is None:
        return by_group
    by_family = family_folds(families, labels, count, 0)
    group_of_row = value_numbers(split_groups)
    votes = np.zeros((group_of_row.max() + 1, count))
    np.add.at(votes, (group_of_row, by_family), 1)
    votes[group_of_row, by_group] += 0.5  # breaks ties
    return np.where(votes.argmax(1)[group_of_row] == by_family, by_family, -1)
