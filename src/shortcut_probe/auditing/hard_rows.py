"""The rows on which a fault shows: a challenge file, or rows with and without the cue."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.auditing.splitting import folds_apart
from shortcut_probe.effects.scored import Scored
from shortcut_probe.stats import MIN_GROUP


@dataclass(frozen=True)
class HardRows:
    scored: Scored
    groups: np.ndarray  # [rows] of names
    families: np.ndarray | None
    is_challenge: bool

    @classmethod
    def of(cls, scored: Scored, family: str | None, is_challenge: bool) -> "HardRows":
        group = pl.col("label")
        if not is_challenge:
            group += pl.when("cue").then(pl.lit(", with the cue")).otherwise(pl.lit(", without the cue"))
        families = scored.rows[family].to_numpy() if family and scored.rows[family].n_unique() > 1 else None
        return cls(scored, scored.rows.select(group).to_series().to_numpy(), families, is_challenge)

    @property
    def smallest_group(self) -> int:
        sizes = np.unique(self.groups, return_counts=True)[1]
        expected = self.scored.rows["label"].n_unique() * (1 if self.is_challenge else 2)
        return int(sizes.min()) if len(sizes) == expected > 0 else 0

    @property
    def lack(self) -> str | None:
        """Which group has too few rows for a probe, if any."""
        if self.smallest_group >= MIN_GROUP:
            return None
        suffixes = [""] if self.is_challenge else [", with the cue", ", without the cue"]
        names = [label + suffix for label in self.scored.rows["label"].unique().sort() for suffix in suffixes]
        name = min(names, key=lambda name: np.sum(self.groups == name), default="each")
        return f"To locate the fault, each group needs {MIN_GROUP} rows. '{name}' has {self.smallest_group}."

    def __getitem__(self, rows: np.ndarray) -> "HardRows":
        families = None if self.families is None else self.families[rows]
        return HardRows(self.scored[rows], self.groups[rows], families, self.is_challenge)

    def folds(self, count: int) -> np.ndarray:
        """Each row's fold, or -1 for one that must be left out."""
        labels = self.scored.rows["label"].rank("dense").to_numpy()
        return folds_apart(self.scored.split_groups, self.families, labels, count)

    def balanced(self) -> "HardRows":
        """The first rows of each group, as many as the smallest has."""
        members = (np.flatnonzero(self.groups == group) for group in np.unique(self.groups))
        return self[np.sort(np.concatenate([rows[: self.smallest_group] for rows in members]))]
