"""The outcome of a repair that trains no model, since there seems to be no shortcut to remove.

An audit passes unless it can show harm. "Nothing to repair" claims more, so it is said only where the rows
rule harm out, and otherwise the outcome is inconclusive. A cue's *gap* is how much more accurate a model is
where the cue points at the true label than where it points away from it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.measuring.accuracy import fall_in_production
from shortcut_probe.auditing.policy.cues import EXPECTED, FOR_REVIEW
from shortcut_probe.auditing.policy.doubts import is_likely_shortcut
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.effects.responses import Responses
from shortcut_probe.production.forecast import labelled_forecast
from shortcut_probe.production.links import MIN_LINK_LEFT
from shortcut_probe.repairing.case import RepairCase
from shortcut_probe.repairing.criteria import LARGE_GAP, NOTABLE_LOSS, has_no_gap, unproven_cues
from shortcut_probe.repairing.proof.conclusion import correct_in_production
from shortcut_probe.repairing.proof.evaluation import build_evaluation
from shortcut_probe.repairing.proof.scores import model_scores
from shortcut_probe.repairing.result import INCONCLUSIVE, NOTHING_TO_REPAIR, Findings


def without_targets(
    audit: AuditResult,
    challenge_failed: bool,
    is_accepted: Callable[[Reliance], bool],
    missing_inputs: Sequence[str] = (),
) -> Findings:
    """Return the outcome for an audit that found no shortcut, or only some that the user has accepted.

    `missing_inputs` has a sentence on each input that the audit needed and the repair lacks.
    """
    if challenge_failed:
        return _inconclusive(
            "The model failed the audit's challenge set, but no cue was found. Name one with --cue."
        )
    if audit.doubts or audit.surely_falls:
        return _inconclusive(f"Nothing was repaired. {audit.sentence}")
    if missing_inputs:
        return _inconclusive(f"Nothing was repaired. {missing_inputs[0]}")
    for cue in audit.cues:
        if cue.is_shortcut or cue.status == EXPECTED:
            continue
        doubt = _possible_harm(cue)
        if doubt and not is_accepted(cue):
            return _inconclusive(f"Nothing was repaired, but {doubt}")
    reason = "You have accepted every shortcut." if audit.shortcuts else audit.sentence
    return {"outcome": NOTHING_TO_REPAIR, "sentence": f"There is nothing to repair. {reason}"}


def _possible_harm(cue: Reliance) -> str | None:
    """Return the end of a sentence on how a cue that is no proven shortcut may still do harm, or None."""
    if is_likely_shortcut(cue) and cue.gap and cue.gap.high > LARGE_GAP:
        return f"--data has too few rows to rule out a large gap ({cue.name})."
    # This is the percentage of the cue's link to the label that is left in production.
    link_left = cue.evidence.link_left if cue.evidence else None
    may_be_broken = cue.status == FOR_REVIEW and link_left and link_left.value < 100 * MIN_LINK_LEFT
    if may_be_broken and cue.cost and cue.cost.high > NOTABLE_LOSS:
        return (
            f"the model leans on a cue ({cue.name}) whose link to the label {cue.label} may have broken "
            f"in production. That could cost up to {cue.cost.high:.0f} points. Give more text as "
            f"--unlabelled; or, if the cue should decide the label, add its id to --expected: {cue.id}"
        )
    return None


def if_cues_are_ignored(case: RepairCase, targets: list[Target]) -> Findings | None:
    """Return the outcome if the model is shown not to follow the cues that the user named.

    Return None if it follows one, or may do so. The repair then goes ahead.
    """
    inputs = case.inputs
    evaluation = build_evaluation(inputs.data, targets, [case.model.predictor])
    if len(evaluation.contrasts) < len(targets):  # no row conflicts with some cue
        return None
    scores = model_scores(evaluation, Responses(case.model, evaluation.rows, case.request.seed))
    if not has_no_gap(scores) or unproven_cues(scores):
        return None

    doubts = [*case.missing_inputs, *inputs.files["data"].doubts]
    if inputs.labels:
        correct = correct_in_production(case.model, inputs)
        # There is no guess at which texts the model gets right, so the forecast rests on the labels alone.
        forecast = labelled_forecast(np.full(len(correct), 0.5), correct, inputs.labels)
        fall = fall_in_production(scores.in_distribution, forecast)
        if fall and fall.value > NOTABLE_LOSS and fall.low > 0:
            doubts.append(
                f"By your labels, it gets only about {forecast.value:.0f}% in production ({forecast.low:.0f} "
                f"to {forecast.high:.0f}). Label more of production's text, and train on it."
            )
    finding = "the model does not follow the cues that you named"
    if doubts:
        return _inconclusive(f"Nothing was repaired: {finding}. {doubts[0]}")
    sentence = (
        f"There is nothing to repair: {finding} (largest gap {scores.largest_gap:.1f} points; accuracy "
        f"{scores.in_distribution.value:.1f}%). No others were tested."
    )
    return {"outcome": NOTHING_TO_REPAIR, "sentence": sentence}


def _inconclusive(sentence: str) -> Findings:
    return {"outcome": INCONCLUSIVE, "sentence": sentence}
