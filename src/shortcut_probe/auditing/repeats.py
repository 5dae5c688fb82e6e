"""Reporting one shortcut once."""

from collections.abc import Sequence

import numpy as np

from shortcut_probe.auditing.measuring import Measurement, bar_of, favour
from shortcut_probe.auditing.policy import POLICY
from shortcut_probe.discovery.scan.run import GROUPS
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import rough_cost

SLIGHT, MOST_LEFT = 2.0, 0.7  # points of cost, and a share of it


def once_each(measured: Sequence[Measurement], responses: Responses) -> list[Measurement]:
    """Without those that only repeat another. What the user named always stays."""
    kept: list[Measurement] = []
    for entry in sorted(_one_of_each_id(measured), key=_order):
        if entry.candidate.evidence.is_named or not any(_is_part(entry, other) for other in kept):
            kept.append(entry)
    correct, causes = responses.correct(responses.rows), list[Measurement]()
    for entry in sorted(
        kept,
        key=lambda entry: (
            not _is_over(entry),
            not entry.candidate.evidence.is_broken,
            -_cost(entry) * favour(entry.candidate),
        ),
    ):
        if any(_may_explain(c, entry) and _explains(c, entry, responses, correct) for c in causes):
            kept = [other for other in kept if other is not entry]
        elif _is_over(entry) or POLICY.is_notable(entry.effect.cost):
            causes.append(entry)
    return kept


def _is_over(entry: Measurement) -> bool:
    return POLICY.is_over(entry.effect, bar_of(entry.candidate))


def _cost(entry: Measurement) -> float:
    return entry.effect.cost.value if entry.effect.cost else 0.0


def _order(entry: Measurement) -> tuple[bool, bool, bool, bool, float]:
    """Of two descriptions, one that the training rows give is the steadier."""
    candidate = entry.candidate
    is_from_model = candidate.is_from_model or not candidate.predicts_label_in_train
    size = entry.effect.least if is_from_model or not entry.effect.cost else _cost(entry)
    return not candidate.evidence.is_named, not _is_over(entry), is_from_model, not entry.effect.edited, -size


def _is_larger(entry: Measurement, other: Measurement) -> bool:
    gap = other.effect.gap
    return gap is not None and entry.effect.least > max(gap.high, -gap.low)


def _one_of_each_id(measured: Sequence[Measurement]) -> list[Measurement]:
    """All letter case has one id, for instance. A smaller gap must not hide a larger."""
    best: dict[str, Measurement] = {}
    for entry in sorted(measured, key=_order):
        other = best.setdefault(entry.effect.id, entry)
        if _is_larger(entry, other) and _is_over(entry) and not other.candidate.evidence.is_named:
            best[entry.effect.id] = entry
    return [*best.values()]


def _is_part(entry: Measurement, other: Measurement) -> bool:
    """A part with a surely larger gap than the whole is a finding of its own."""
    return _is_over(other) and other.candidate.covers(entry.candidate) and not _is_larger(entry, other)


def _may_explain(cause: Measurement, entry: Measurement) -> bool:
    evidence, effect = entry.candidate.evidence, entry.effect
    if evidence.is_named or evidence.marks_a_source or _cost(entry) <= SLIGHT:
        return False
    if _is_over(entry):  # only as one of the words of a topic that is a shortcut itself
        is_topic = cause.candidate.evidence.meaning in GROUPS and _is_over(cause)
        return is_topic and evidence.meaning not in ("kept", "listed") and not _is_larger(entry, cause)
    # An edit's gap is the cue's own, whatever else goes with it.
    return POLICY.is_costly(effect) or not (effect.edited and POLICY.is_notable(effect.gap))


def _explains(cause: Measurement, entry: Measurement, responses: Responses, correct: np.ndarray) -> bool:
    """Among rows that are alike in the cause, the other cue costs less, and is no longer costly."""
    rows, has = entry.contrast.target.marked(responses.rows), cause.contrast.target.cue.detect(responses.rows)
    left = sum(
        side.mean() * rough_cost(rows.filter(side), correct[side]) for side in (has, ~has) if side.any()
    )
    cost = entry.effect.cost
    assert cost
    return bool(left < MOST_LEFT * cost.value and left - (cost.value - cost.low) < POLICY.notable)
