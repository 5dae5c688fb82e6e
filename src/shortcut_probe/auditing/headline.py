"""What the model leans on, what that would cost, and what to do next."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from shortcut_probe.auditing.doubts import unknown_in_production
from shortcut_probe.auditing.folder import RULINGS
from shortcut_probe.auditing.policy import FOR_REVIEW
from shortcut_probe.auditing.reliance import GROWN, KNOWN, NEW, Reliance

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult

GATE = {None: "", 0: "Passed.", 1: "Failed.", 3: "Not passed."}  # by the exit code
PLACES = {
    "the head": "The fault is in the head alone, since the encoder's states still hold the right answer.",
    "the encoder": "The fault is in the encoder, since a fresh head on its states does little better.",
    "both": "The fault is in both the head and the encoder, since a fresh head fixes only part of it.",
    "undecided": "These rows do not settle whether the fault is in the head or the encoder.",
    "too few rows": "There are too few rows to tell where the fault lies.",
}


def headline(result: "AuditResult") -> str:
    sentences = [*_sentences(result), *_forecast(result)]
    unknown = unknown_in_production(result.forecast, result.production_auc)
    if unknown and not any(unknown in sentence for sentence in sentences):
        sentences.append(unknown)
    return " ".join(sentences)


def _forecast(result: "AuditResult") -> Iterator[str]:
    if (figure := result.forecast) and result.accuracy:
        yield (
            f"On your production text, expect an accuracy of about {figure.value:.0f}% ({figure.low:.0f} to "
            f"{figure.high:.0f}), against {result.accuracy.value:.0f}% on the held-out rows."
        )


def _fall(result: "AuditResult") -> str:
    assert result.fall
    return (
        f"Accuracy falls by about {result.fall.value:.0f} points in production ({result.fall.low:.0f} to "
        f"{result.fall.high:.0f})."
    )


def _without_a_shortcut(result: "AuditResult") -> Iterator[str]:
    yield from filter(None, [GATE[result.gate]])
    if result.fails_in_production():
        yield _fall(result)
        yield "No shortcut was shown to be the cause. Label more of production's text, and train on it."
    elif result.doubts:
        yield f"The audit is inconclusive. {_doubt(result)}"
    elif result.surely_falls:
        yield _fall(result)
        is_known = result.fall_change == KNOWN
        yield "The baseline had that fall too." if is_known else "That is not surely over your limit."
    else:
        yield from _no_shortcut(result)


def _doubt(result: "AuditResult") -> str:
    if result.doubts[0] in result.other_doubts:
        return result.doubts[0]
    return f"{result.doubts[0]} If so, accept it in {RULINGS}. If not, name it with --cue."


def _sentences(result: "AuditResult") -> Iterator[str]:
    code, limit = result.gate, result.fail_above
    if not (result.shortcuts or result.challenge_failed):
        yield from _without_a_shortcut(result)
        return
    if code == 0 and result.baseline:
        yield f"Passed: no shortcut over your limit of {limit:g} points is new or has grown."
    elif code == 0:
        yield f"Passed: no shortcut is surely over your limit of {limit:g} points."
    elif code:
        yield "Failed." if code == 1 else f"Not passed. {_doubt(result)}"
    if result.fails_in_production():
        yield _fall(result)
    if result.shortcuts:
        cue, others = [*result.failing(limit), *result.shortcuts][0], len(result.shortcuts) - 1
        yield f"The model leans on a shortcut ({cue.name}){f' and {others} more' * bool(others)}."
        if cue.change == GROWN and cue.baseline_gap:
            yield f"Its gap has grown from {abs(cue.baseline_gap.value):.0f} points in the baseline."
        if cue.breaks_in_production:
            yield "That goes with the label in your labelled rows, but not in production."
        yield from ["It is new since the baseline."] * (cue.change == NEW)
        yield f"The model is {cue.size:.0f} points less accurate where that misleads than where it helps."
        yield _cost(cue)
    if result.challenge_failed and result.challenge_accuracy:
        yield f"Its accuracy falls to {result.challenge_accuracy.value:.0f}% on the challenge rows."
    yield from filter(None, [PLACES.get(result.verdict)])
    if not result.shortcuts:
        yield "Train on rows like those, or name the cue behind them with --cue."
    elif code == 1 and result.failing(limit) and cue.change == GROWN:
        yield "Run shortcut-probe repair, or accept it by making this audit the baseline."
    else:
        yield f"Run shortcut-probe repair, or, if the cue is honest evidence, accept it in {RULINGS}."


def _no_shortcut(result: "AuditResult") -> Iterator[str]:
    assert result.accuracy
    yield (
        f"No reliance on a shortcut was found (cues tested: {len(result.cues)}; accuracy "
        f"{result.accuracy.value:.1f}%)."
    )
    review = [cue for cue in result.cues if cue.status == FOR_REVIEW]
    if costly := result.costly:
        yield f"But the model leans on a cue that may or may not be honest ({costly[0].name})."
        yield _cost(costly[0])
        yield "If the cue should not decide the label, name it with --cue."
    elif review:
        yield f"Look through the {len(review)} for review, and name with --cue any that should not matter."


def _cost(cue: Reliance) -> str:
    if not cue.cost or cue.cost.value < 1.5:
        return "On rows like these, that costs little overall."
    return f"It would lose about {cue.cost.value:.0f} points overall if the cue stopped predicting the label."
