"""What has changed between --data and production, and how much accuracy that costs.

Production has no labels, so the cost is measured on --data. A cue is written into its rows, or taken out of
them, until it is as common there as in production. The rows are chosen at random, whatever their labels. The
cost is the accuracy that this loses, in points. It leaves out all that no edit can imitate, such as new
topics.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.effects.editing import affordable_rows
from shortcut_probe.effects.responses import Responses
from shortcut_probe.production.forecast import max_repeats
from shortcut_probe.production.moved_cues import find_moved_cues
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
    in_production = {cue: _share_in(production, cue) for cue in cues}
    costs, explained = _costs(_imitations(cues, data, production, seed), responses)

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


def made_like_production(rows: pl.DataFrame, production: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Edit labelled rows until each cue that has moved is as common in them as it is in production."""
    return _with_all(_imitations(find_moved_cues(rows, production), rows, production, seed), rows)


def _share_in(production: pl.DataFrame, cue: Cue) -> Estimate:
    """Return the percent of production that has the cue. A text with very many copies counts as fewer."""
    repeats = production["repeats"].to_numpy()
    return share(cue.detect(production), repeats.clip(max=max_repeats(repeats)))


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


def _imitations(
    cues: Sequence[Cue], rows: pl.DataFrame, production: pl.DataFrame, seed: int
) -> list[_Imitation]:
    """Return an imitation for each cue that can be edited.

    It writes the cue as production does, or as the labelled `rows` do if production lacks it.
    """
    editable = [cue for cue in cues if isinstance(cue, EditableCue)]
    spelled = [cue.spelled_as_in(rows).spelled_as_in(production) for cue in editable]
    return [_Imitation(cue, _share_in(production, cue).value / 100, seed) for cue in spelled]


def _with_all(imitations: Sequence[_Imitation], rows: pl.DataFrame) -> pl.DataFrame:
    for imitation in imitations:
        rows = imitation.apply(rows)
    return rows


def _costs(
    imitations: Sequence[_Imitation], responses: Responses
) -> tuple[dict[Cue, Estimate], Estimate | None]:
    """Return what each imitation costs alone, and what all cost together. Without enough calls, neither."""
    if not imitations:
        return {}, None

    @cache
    def edited_tables(row_count: int) -> list[pl.DataFrame]:
        rows = responses.rows.head(row_count)
        return [*(imitation.apply(rows) for imitation in imitations), _with_all(imitations, rows)]

    model = responses.model
    wanted = min(len(responses.rows), MAX_ROWS)
    row_count = affordable_rows(model, edited_tables, wanted, model.calls_left)
    if row_count < min(wanted, MIN_ROWS):
        return {}, None
    before = responses.accuracy(responses.rows.head(row_count))
    *alone, together = ((before - responses.accuracy(rows)).estimate() for rows in edited_tables(row_count))
    return {imitation.cue: cost for imitation, cost in zip(imitations, alone, strict=True)}, together
