"""The rows on which a fault shows: a challenge file, or rows with and without the cue."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.repairs.scored import Scored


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
        return int(sizes.min()) if len(sizes) == expected else 0

    def balanced(self) -> "HardRows":
        """The first rows of each group, as many as the smallest has."""
        members = (np.flatnonzero(self.groups == group) for group in np.unique(self.groups))
        kept = np.sort(np.concatenate([rows[: self.smallest_group] for rows in members]))
        families = None if self.families is None else self.families[kept]
        return HardRows(self.scored[kept], self.groups[kept], families, self.is_challenge)
