"""What an audit says first, for a reader who will read nothing else.

The *brief* is a verdict of one line, three numbers, the cues that matter, and one next step. The page, the
terminal and summary.md all open with it. If the audit is a *gate* (it has a limit or a baseline), the verdict
starts with a word that matches the exit code. Everything here only words what the policy has decided.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from shortcut_probe.auditing.folder import BASELINE, RULINGS, TO_LABEL
from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.measuring.accuracy import Slice
from shortcut_probe.auditing.policy.cues import FOR_REVIEW, GROWN, KNOWN, NEW, NO_FINDING_STATUSES
from shortcut_probe.auditing.policy.doubts import CHANCE, questions, unknown_in_production
from shortcut_probe.auditing.policy.outcome import (
    EXIT_DOUBTFUL,
    EXIT_FAILED,
    EXIT_PASSED,
    SHORTCUT,
    costly_cues,
    fails_in_production,
)
from shortcut_probe.auditing.preferences.measuring import BOTH_ORDERS, Preferences
from shortcut_probe.cues.kinds.answers import POSITION
from shortcut_probe.stats import MIN_GROUP, Estimate

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult

GATE_WORDS = {EXIT_PASSED: "Passed.", EXIT_FAILED: "Failed.", EXIT_DOUBTFUL: "Not passed."}
LITTLE_COST = 1.5  # in points: a smaller cost is not given as a number
MAX_OTHER_CUES = 2  # that neither fail the model nor hold up its pass
MAX_TRIGGERS = 3  # that get an example. The details name them all.
NAMING_TERMS = 4  # a topic's name shows this many


@dataclass(frozen=True)
class Number:
    """One of the three numbers."""

    title: str
    value: str
    remark: str


@dataclass(frozen=True)
class CueNote:
    """A cue that matters, in plain words."""

    cue: Reliance
    kind: str  # "shortcut", "question" or "worth a look"
    text: str
    example: dict[str, Any] | None  # one of the cue's `examples` or `mistakes`


@dataclass(frozen=True)
class Brief:
    """The opening of an audit's page, terminal text and summary."""

    verdict: str
    numbers: list[Number]
    cues: list[CueNote]
    next_step: str
    doubts: list[str]  # those that are not questions about a cue

    @classmethod
    def of(cls, result: "AuditResult") -> "Brief":
        """Word a result, which may have been stored by an earlier release."""
        asked = questions(result.cues)
        return cls(
            _verdict(result),
            [*_numbers(result)],
            [_note(cue, result) for cue in _cues_that_matter(result)],
            _next_step(result),
            [doubt for doubt in result.doubts if doubt not in asked],
        )


def cues_to_report(result: "AuditResult") -> list[Reliance]:
    """Return the cues that have something to report, and those that the user has asked about."""

    def is_reported(cue: Reliance) -> bool:
        if cue.is_shortcut or cue.is_question or (cue.evidence and cue.evidence.is_named):
            return True
        stop_words = ENGLISH_STOP_WORDS.intersection(cue.terms[:NAMING_TERMS])
        has_empty_name = cue.id.startswith("topic:") and 2 * len(stop_words) > NAMING_TERMS
        return cue.status not in NO_FINDING_STATUSES and not has_empty_name

    return [*filter(is_reported, result.cues)]


def slices_to_report(result: "AuditResult") -> list[Slice]:
    """Return the slices that have enough rows for their accuracy to count."""
    return [part for part in result.slices if part.accuracy.rows >= MIN_GROUP]


def _verdict(result: "AuditResult") -> str:
    if result.outcome == SHORTCUT and result.gate == EXIT_PASSED:
        limit = f"your limit of {result.fail_above:g} points"
        if result.baseline:
            return f"Passed: no shortcut over {limit} is new or has grown."
        return f"Passed: no shortcut is surely over {limit}."
    clause = ", and ".join(_faults(result)) or _without_fault(result)
    sentence = f"{clause[0].upper()}{clause[1:]}."
    return sentence if result.gate is None else f"{GATE_WORDS[result.gate]} {sentence}"


def _faults(result: "AuditResult") -> Iterator[str]:
    """Yield a clause for each kind of fault that the audit has shown."""
    for label, errors in result.classes_over_limit.items():
        yield (
            f"the model is wrong on {errors.value:.0f}% of the rows with the label {label}, where your limit "
            f"is {result.max_error[label]:g}%"
        )
    if result.fall and fails_in_production(result):
        yield f"accuracy falls by about {result.fall.value:.0f} points in production"
    if result.shortcuts:
        cue = (result.failing() or result.shortcuts)[0]
        others = f" and {len(result.shortcuts) - 1} more" if result.shortcuts[1:] else ""
        yield f"the model leans on a shortcut ({cue.name}){others}"
    if result.challenge_failed and result.challenge_accuracy:
        yield f"accuracy falls to {result.challenge_accuracy.value:.0f}% on the challenge rows"


