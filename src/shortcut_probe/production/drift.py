"""What has changed between --data and production, and how much accuracy that costs.

Production has no labels, so the cost is measured on --data. A cue is written into its rows, or taken out of
them, until it is as common there as in production. The rows are chosen at random, whatever their labels. The
cost is the accuracy that this loses, in points. It leaves out all that no edit can imitate, such as new
topics.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.effects.editing import affordable_rows
from shortcut_probe.effects.responses import Responses
from shortcut_probe.production.forecast import max_repeats
from shortcut_probe.stats import MIN_GROUP, Estimate, share, weighted_sum

MAX_ROWS = 1000  # of --data that are edited
MIN_ROWS = 4 * MIN_GROUP  # if the calls allow fewer, no cost is measured
DRIFT_CALLS = 3000  # the calls to the model that an audit adds for these edits


@dataclass(frozen=True)
class AnswerShare:
    """How often the model gives one answer, in percent."""

    label: str
    in_data: Estimate
    in_production: Estimate


@dataclass(frozen=True)
class MovedCue:
    """A cue whose share of the rows has changed."""

    name: str
    cue: str  # as --cue writes it
    in_data: Estimate
    in_production: Estimate
    cost: Estimate | None  # None if it cannot be edited, or if --max-calls left too few answers


@dataclass(frozen=True)
class Drift:
    """How production differs from --data. The fields are keys of an audit's JSON."""

    auc: float  # how well its text can be told from --data
    answers: list[AnswerShare]
    cues: list[MovedCue]  # the costliest first
    explained: Estimate | None  # the cost of all the cues that can be edited, together
    unexplained: Estimate | None  # the rest of the fall in accuracy, if that fall is known

    @property
    def most_changed_answer(self) -> AnswerShare:
        """Return the answer whose share has risen most."""
        return max(self.answers, key=lambda answer: answer.in_production.value - answer.in_data.value)


def measure_drift(
    cues: Sequence[Cue],
    production: pl.DataFrame,
    responses: Responses,
    text_columns: Sequence[str],
    auc: float,
    fall: Estimate | None,
    seed: int,
) -> Drift:
    """Describe how production differs, and measure what its moved `cues` cost.

    `production` has each distinct text once, with its count in `repeats`. `fall` is the points by which
    accuracy is lower there, if that is known.
    """
    data = responses.rows
    repeats = production["repeats"].to_numpy()
    # One text with very many copies must not stand for production's way of writing.
    weights = repeats.clip(max=max_repeats(repeats))
    in_production = {cue: share(cue.detect(production), weights) for cue in cues}
    imitations = [
        _Imitation(_spelled(cue, data, production), in_production[cue].value / 100, seed)
        for cue in cues
        if isinstance(cue, EditableCue)
    ]
    costs, explained = _costs(imitations, responses)

    has_pairs = len(text_columns) > 1
    moved = [
        MovedCue(cue.name(text_columns), cue.spec(has_pairs), share(cue.detect(data)), now, costs.get(cue))
        for cue, now in in_production.items()
    ]
    moved.sort(key=lambda cue: -cue.cost.value if cue.cost else 0)
    answers = [
        AnswerShare(
            label,
            share(responses.predicted(data) == answer),
            share(responses.predicted(production) == answer, repeats),
        )
        for answer, label in enumerate(responses.model.predictor.labels)
    ]
    unexplained = weighted_sum([fall, explained], [1, -1]) if fall and explained else fall
    return Drift(auc, answers, moved, explained, unexplained)


def _spelled(cue: EditableCue, data: pl.DataFrame, production: pl.DataFrame) -> EditableCue:
    """Return a cue that writes itself as production does, or as --data does if production lacks it."""
    return cue.spelled_as_in(data).spelled_as_in(production)


@dataclass(frozen=True)
class _Imitation:
    """An edit that makes a cue as common in some rows as it is in production."""

    cue: EditableCue
    target: float  # production's share, from 0 to 1
    seed: int

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows with the cue written into some that lack it, or taken out of some that have it."""
        has_cue = self.cue.detect(rows)
        missing = round(self.target * len(rows)) - int(has_cue.sum())
        # Each cue draws for itself, since the cues need not have moved in the same rows.
        generator = np.random.default_rng([self.seed, *self.cue.spec(False).encode()])
        chosen = generator.permutation(np.flatnonzero(~has_cue if missing > 0 else has_cue))[: abs(missing)]
        edited = self.cue.insert(rows[chosen]) if missing > 0 else self.cue.remove(rows[chosen])
        others = np.setdiff1d(np.arange(len(rows)), chosen)
        return pl.concat([edited, rows[others]])[np.argsort(np.r_[chosen, others])]


def _costs(
    imitations: Sequence[_Imitation], responses: Responses
) -> tuple[dict[Cue, Estimate], Estimate | None]:
    """Return what each imitation costs alone, and what all cost together. Without enough calls, neither."""
    if not imitations:
        return {}, None

    def edited_tables(row_count: int) -> list[pl.DataFrame]:
        rows = responses.rows.head(row_count)
        together = rows
        for imitation in imitations:
            together = imitation.apply(together)
        return [*(imitation.apply(rows) for imitation in imitations), together]

    model = responses.model
    wanted = min(len(responses.rows), MAX_ROWS)
    row_count = affordable_rows(model, edited_tables, wanted, model.calls_left)
    if row_count < min(wanted, MIN_ROWS):
        return {}, None
    before = responses.accuracy(responses.rows.head(row_count))
    *alone, together = ((before - responses.accuracy(rows)).estimate() for rows in edited_tables(row_count))
    return {imitation.cue: cost for imitation, cost in zip(imitations, alone, strict=True)}, together
