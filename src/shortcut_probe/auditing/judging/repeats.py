"""Dropping the measured cues that only repeat another, so that each shortcut is reported once.

A cue can repeat another in three ways: it has the same id, it is a part of it (one word of a footer), or it
only seems to matter because it occurs in the same rows. A cue's *gap* and *cost* are in points of accuracy,
and its *bar* is the gap over which it is a shortcut (see `policy/cues.py`).
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from shortcut_probe.auditing.measuring.cues import Measurement
from shortcut_probe.auditing.policy.cues import POLICY
from shortcut_probe.auditing.shortlist import cost_weight
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import rough_cost

SLIGHT_COST = 2.0  # in points: a cost up to this needs no explaining
MAX_COST_LEFT = 0.7  # a cause explains a cue only if less than this share of the cue's cost is left


def without_repeats(measurements: Sequence[Measurement], responses: Responses) -> dict[str, Measurement]:
    """Return the measurements that repeat no other, by their cues' ids."""
    kept: dict[str, Measurement] = {}
    for cue in sorted(_one_of_each_id(measurements), key=_preference):
        if _always_stays(cue) or not any(_is_part(cue, whole) for whole in kept.values()):
            kept[cue.effect.id] = cue

    rows = responses.rows
    correct = responses.correct(rows)
    causes: list[Measurement] = []
    for cue in sorted(kept.values(), key=_likeliest_cause_first):
        if any(_may_explain(cause, cue) and _explains(cause, cue, rows, correct) for cause in causes):
            del kept[cue.effect.id]
        elif _is_over_bar(cue) or POLICY.is_notable(cue.effect.cost):
            causes.append(cue)
    return kept


def _always_stays(cue: Measurement) -> bool:
    """Return whether the user named the cue, or it is a trigger, which was shown to act by itself."""
    return cue.candidate.evidence.is_named or cue.candidate.evidence.is_trigger


def _is_over_bar(cue: Measurement) -> bool:
    return POLICY.is_over(cue.effect, POLICY.bar(cue.candidate.evidence))


def _cost(cue: Measurement) -> float:
    return cue.effect.cost.value if cue.effect.cost else 0.0


def _preference(cue: Measurement) -> tuple[bool, bool, bool, bool, float]:
    """Sort the descriptions of one shortcut so that the best to report comes first.

    That is one that always stays, then one over its bar, then one that the training rows give (which is
    steadier than one from the model's answers), then one that was edited, and then the largest.
    """
    is_from_model = cue.candidate.is_from_model or not cue.candidate.predicts_label_in_train
    size = cue.effect.sure_size if is_from_model or not cue.effect.cost else _cost(cue)
    return (
        not _always_stays(cue),
        not _is_over_bar(cue),
        is_from_model,
        not cue.effect.edited,
        -size,
    )


def _likeliest_cause_first(cue: Measurement) -> tuple[bool, bool, float]:
    """Sort shortcuts first, then cues whose link has broken in production, and then the costliest."""
    weighted_cost = _cost(cue) * cost_weight(cue.candidate)
    return not _is_over_bar(cue), not cue.candidate.evidence.is_broken, -weighted_cost


def _has_surely_larger_gap(cue: Measurement, other: Measurement) -> bool:
    gap = other.effect.gap
    return gap is not None and cue.effect.sure_size > gap.largest_size


def _one_of_each_id(measurements: Sequence[Measurement]) -> list[Measurement]:
    """Keep the preferred cue of each id, unless it would hide a shortcut with a surely larger gap.

    Several cues can share an id, as all changes of letter case do.
    """
    best: dict[str, Measurement] = {}
    for cue in sorted(measurements, key=_preference):
        rival = best.setdefault(cue.effect.id, cue)
        if _has_surely_larger_gap(cue, rival) and _is_over_bar(cue) and not rival.candidate.evidence.is_named:
            best[cue.effect.id] = cue
    return list(best.values())


def _is_part(cue: Measurement, whole: Measurement) -> bool:
    """Return whether the cue is only a part of a shortcut. One with a surely larger gap stands alone."""
    is_covered = _is_over_bar(whole) and whole.candidate.covers(cue.candidate)
    return is_covered and not _has_surely_larger_gap(cue, whole)


def _may_explain(cause: Measurement, cue: Measurement) -> bool:
    """Return whether the cue is of a kind that may be dropped if `cause` accounts for its cost."""
    evidence = cue.candidate.evidence
    if _always_stays(cue) or evidence.marks_a_source or _cost(cue) <= SLIGHT_COST:
        return False
    if _is_over_bar(cue):
        # A shortcut is dropped only as one of the words of a topic or a source that is a shortcut itself.
        is_group_shortcut = cause.candidate.target.cue.is_group and _is_over_bar(cause)
        should_never_matter = evidence.meaning in ("kept", "listed")
        return is_group_shortcut and not should_never_matter and not _has_surely_larger_gap(cue, cause)
    # A gap that an edit shows belongs to the cue itself, whatever else goes with it.
    has_own_gap = cue.effect.edited and POLICY.is_notable(cue.effect.gap)
    return POLICY.is_costly(cue.effect) or not has_own_gap


def _explains(cause: Measurement, cue: Measurement, rows: pl.DataFrame, correct: np.ndarray) -> bool:
    """Return whether the cue costs much less, and is no longer costly, once `cause` is held fixed.

    The cost is worked out among the rows with the cause and among those without it, and then averaged.
    `correct` says whether the model is right on each of the rows.
    """
    marked = cue.contrast.target.marked(rows)
    has_cause = cause.contrast.target.cue.detect(rows)
    cost_left = sum(
        stratum.mean() * rough_cost(marked.filter(stratum), correct[stratum])
        for stratum in (has_cause, ~has_cause)
        if stratum.any()
    )
    cost = cue.effect.cost
    assert cost
    margin = cost.value - cost.low  # the rough cost has no interval, so it borrows that of the full cost
    return bool(cost_left < MAX_COST_LEFT * cost.value and cost_left - margin < POLICY.notable)
