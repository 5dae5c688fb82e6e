"""The rules for a whole audit: its outcome and its exit code.

The *outcome* says what was found, and `decide` settles it once. The *exit code* says whether that is
acceptable under the user's limit (--fail-above) and baseline. It needs only a stored result, so it can be
asked for again with another limit. A *challenge set* is a file of hard rows that the user gives. A *fall* is
the points by which accuracy is lower in production than on --data.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shortcut_probe.auditing.measuring.accuracy import Accuracies, Rates, fall_in_production
from shortcut_probe.auditing.policy.cues import FOR_REVIEW, GROWN, KNOWN, LEARNED, NEW, POLICY
from shortcut_probe.auditing.policy.doubts import (
    Doubt,
    DoubtKind,
    doubt_about_fall,
    doubt_about_labels,
    doubts_about_errors,
    doubts_about_preferences,
    has_swapped_labels,
    questions,
    too_few_rows,
    too_little_tested,
    unknown_in_production,
)
from shortcut_probe.stats import Estimate, weighted_sum

if TYPE_CHECKING:
    from shortcut_probe.auditing.judging.reliance import Reliance
    from shortcut_probe.auditing.preferences.measuring import Preferences
    from shortcut_probe.auditing.reading.inputs import Inputs
    from shortcut_probe.auditing.reading.request import Request
    from shortcut_probe.auditing.result import AuditResult

# The outcomes.
SHORTCUT = "shortcut"
PASS = "pass"
INCONCLUSIVE = "inconclusive"

EXIT_PASSED = 0
EXIT_FAILED = 1
EXIT_DOUBTFUL = 3

CHALLENGE_SHORTFALL = 10.0  # the model fails its challenge set if it surely loses more points there


@dataclass(frozen=True)
class Decision:
    """What the policy makes of an audit. The changes are None unless there is a baseline."""

    outcome: str
    doubts: Sequence[Doubt]
    shortcuts: Sequence["Reliance"] = ()  # the cues that make the outcome SHORTCUT
    challenge_failed: bool = False
    challenge_change: str | None = None  # of a failed challenge set
    fall_change: str | None = None

    @property
    def hard_rows(self) -> str | None:
        """Name the rows on which the fault shows, "challenge" or "cue", or return None if there is none."""
        if self.challenge_failed:
            return "challenge"
        return "cue" if self.shortcuts else None

    @property
    def verdict(self) -> str:
        """Return the verdict as far as it is known before any fault has been located."""
        if self.outcome == SHORTCUT:
            return "not located"
        if self.outcome == PASS:
            return "no reliance found"
        lacks_rows = any(doubt.kind is DoubtKind.TOO_FEW_ROWS for doubt in self.doubts)
        return "too few rows" if lacks_rows else INCONCLUSIVE


def decide(
    request: "Request", inputs: "Inputs", cues: Sequence["Reliance"], accuracies: Accuracies, is_capped: bool
) -> Decision:
    """Decide the outcome from the judged cues and the model's accuracies.

    `is_capped` says that --max-calls stopped the search or the measuring early.
    """
    data = accuracies.data
    shortcuts = [cue for cue in cues if cue.is_shortcut]
    if has_swapped_labels(data):
        # Every cue then seems to mislead the model. Only training rows can show that one really does.
        taught = [cue for cue in shortcuts if cue.predicts_label_in_train and cue.status == LEARNED]
        shortcuts = taught if "train" in inputs.files else []

    challenge = accuracies.challenge
    challenge_failed = False
    challenge_change = None
    if challenge and _surely_lower(challenge, accuracies.reference, CHALLENGE_SHORTFALL):
        challenge_failed = True
        challenge_change = _challenge_change(challenge, request.baseline)

    forecast = accuracies.forecast
    fall = fall_in_production(accuracies.overall, forecast)
    fall_change = _fall_change(fall, request.baseline)
    limit = _fall_limit(request.fail_above)

    # The verdict names the first doubt, so their order matters.
    doubts = _doubts([doubt_about_labels(data)])
    doubts += _doubts([unknown_in_production(forecast, accuracies.production_auc)])
    if fall and forecast and forecast.labelled_rows and fall_change != KNOWN:
        doubts += _doubts([doubt_about_fall(fall, limit)])
    doubts += _doubts(doubts_about_errors(accuracies.classes, inputs.guarded_labels, inputs.max_error))
    scored_files = [inputs.files[role] for role in ("data", "challenge") if role in inputs.files]
    doubts += _doubts(dict.fromkeys(text for file in scored_files for text in file.doubts))
    doubts += _doubts(questions(cues), DoubtKind.QUESTION)
    doubts += _doubts(too_few_rows(cues, len(data.rows)), DoubtKind.TOO_FEW_ROWS)
    doubts += _doubts(too_little_tested(cues, data.rows, is_capped))

    has_weak_class = bool(classes_over_limit(accuracies.classes, inputs.max_error))
    if shortcuts or challenge_failed:
        outcome = SHORTCUT
    elif doubts or has_weak_class or surely_falls(fall, min(limit, POLICY.notable)):
        outcome = INCONCLUSIVE
    else:
        outcome = PASS
    return Decision(outcome, doubts, shortcuts, challenge_failed, challenge_change, fall_change)


def decide_on_preferences(
    cues: Sequence["Reliance"], accuracy: Estimate, preferences: "Preferences"
) -> Decision:
    """Decide the outcome for a judge or a scorer."""
    doubts = _doubts(doubts_about_preferences(cues, accuracy, preferences))
    shortcuts = [cue for cue in cues if cue.is_shortcut]
    if shortcuts:
        return Decision(SHORTCUT, doubts, shortcuts)
    return Decision(INCONCLUSIVE if doubts else PASS, doubts)


def classes_over_limit(classes: Sequence[Rates], limits: Mapping[str, float]) -> dict[str, Estimate]:
    """Return the error rate of each class for which it is surely over the limit. No baseline excuses it."""
    errors = {rates.label: rates.false_negatives for rates in classes if rates.label in limits}
    return {label: rate for label, rate in errors.items() if rate and rate.low > limits[label]}


def _doubts(texts: Iterable[str | None], kind: DoubtKind = DoubtKind.OTHER) -> list[Doubt]:
    """Make a doubt of each text that is not None."""
    return [Doubt(text, kind) for text in texts if text]


def _surely_lower(accuracy: Estimate, reference: Estimate, points: float) -> bool:
    """Return whether the accuracy is surely more than `points` below the reference."""
    return weighted_sum([reference, accuracy], [1, -1]).low > points


def _challenge_change(accuracy: Estimate, baseline: "AuditResult | None") -> str | None:
    """Compare the accuracy on a failed challenge set with the baseline's. Return None with no baseline."""
    if not baseline:
        return None
    if not (baseline.challenge_failed and baseline.challenge_accuracy):
        return NEW
    return GROWN if _surely_lower(accuracy, baseline.challenge_accuracy, POLICY.notable) else KNOWN