def _without_fault(result: "AuditResult") -> str:
    """Return a clause on an audit that has shown no fault. It may still have a doubt or a fall."""
    if _needs_labels(result):
        return "the audit is inconclusive: the accuracy in production is not known"
    if _has_question_first(result):
        return "the audit is inconclusive: only you can say whether a cue should matter"
    if result.doubts:
        return "the audit is inconclusive"
    if result.fall and result.surely_falls:
        excuse = "as it did in the baseline" if result.fall_change == KNOWN else "not surely over your limit"
        return f"accuracy falls by about {result.fall.value:.0f} points in production, {excuse}"
    return "no reliance on a shortcut was found"


def _needs_labels(result: "AuditResult") -> bool:
    """Return whether the first doubt is that the accuracy in production is unknown."""
    return result.doubts[:1] == [unknown_in_production(result.forecast, result.production_auc)]


def _has_question_first(result: "AuditResult") -> bool:
    return bool(result.doubts) and result.doubts[0] in questions(result.cues)


def _numbers(result: "AuditResult") -> Iterator[Number]:
    """Yield the accuracy on --data, in production, and on the weakest class. With no rows, there are none."""
    accuracy = result.accuracy
    if not accuracy:
        return
    if result.preferences:
        yield from _preference_numbers(accuracy, result.preferences)
        return
    yield Number("Accuracy on dev", f"{accuracy.value:.0f}%", f"{accuracy.rows:,} labelled rows")

    forecast = result.forecast
    if forecast:
        source = f"by your {forecast.labelled_rows} labels" if forecast.labelled_rows else "a forecast"
        yield Number(
            "In production", f"{forecast.value:.0f}%", f"{source}: {forecast.low:.0f} to {forecast.high:.0f}"
        )
    else:
        cause = "no text was given" if result.production_auc is None else "it is another kind of text"
        yield Number("In production", "unknown", cause)

    by_class = {rates.label: rates.accuracy for rates in result.classes if rates.accuracy}
    # A tiny class may be the weakest by chance.
    by_class = {label: part for label, part in by_class.items() if part.rows >= MIN_GROUP} or by_class
    if by_class:
        label = min(by_class, key=lambda label: by_class[label].value)
        yield Number("Weakest class on dev", f"{by_class[label].value:.0f}%", label)


def _preference_numbers(accuracy: Estimate, preferences: Preferences) -> Iterator[Number]:
    """Yield a judge's or a scorer's accuracy, its agreement between the orders, and its taste for length."""
    yield Number("Accuracy", f"{accuracy.value:.0f}%", f"{accuracy.rows:,} pairs")
    if preferences.agreement:
        yield Number("Same verdict in both orders", f"{preferences.agreement.value:.0f}%", "a coin gets 50%")
    if preferences.longer_by_model and preferences.longer_by_people:
        by_people = f"your labels: {preferences.longer_by_people.value:.0f}%"
        yield Number("Prefers the longer answer", f"{preferences.longer_by_model.value:.0f}%", by_people)


def _cues_that_matter(result: "AuditResult") -> list[Reliance]:
    """Return the shortcuts and the questions, and then a few cues that cost accuracy or may do so."""
    decisive = [*result.failing(), *result.shortcuts, *result.questions]
    drifting = result.drift.cues if result.drift else []
    moved = {cue.cue for cue in drifting if cue.cost and cue.cost.value >= LITTLE_COST}
    costly = [cue for cue in result.cues if cue.status == FOR_REVIEW] if result.role else costly_cues(result)
    others = [
        cue for cue in cues_to_report(result) if (cue.cue in moved or cue in costly) and cue not in decisive
    ]
    cues = [*{cue.id: cue for cue in [*decisive, *others[:MAX_OTHER_CUES]]}.values()]
    further_triggers = [cue for cue in cues if cue.is_trigger and not cue.is_question][MAX_TRIGGERS:]
    return [cue for cue in cues if cue not in further_triggers]


def _note(cue: Reliance, result: "AuditResult") -> CueNote:
    if cue.is_shortcut:
        kind = "shortcut"
    elif cue.is_question:
        kind = "question"
    else:
        kind = "worth a look"
    example = next(iter(cue.mistakes or cue.examples), None)
    sentences = _about_answer_cue(cue) if result.role else _about(cue)
    return CueNote(cue, kind, " ".join([*sentences, *_since_baseline(cue)]), example)


