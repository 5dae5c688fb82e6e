"""An audit's headline, and the longer text that it prints in a terminal.

The headline says what the model leans on, what that would cost, and what to do next. If the audit is a *gate*
(it has a limit or a baseline), the headline starts with a word that matches the exit code. Everything here
only words what the policy has decided.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from shortcut_probe.auditing.folder import RULINGS
from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.policy.cues import FOR_REVIEW, GROWN, KNOWN, NEW, NO_RELIANCE, POLICY
from shortcut_probe.auditing.policy.doubts import Doubt, DoubtKind
from shortcut_probe.auditing.policy.outcome import (
    EXIT_DOUBTFUL,
    EXIT_FAILED,
    EXIT_PASSED,
    PASS,
    SHORTCUT,
    costly_cues,
    fails_in_production,
)
from shortcut_probe.discovery.scan.run import leak_warning
from shortcut_probe.production.drift import Drift
from shortcut_probe.report.results import printable
from shortcut_probe.stats import Estimate, weighted_sum

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult

GATE_WORDS = {EXIT_PASSED: "Passed.", EXIT_FAILED: "Failed.", EXIT_DOUBTFUL: "Not passed."}
FAULT_BY_VERDICT = {
    "the head": "The fault is in the head alone, since the encoder's states still hold the right answer.",
    "the encoder": "The fault is in the encoder, since a fresh head on its states does little better.",
    "both": "The fault is in both the head and the encoder, since a fresh head fixes only part of it.",
    "undecided": "These rows do not settle whether the fault is in the head or the encoder.",
    "too few rows": "There are too few rows to tell where the fault lies.",
}
SHOWN_MOVED_CUES = 3  # in sentences. The report has a table of them all.
LITTLE_COST = 1.5  # in points: a smaller cost is not given as a number


def headline(result: "AuditResult", doubts: Sequence[Doubt]) -> str:
    """Return the few sentences that sum up the audit. `doubts` are the result's, with their kinds."""
    unquoted = list(doubts)
    if result.outcome == SHORTCUT:
        sentences = [*_gate_on_fault(result, unquoted), *_fault(result)]
    else:
        sentences = list(_without_fault(result, unquoted))
    forecast = result.forecast
    if forecast and result.accuracy:
        sentences.append(
            f"On your production text, expect an accuracy of about {forecast.value:.0f}% ({forecast.low:.0f} "
            f"to {forecast.high:.0f}), against {result.accuracy.value:.0f}% on the held-out rows."
        )
    # A forecast that is missing or mostly unknown is always explained.
    sentences += [doubt.text for doubt in unquoted if doubt.kind is DoubtKind.UNKNOWN_IN_PRODUCTION]
    return " ".join(sentences)


def _quote_first(unquoted: list[Doubt]) -> str:
    """Take the first doubt off the list, and return its text, with how to answer it if it is a question."""
    doubt = unquoted.pop(0)
    if doubt.kind is DoubtKind.QUESTION:
        return f"{doubt.text} If so, accept it in {RULINGS}. If not, name it with --cue."
    return doubt.text


def _gate_on_fault(result: "AuditResult", unquoted: list[Doubt]) -> Iterator[str]:
    """Yield what the gate, if there is one, makes of an audit that has found a fault.

    A doubt that this quotes is taken off `unquoted`.
    """
    if result.gate == EXIT_PASSED and result.baseline:
        yield f"Passed: no shortcut over your limit of {result.fail_above:g} points is new or has grown."
    elif result.gate == EXIT_PASSED:
        yield f"Passed: no shortcut is surely over your limit of {result.fail_above:g} points."
    elif result.gate:
        yield GATE_WORDS[result.gate]
    if result.gate == EXIT_DOUBTFUL:
        yield _quote_first(unquoted)