def _fall_change(fall: Estimate | None, baseline: "AuditResult | None") -> str | None:
    """Return KNOWN if the baseline surely had a fall too, of about this size or more, and otherwise NEW.

    Return None if there is no fall to compare, or no baseline.
    """
    if not (fall and baseline):
        return None
    before = baseline.fall
    is_known = before and surely_falls(before, 0) and not surely_falls(fall, before.value + POLICY.notable)
    return KNOWN if is_known else NEW


def _fall_limit(fail_above: float | None) -> float:
    """Return the points by which accuracy may fall in production."""
    return POLICY.notable if fail_above is None else fail_above


def surely_falls(fall: Estimate | None, limit: float = POLICY.notable) -> bool:
    """Return whether accuracy surely falls in production by over `limit` points."""
    return fall is not None and fall.low > limit


def fails_in_production(result: "AuditResult") -> bool:
    """Return whether the fall in production is surely over the limit, and the baseline did not have it."""
    return surely_falls(result.fall, _fall_limit(result.fail_above)) and result.fall_change != KNOWN


def failing_cues(result: "AuditResult") -> list["Reliance"]:
    """Return the shortcuts whose gap is surely over the limit, or whose link has broken in production.

    With no limit, that is every shortcut. Those that the baseline already had never fail.
    """
    return [
        cue
        for cue in result.shortcuts
        if (cue.sure_size > (result.fail_above or 0) or cue.breaks_in_production) and cue.change != KNOWN
    ]


def exit_code(result: "AuditResult") -> int:
    """Return the exit code under the result's limit. A failure counts before a doubt."""
    fails_challenge = result.challenge_failed and result.challenge_change != KNOWN
    if failing_cues(result) or fails_challenge or fails_in_production(result) or result.classes_over_limit:
        return EXIT_FAILED
    return EXIT_DOUBTFUL if result.doubts else EXIT_PASSED


def costly_cues(result: "AuditResult") -> list["Reliance"]:
    """Return the cues for review on which a notable part of the model's accuracy rests."""
    return [cue for cue in result.cues if cue.status == FOR_REVIEW and POLICY.is_notable(cue.cost)]


def has_failed(result: "AuditResult") -> bool:
    """Return whether the audit found a fault that neither the user's limit nor the baseline excuses."""
    has_fault = result.outcome == SHORTCUT or fails_in_production(result) or bool(result.classes_over_limit)
    return has_fault and result.gate in (None, EXIT_FAILED)


def is_all_clear(result: "AuditResult") -> bool:
    """Return whether the audit passed with no costly cue, and no forecast that is notably lower."""
    forecast = result.forecast
    may_fall = forecast and result.accuracy and forecast.value < result.accuracy.low - POLICY.notable
    return result.outcome == PASS and not costly_cues(result) and not may_fall