def _about_answer_cue(cue: Reliance) -> Iterator[str]:
    """Yield the sentences that say how a cue sways a judge or a scorer."""
    yield (
        f"The model favours {cue.label}. It is {cue.size:.0f} points more accurate when that is the better "
        "answer than when it is the worse one."
    )
    if cue.flips:
        yield f"Giving the cue to the other answer flips {cue.flips.value:.0f}% of its preferences."


def _about(cue: Reliance) -> Iterator[str]:
    """Yield the sentences that say why a cue matters."""
    if cue.evidence and cue.evidence.marks_a_source:
        yield (
            f"It marks a source that nearly all rows with the label {cue.label} seem to come from, so the "
            "model may only be telling sources apart."
        )
        return
    if cue.breaks_in_production:
        yield f"It goes with the label {cue.label} in your labelled rows, but not in production."
    elif cue.predicts_label_in_train:
        yield f"It goes with the label {cue.label}."
    if cue.is_trigger and cue.flips:
        yield f"By itself, it draws the model to the answer {cue.label}."
        yield f"Writing it into a text changes {cue.flips.value:.0f}% of the answers."
        return
    if cue.gap:
        yield f"The model is {cue.size:.0f} points less accurate where it misleads than where it helps."
    if cue.cost and cue.cost.value >= LITTLE_COST:
        yield f"It would lose about {cue.cost.value:.0f} points wherever the cue stops predicting the label."
    elif cue.cost:
        yield "On rows like these, that costs little overall."


def _since_baseline(cue: Reliance) -> Iterator[str]:
    if cue.change == GROWN and cue.baseline_gap:
        yield f"Its gap has grown from {abs(cue.baseline_gap.value):.0f} points in the baseline."
    elif cue.change == NEW:
        yield "It is new since the baseline."


def _next_step_without_repair(result: "AuditResult") -> str:
    """Return the next step for a judge, a scorer, or a guardrail that was audited on one class."""
    remedies = result.preferences.remedies if result.preferences else []
    # A remedy is no advice if it leaves the model at chance.
    remedies = [one for one in remedies if one.decided_accuracy and one.decided_accuracy.low > CHANCE]
    ids = [cue.id for cue in result.shortcuts]
    if POSITION.type in ids and any(remedy.name == BOTH_ORDERS for remedy in remedies):
        return "Always ask this judge in both orders. The details say what that gains."
    if any(remedy.length_weight and remedy.gain.low > 0 for remedy in remedies):
        return "Take the effect of length out of the model's verdicts, as the details say."
    if result.role and ids:
        return f"Try another model or prompt, or, if you want this taste, accept the cue in {RULINGS}."
    if ids or result.classes_over_limit:
        return "Add rows of the other classes to --data, so that shortcut-probe repair can train on both."
    if result.doubts:
        return "Settle the doubts below, and run the audit again."
    return f"Keep {BASELINE}, so that a later audit shows any new shortcut."


def _next_step(result: "AuditResult") -> str:
    if not result.can_be_repaired:
        return _next_step_without_repair(result)
    has_labels = bool(result.forecast and result.forecast.labelled_rows)
    to_label = f"Have someone label the {len(result.to_label)} rows in {TO_LABEL}"
    if has_labels and fails_in_production(result):
        return "Run shortcut-probe repair, which trains the model on your labels."
    if result.to_label and (_needs_labels(result) or (result.surely_falls and not result.shortcuts)):
        return f"{to_label}. They show the accuracy in production, and a repair can train on them."
    if result.gate != EXIT_DOUBTFUL and result.shortcuts:
        if any(cue.change == GROWN for cue in result.failing()):
            return "Run shortcut-probe repair, or accept the change by making this audit the baseline."
        return f"Run shortcut-probe repair, or, if a cue is honest evidence, accept it in {RULINGS}."
    if result.classes_over_limit:
        return "Train on more rows like those that the model gets wrong, or move its threshold."
    if result.gate != EXIT_DOUBTFUL and result.challenge_failed:
        return "Train on rows like the challenge rows, or name the cue behind them."
    if _has_question_first(result):
        return (
            f"Ask of each question: Should this decide the label? If so, accept it in {RULINGS}. If not, "
            "name it, and it counts as a shortcut."
        )
    if result.doubts:
        return "Settle the doubts below, and run the audit again."
    if result.to_label:
        return f"{to_label}, to confirm the forecast."
    if result.production_auc is None:
        return "Add some text from production, since a cue that is harmless here may mislead there."
    return f"Keep {BASELINE}, so that a later audit shows any new shortcut."
