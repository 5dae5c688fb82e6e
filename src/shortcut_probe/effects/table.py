"""A cue's effect on a model: the figures that audit, repair and compare all report.

A row *agrees* with a cue if the cue points at its true label, and *conflicts* with it otherwise. The *gap* is
the accuracy on rows that agree, less that on rows that conflict, so it says how much the model follows the
cue. The *cost* is the accuracy that would be lost if the cue stopped predicting the label, so it also depends
on how closely the two go together in the data. A *placebo* is a harmless edit of the same kind as the cue.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from shortcut_probe.effects.contrasts import MIN_CELL_ROWS, USUAL_FORM, Contrast
from shortcut_probe.effects.responses import Responses, cell_masks
from shortcut_probe.stats import Draws, Estimate, share, weighted_sum


@dataclass(frozen=True, kw_only=True)
class Effect:
    """The effect of one form of one cue. A figure is None if it does not apply, or has too few rows."""

    id: str = ""
    name: str
    form: str = USUAL_FORM
    edited: bool  # whether it was measured by editing texts, and not by comparing real rows
    gap: Estimate | None = None  # in points: `agrees`, less `conflicts`, less `placebo_gap`
    edit_gap: Estimate | None = None  # what an edit showed, if real rows were compared in its place
    cost: Estimate | None = None  # in points
    agrees: Estimate | None = None  # the accuracy on rows that agree with the cue
    conflicts: Estimate | None = None  # the accuracy on rows that conflict with it
    flips: Estimate | None = None  # the percentage of answers that the edit changes
    placebo: str | None = None  # the placebo's name
    placebo_flips: Estimate | None = None
    placebo_gap: Estimate | None = None  # the part of the gap that the placebo explains
    groups: dict[str, Estimate] = field(default_factory=dict)  # accuracy by label, with and without the cue

    @property
    def size(self) -> float:
        """The gap's size in points, whichever way it points. It is 0 if there is no gap."""
        return abs(self.gap.value) if self.gap else 0.0

    @property
    def sure_size(self) -> float:
        """The smallest size of gap that the interval allows. It is 0 if the interval includes 0."""
        return max(self.gap.low, -self.gap.high, 0) if self.gap else 0.0


@dataclass(frozen=True)
class Estimator:
    """Gives a model's figures with their intervals, or with `before`, their change from another model's."""

    responses: Responses
    before: Responses | None = None
    tests: int = 1  # the number of cues whose gaps and costs must all be inside their intervals at once

    def bootstrap(self, figure: Callable[[Responses], Draws], tests: int = 1) -> Estimate:
        """Estimate any figure, or its paired change, given a function that computes it for one model."""
        draws = figure(self.responses)
        if self.before:
            draws -= figure(self.before)
        return draws.estimate(tests)

    def accuracy(self, rows: pl.DataFrame) -> Estimate:
        """Return the accuracy on the rows with Wilson's interval, or its change with the bootstrap's."""
        if self.before:
            return self.bootstrap(lambda model: model.accuracy(rows))
        return row_share(rows, self.responses.correct(rows))

    def gap(self, contrast: Contrast) -> Estimate | None:
        """Return the gap, less what any placebo explains. It is None if a cell has too few rows."""

        def net_gap(model: Responses) -> Draws:
            gap = model.gap(contrast.rows)
            return gap if contrast.placebo is None else gap - _placebo_gap(model, contrast)

        if contrast.smallest_group[0] < contrast.min_rows:
            return None
        return self.bootstrap(net_gap, self.tests)

    def effect(self, contrast: Contrast) -> Effect:
        """Return every figure that the contrast has enough rows for."""
        target = contrast.target
        rows = contrast.rows
        has_edits = target.is_edited and len(rows) > 0
        effect = Effect(
            id=target.id,
            name=target.name,
            form=contrast.form,
            edited=target.is_edited,
            groups={name: self.accuracy(group) for name, group in contrast.groups.items()},
            flips=self.bootstrap(lambda model: model.flips(rows)) if has_edits else None,
            gap=self.gap(contrast),
        )
        if effect.gap is None:
            return effect
        effect = replace(
            effect,
            cost=None if target.is_one_sided else self._cost(contrast, effect.gap),
            agrees=self.bootstrap(lambda model: model.by_agreement(rows)[0]),
            conflicts=self.bootstrap(lambda model: model.by_agreement(rows)[1]),
        )
        placebo = contrast.placebo
        if placebo is None:
            return effect
        return replace(
            effect,
            placebo=contrast.placebo_name,
            placebo_flips=self.bootstrap(lambda model: model.flips(placebo)),
            placebo_gap=self.bootstrap(lambda model: _placebo_gap(model, contrast)),
        )

    def _cost(self, contrast: Contrast, gap: Estimate) -> Estimate:
        """Return the cue's cost, given the contrast's own gap.

        Where there are enough real rows, their gap is used instead, since a single edit understates a cue
        that comes with other words.
        """
        target = contrast.target
        rows = target.marked(self.responses.rows)
        if Contrast(target, rows).smallest_group[0] >= MIN_CELL_ROWS:
            real_gap = self.bootstrap(lambda model: model.gap(rows), self.tests)
            # An edit that keeps the meaning cannot overstate the gap, and conflicting rows may be odd ones.
            edit_is_surer = target.is_edited and target.cue.meaning == "kept" and gap.low > real_gap.high
            if not edit_is_surer:
                gap = real_gap
        return replace(weighted_sum([gap], [_cost_per_point(rows)]), rows=len(rows))


def row_share(rows: pl.DataFrame, hits: np.ndarray) -> Estimate:
    """Return the percentage of `hits` [rows], by the rows' `weight` if they have one, with Wilson's interval.

    The forms of one row, such as its edits or the two orders of its answers, count as one row.
    """
    weights = rows["weight"].to_numpy() if "weight" in rows else None
    estimate = share(hits, weights, rows["split_group"].to_numpy())
    return replace(estimate, rows=rows["row"].n_unique())


def rough_gap(rows: pl.DataFrame, correct: np.ndarray) -> float:
    """Return a quick gap in points with no interval, for rows that have the columns `cue` and `side`.

    Each cell gets one more row that is half right, so an empty cell counts as 50%.
    """
    accuracies = [(correct[in_cell].sum() + 0.5) / (in_cell.sum() + 1) for in_cell in cell_masks(rows).T]
    return float(np.dot([50, 50, -50, -50], accuracies))


def rough_cost(rows: pl.DataFrame, correct: np.ndarray) -> float:
    """Return a quick cost in points with no interval, for rows that have the columns `cue` and `side`."""
    return _cost_per_point(rows) * rough_gap(rows, correct)


def _cost_per_point(rows: pl.DataFrame) -> float:
    """Return the points of cost for each point of gap, which is twice the covariance of `cue` and `side`.

    Making the two independent takes a share equal to that covariance from each of the two agreeing cells,
    and gives it to each of the two conflicting ones.
    """
    return 2 * float(np.cov(rows["cue"].to_numpy(), rows["side"].to_numpy(), bias=True)[0, 1])


def _placebo_gap(model: Responses, contrast: Contrast) -> Draws:
    """Return as much of the placebo's gap as explains the cue's own.

    A placebo that is stronger than the cue, or that pulls the other way, must not create a gap.
    """
    assert contrast.placebo is not None
    cue_gap = model.gap(contrast.rows)
    placebo_gap = model.gap(contrast.placebo)
    fraction = np.clip(cue_gap.value / placebo_gap.value, 0, 1) if placebo_gap.value else 0
    return replace(placebo_gap, values=fraction * placebo_gap.values)
