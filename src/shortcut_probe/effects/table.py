"""The table of effects that audit, repair and compare all read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.effects.contrasts import FEWEST, GROUPS, USUAL, Contrast
from shortcut_probe.effects.responses import Responses
from shortcut_probe.stats import Draws, Estimate, combined, share


@dataclass(frozen=True, kw_only=True)
class Effect:
    """One cue in one form. Its figures are in points, and None where a group has too few rows."""

    id: str = ""
    name: str
    form: str = USUAL
    edited: bool
    gap: Estimate | None = None  # `agrees`, less `conflicts`, less `placebo_gap`
    cost: Estimate | None = None  # the accuracy that would go if the cue stopped predicting the label
    agrees: Estimate | None = None
    conflicts: Estimate | None = None
    flips: Estimate | None = None
    placebo: str | None = None
    placebo_flips: Estimate | None = None
    placebo_gap: Estimate | None = None
    groups: dict[str, Estimate] = field(default_factory=dict)

    @property
    def size(self) -> float:
        """Of the gap, whichever way it points."""
        return abs(self.gap.value) if self.gap else 0.0

    @property
    def least(self) -> float:
        """The size that the gap surely has."""
        return max(self.gap.low, -self.gap.high, 0) if self.gap else 0.0


@dataclass(frozen=True)
class Estimator:
    """Of a model's figures, or their change from `before`. Gaps and costs hold for `tests` cues at once."""

    responses: Responses
    before: Responses | None = None
    tests: int = 1

    def __call__(self, figure: Callable[[Responses], Draws], tests: int = 1) -> Estimate:
        draws = figure(self.responses)
        return (draws - figure(self.before) if self.before else draws).estimate(tests)

    def accuracy(self, rows: pl.DataFrame, weight: str = "") -> Estimate:
        """Return the accuracy on the rows with Wilson's interval, or its change with the bootstrap's."""
        if self.before:
            return self(lambda model: model.accuracy(rows, weight))
        weights = rows[weight].to_numpy() if weight else None
        estimate = share(self.responses.correct(rows), weights, rows["split_group"].to_numpy())
        return replace(estimate, rows=rows["row"].n_unique())

    def group_accuracy(self, rows: pl.DataFrame) -> Estimate:
        """Return the accuracy of one of a cue's groups, from the same draws as the gap and worst group."""
        return self(lambda model: model.accuracy(rows, "weight"))

    def gap(self, contrast: Contrast) -> Estimate | None:
        def net(model: Responses) -> Draws:
            gap = model.gap(contrast.rows)
            return gap if contrast.placebo is None else gap - _placebo_gap(model, contrast)

        return self(net, self.tests) if contrast.smallest_group[0] >= contrast.fewest else None

    def effect(self, contrast: Contrast) -> Effect:
        target, rows, placebo = contrast.target, contrast.rows, contrast.placebo
        found: dict[str, Any] = {
            "groups": {name: self.group_accuracy(part) for name, part in contrast.groups.items()}
        }
        if target.is_edited and len(rows):
            found["flips"] = self(lambda model: model.flips(rows))
        if gap := self.gap(contrast):
            found |= {
                "gap": gap,
                "cost": self._cost(contrast, gap),
                "agrees": self(lambda model: model.by_agreement(rows)[0]),
                "conflicts": self(lambda model: model.by_agreement(rows)[1]),
            }
        if gap and placebo is not None:
            found |= {
                "placebo": contrast.placebo_name,
                "placebo_flips": self(lambda model: model.flips(placebo)),
                "placebo_gap": self(lambda model: _placebo_gap(model, contrast)),
            }
        return Effect(id=target.id, name=target.name, form=contrast.form, edited=target.is_edited, **found)

    def _cost(self, contrast: Contrast, gap: Estimate) -> Estimate:
        """From the rows as they are, since one edit understates a cue that comes with other words."""
        target, rows = contrast.target, contrast.target.marked(self.responses.rows)
        if Contrast(target, rows).smallest_group[0] >= FEWEST:
            by_rows = self(lambda model: model.gap(rows), self.tests)
            # An edit that keeps the meaning cannot overstate it, and rows that conflict may be odd ones.
            is_plain = target.is_edited and target.cue.meaning == "kept" and gap.low > by_rows.high
            gap = gap if is_plain else by_rows
        return replace(combined([gap], [cost_per_point(rows)]), rows=len(rows))


def cost_per_point(rows: pl.DataFrame) -> float:
    """Weighting the four groups as if cue and side were independent moves accuracy by this times the gap."""
    return 2 * float(np.cov(rows["cue"].to_numpy(), rows["side"].to_numpy(), bias=True)[0, 1])


def rough_cost(rows: pl.DataFrame, correct: np.ndarray) -> float:
    return cost_per_point(rows) * rough_gap(rows, correct)


def rough_gap(rows: pl.DataFrame, correct: np.ndarray) -> float:
    """With no interval. A group with no rows counts as half right."""
    side, cue = rows["side"].to_numpy(), rows["cue"].to_numpy()
    hits = (correct[(side == is_label) & (cue == has)] for is_label, has in GROUPS)
    return float(np.dot([50, 50, -50, -50], [(part.sum() + 0.5) / (len(part) + 1) for part in hits]))


def _placebo_gap(model: Responses, contrast: Contrast) -> Draws:
    """As much of it as explains the cue's own. A placebo that pulls the other way must not make a gap."""
    assert contrast.placebo is not None
    own, placebo = model.gap(contrast.rows), model.gap(contrast.placebo)
    explained = np.clip(own.values[0] / placebo.values[0], 0, 1) if placebo.values[0] else 0
    return replace(placebo, values=explained * placebo.values)
