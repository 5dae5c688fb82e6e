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
        families = scored.rows[family] if family and scored.rows[family].n_unique() > 1 else None
        return cls(
            scored,
            scored.rows.select(group).to_series().to_numpy(),
            None if families is None else families.to_numpy(),
            is_challenge,
        )

    @property
    def smallest_group(self) -> int:
        sizes = np.unique(self.groups, return_counts=True)[1]
        expected = self.scored.rows["label"].n_unique() * (1 if self.is_challenge else 2)
        return int(sizes.min()) if len(sizes) == expected else 0

    def balanced(self) -> "HardRows":
        """The first rows of each group, as many as the smallest has."""
        rank = (
            pl.DataFrame({"group": self.groups.astype(str)})
            .select(pl.int_range(pl.len()).over("group"))
            .to_series()
        )
        kept = rank.to_numpy() < self.smallest_group
        return HardRows(
            self.scored[kept],
            self.groups[kept],
            None if self.families is None else self.families[kept],
            self.is_challenge,
        )