def _fault(result: "AuditResult") -> Iterator[str]:
    """Describe the worst shortcut or the failed challenge set, say where the fault is, and advise."""
    if fails_in_production(result):
        yield _fall(result)
    advice = "Train on rows like those, or name the cue behind them with --cue."
    if result.shortcuts:
        cue = (result.failing() or result.shortcuts)[0]
        yield from _shortcut(cue, other_count=len(result.shortcuts) - 1)
        if result.gate == EXIT_FAILED and result.failing() and cue.change == GROWN:
            advice = "Run shortcut-probe repair, or accept it by making this audit the baseline."
        else:
            advice = f"Run shortcut-probe repair, or, if the cue is honest evidence, accept it in {RULINGS}."
    if result.challenge_failed and result.challenge_accuracy:
        yield f"Its accuracy falls to {result.challenge_accuracy.value:.0f}% on the challenge rows."
    if result.verdict in FAULT_BY_VERDICT:
        yield FAULT_BY_VERDICT[result.verdict]
    yield advice


def _shortcut(cue: Reliance, other_count: int) -> Iterator[str]:
    """Describe one shortcut, and count the others."""
    others = f" and {other_count} more" if other_count else ""
    yield f"The model leans on a shortcut ({cue.name}){others}."
    if cue.change == GROWN and cue.baseline_gap:
        yield f"Its gap has grown from {abs(cue.baseline_gap.value):.0f} points in the baseline."
    if cue.breaks_in_production:
        yield "That cue goes with the label in your labelled rows, but not in production."
    if cue.change == NEW:
        yield "It is new since the baseline."
    yield f"The model is {cue.size:.0f} points less accurate where that cue misleads than where it helps."
    yield _cost(cue)


def _without_fault(result: "AuditResult", unquoted: list[Doubt]) -> Iterator[str]:
    """Describe an audit with no shortcut or failed challenge set. It may still have a fall or a doubt.

    A doubt that this quotes is taken off `unquoted`.
    """
    if result.gate is not None:
        yield GATE_WORDS[result.gate]
    if fails_in_production(result):
        yield _fall(result)
        yield "No shortcut was shown to be the cause. Label more of production's text, and train on it."
    elif result.doubts:
        yield f"The audit is inconclusive. {_quote_first(unquoted)}"
    elif result.surely_falls:
        yield _fall(result)
        is_known = result.fall_change == KNOWN
        yield "The baseline had that fall too." if is_known else "That is not surely over your limit."
    else:
        yield from _pass(result)


def _pass(result: "AuditResult") -> Iterator[str]:
    """Say that no shortcut was found, and point to any cues that the user should still review."""
    assert result.accuracy
    yield (
        f"No reliance on a shortcut was found (cues tested: {len(result.cues)}; accuracy "
        f"{result.accuracy.value:.1f}%)."
    )
    costly = costly_cues(result)
    to_review = sum(cue.status == FOR_REVIEW for cue in result.cues)
    if costly:
        yield f"But the model leans on a cue that may or may not be honest ({costly[0].name})."
        yield _cost(costly[0])
        yield "If the cue should not decide the label, name it with --cue."
    elif to_review:
        yield f"Look through the {to_review} for review, and name with --cue any that should not matter."


def _fall(result: "AuditResult") -> str:
    """Say by how much accuracy falls in production."""
    fall = result.fall
    assert fall
    return (
        f"Accuracy falls by about {fall.value:.0f} points in production ({fall.low:.0f} to {fall.high:.0f})."
    )


def _cost(cue: Reliance) -> str:
    """Say how much of the model's overall accuracy rests on the cue."""
    if not cue.cost or cue.cost.value < LITTLE_COST:
        return "On rows like these, that costs little overall."
    return f"It would lose about {cue.cost.value:.0f} points overall if the cue stopped predicting the label."


def drift_paragraph(result: "AuditResult") -> list[str]:
    """Return a paragraph on what has changed in production and what that costs, or none if nothing has."""
    drift = result.drift
    if not drift:
        return []
    sentences = []
    answer = drift.most_changed_answer
    if POLICY.is_notable(weighted_sum([answer.in_production, answer.in_data], [1, -1])):
        sentences.append(
            f"In production, the model answers {answer.label} for {answer.in_production.value:.0f}% of the "
            f"rows, against {answer.in_data.value:.0f}% of your labelled ones."
        )
    for cue in drift.cues[:SHOWN_MOVED_CUES]:
        cost = (
            f", which costs about {cue.cost.value:.0f} points" if _is_sure_cost(cue.cost) and cue.cost else ""
        )
        sentences.append(
            f"A cue ({cue.name}) has gone from {cue.in_data.value:.0f}% of the rows to "
            f"{cue.in_production.value:.0f}%{cost}."
        )
    sentences += _explained_fall(result, drift)
    return [" ".join(sentences)] if sentences else []


