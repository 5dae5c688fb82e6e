"""When no model is trained. "Nothing to repair" is said only if the rows show it."""

from collections.abc import Callable, Sequence
from typing import Any

from shortcut_probe.auditing.doubts import would_matter
from shortcut_probe.auditing.policy import EXPECTED, FOR_REVIEW, POLICY
from shortcut_probe.auditing.reliance import Reliance
from shortcut_probe.auditing.result import AuditResult, fall_between
from shortcut_probe.effects.contrasts import Target
from shortcut_probe.effects.responses import Responses
from shortcut_probe.production.links import HALF
from shortcut_probe.repairing.case import RepairCase
from shortcut_probe.repairing.evaluation import Evaluation
from shortcut_probe.repairing.in_production import labelled_accuracy
from shortcut_probe.repairing.result import NOTHING, UNPROVEN
from shortcut_probe.repairing.scores import ModelScores
from shortcut_probe.repairing.verdicts import UNPROVEN_GAP, has_no_gap, largest_gap, unproven


def without_targets(
    audit: AuditResult,
    challenge_failed: bool,
    is_accepted: Callable[[Reliance], bool],
    lacks: Sequence[str] = (),
) -> dict[str, Any]:
    """For an audit that found no shortcut, or only some that the user has accepted."""
    if challenge_failed:
        sentence = "The model failed the audit's challenge set, but no cue was found. Name one with --cue."
        return {"outcome": UNPROVEN, "sentence": sentence}
    if audit.doubts or audit.surely_falls:
        return {"outcome": UNPROVEN, "sentence": f"Nothing was repaired. {audit.sentence}"}
    if lacks:
        return {"outcome": UNPROVEN, "sentence": f"Nothing was repaired. {lacks[0]}"}
    for cue in audit.cues:
        is_open = not cue.is_shortcut and cue.status != EXPECTED
        if is_open and (doubt := _not_ruled_out(cue)) and not is_accepted(cue):
            return {"outcome": UNPROVEN, "sentence": f"Nothing was repaired, but {doubt}"}
    reason = "You have accepted every shortcut." if audit.shortcuts else audit.sentence
    return {"outcome": NOTHING, "sentence": f"There is nothing to repair. {reason}"}


def _not_ruled_out(cue: Reliance) -> str | None:
    """A gate passes unless harm is shown. To say that there is none, it must be ruled out."""
    if would_matter(cue) and cue.gap and cue.gap.high > UNPROVEN_GAP:
        return f"--data has too few rows to rule out a large gap ({cue.name})."
    left = cue.evidence and cue.evidence.link_left
    may_be_broken = cue.status == FOR_REVIEW and left and left.value < 100 * HALF
    if may_be_broken and cue.cost and cue.cost.high > POLICY.notable:
        return (
            f"the model leans on a cue ({cue.name}) whose link to the label {cue.label} may have broken "
            f"in production. That could cost up to {cue.cost.high:.0f} points. Give more text as "
            f"--unlabelled; or, if the cue should decide the label, add its id to --expected: {cue.id}"
        )
    return None


def not_needed(case: RepairCase, targets: list[Target]) -> dict[str, Any] | None:
    """For cues that the user named, and that the model turns out not to follow."""
    evaluation = Evaluation.of(case.inputs.data, targets, [case.model.predictor])
    if len(evaluation.contrasts) < len(targets):
        return None
    scores = ModelScores.of(evaluation, Responses(case.model, evaluation.rows, case.request.seed))
    if not has_no_gap(scores) or unproven(scores):
        return None
    forecast = labelled_accuracy(case.model, case.inputs)
    fall = fall_between(scores.in_distribution, forecast)
    doubts = [*case.lacks, *case.inputs.files["data"].doubts]
    if forecast and fall and POLICY.is_notable(fall):
        doubts.append(
            f"By your labels, it gets only about {forecast.value:.0f}% in production ({forecast.low:.0f} to "
            f"{forecast.high:.0f}). Label more of production's text, and train on it."
        )
    if doubts:
        sentence = f"Nothing was repaired: the model does not follow the cues that you named. {doubts[0]}"
        return {"outcome": UNPROVEN, "sentence": sentence}
    sentence = (
        f"There is nothing to repair: the model does not follow the cues that you named (largest gap "
        f"{largest_gap(scores):.1f} points; accuracy {scores.in_distribution.value:.1f}%). No others "
        "were tested."
    )
    return {"outcome": NOTHING, "sentence": sentence}