def _is_sure_cost(cost: Estimate | None) -> bool:
    return cost is not None and cost.low > 0 and cost.value >= LITTLE_COST


def _explained_fall(result: "AuditResult", drift: Drift) -> Iterator[str]:
    """Say how much of the fall in accuracy the cues that have moved explain, and how much they do not."""
    explained = drift.explained
    if not explained:
        return
    loss = "no clear accuracy"
    if _is_sure_cost(explained):
        loss = f"about {explained.value:.0f} points ({explained.low:.0f} to {explained.high:.0f})"
    yield f"Together, the changes that an edit can imitate cost {loss}."

    rest = drift.unexplained
    if rest is None:
        yield "What other changes cost is not known without labels."
    elif result.surely_falls and rest.low > 0:
        interval = f"{rest.low:.0f} to {rest.high:.0f}"
        yield f"That leaves about {rest.value:.0f} points of the fall unexplained ({interval})."
    elif result.surely_falls:
        yield f"That may be the whole fall, or may leave up to {max(rest.high, 0):.0f} points unexplained."


def terminal_text(result: "AuditResult") -> str:
    """Return the headline, the cues that matter and the main figures, as lines that are safe to print."""
    lines = [result.sentence]
    if result.leaks:
        lines.append(leak_warning(result.leaks))
    lines += drift_paragraph(result)
    lines += _cue_lines(result)
    lines += result.doubts_beyond_headline
    if result.outcome == PASS:
        lines.append(f"Tested: {' '.join(result.tested)}")
        lines.append(f"Not tested: {' '.join(result.not_tested)}")
    elif result.accuracy:
        lines.append(f"Accuracy: {result.accuracy.value:.1f}% of {result.accuracy.rows:,} rows.")
    if result.forecast:
        lines.append(f"Forecast: {result.forecast.value:.1f}% of --unlabelled. {result.forecast.assumes}")
    if result.slices:
        # By the top of the interval, so that a tiny slice is not the weakest by chance.
        weakest = min(result.slices, key=lambda part: part.accuracy.high)
        lines.append(
            f"Weakest slice: {weakest.by} '{weakest.value}', {weakest.accuracy.value:.1f}% of "
            f"{weakest.accuracy.rows:,} rows."
        )
    repair = result.repair
    if repair:
        lines.append(
            f"A new head {'is enough' if repair.is_enough else 'does not help enough'}: worst group "
            f"{repair.before.worst_group.value:.1f}% -> {repair.after.worst_group.value:.1f}%, "
            f"in-distribution examples {repair.before.ordinary.value:.1f}% -> "
            f"{repair.after.ordinary.value:.1f}%."
        )
        lines += [f"It still follows another shortcut ({name})." for name in repair.remaining]
    elif result.no_repair_because and not result.skipped:
        lines.append(f"No repair was made. {result.no_repair_because}")
    return "\n".join(map(printable, lines + result.skipped))


def _cue_lines(result: "AuditResult") -> Iterator[str]:
    """Yield a few indented lines for each cue, except that those with no clear reliance are only counted."""
    shown = [cue for cue in result.cues if cue.status != NO_RELIANCE]
    costly = costly_cues(result)
    for cue in shown:
        line = f"  {cue.name}: {cue.status}"
        if cue.change and cue.is_shortcut:
            line += f" ({cue.change})"
        if cue.cost:
            line += f", cost {cue.cost.value:z.1f}"
        if cue.gap:
            line += f", gap {cue.gap.value:z.1f} points ({cue.gap.low:z.1f} to {cue.gap.high:z.1f})"
        yield line
        yield f"      Points at {cue.label}. {cue.reason}"
        if cue.is_question or cue in costly:
            yield f"      Its id: {cue.id}"
            yield f"      To name it: {cue.flag}"
    if len(shown) < len(result.cues):
        yield f"  No clear reliance on {len(result.cues) - len(shown)} more, which the report lists."
