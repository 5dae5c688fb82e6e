"""An audit as plain text: its headline, the details under its brief, and what it prints in a terminal."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from shortcut_probe.auditing.policy.cues import POLICY
from shortcut_probe.auditing.policy.outcome import PASS
from shortcut_probe.auditing.reporting.brief import (
    LITTLE_COST,
    Brief,
    CueNote,
    cues_to_report,
    slices_to_report,
)
from shortcut_probe.auditing.reporting.preferences import preference_paragraphs
from shortcut_probe.discovery.scan.run import leak_warning
from shortcut_probe.production.drift import Drift
from shortcut_probe.report.results import printable
from shortcut_probe.stats import Estimate, weighted_sum

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult

FAULT_BY_VERDICT = {
    "the head": "The fault is in the head alone, since the encoder's states still hold the right answer.",
    "the encoder": "The fault is in the encoder, since a fresh head on its states does little better.",
    "both": "The fault is in both the head and the encoder, since a fresh head fixes only part of it.",
    "undecided": "These rows do not settle whether the fault is in the head or the encoder.",
    "too few rows": "There are too few rows to tell where the fault lies.",
}
SHOWN_MOVED_CUES = 3  # in sentences. The report has a table of them all.
EXAMPLE_CHARACTERS = 90
MORE_LABELS = 4  # this many times the labels halve the forecast's interval


def headline(result: "AuditResult") -> str:
    """Return the brief as one paragraph that quotes no row, with only its first cue and its first doubt."""
    brief = Brief.of(result)
    sentences = [brief.verdict]
    if brief.cues:
        note = brief.cues[0]
        if note.cue.name not in brief.verdict:
            what = "a shortcut" if note.cue.is_shortcut else "a cue that may or may not be honest"
            sentences.append(f"The model leans on {what} ({note.cue.name}).")
        sentences.append(note.text)
    forecast = result.forecast
    if forecast and result.accuracy:
        sentences.append(
            f"On your production text, expect an accuracy of about {forecast.value:.0f}% ({forecast.low:.0f} "
            f"to {forecast.high:.0f}), against {result.accuracy.value:.0f}% on the held-out rows."
        )
    return " ".join([*sentences, brief.next_step, *brief.doubts[:1]])


def details(result: "AuditResult") -> Iterator[str]:
    """Yield the paragraphs that follow the brief and its doubts. They quote no row."""
    if result.leaks:
        yield leak_warning(result.leaks)
    yield from role_paragraphs(result)
    yield from drift_paragraph(result)
    yield from forecast_paragraph(result)
    if result.verdict in FAULT_BY_VERDICT and result.hard_rows:
        yield FAULT_BY_VERDICT[result.verdict]
    slices = slices_to_report(result)
    if slices:
        # Slices are ranked by the top of their intervals, so that a small one is not the weakest by chance.
        weakest = min(slices, key=lambda part: part.accuracy.high)
        yield (
            f"Weakest slice: {weakest.by} '{weakest.value}', {weakest.accuracy.value:.1f}% of "
            f"{weakest.accuracy.rows:,} rows."
        )
    repair = result.repair
    if repair:
        yield (
            f"A new head {'is enough' if repair.is_enough else 'does not help enough'}. It takes the worst "
            f"group from {repair.before.worst_group.value:.1f}% to {repair.after.worst_group.value:.1f}%, "
            f"and ordinary rows from {repair.before.ordinary.value:.1f}% to "
            f"{repair.after.ordinary.value:.1f}%."
        )
        yield from (f"It still follows another shortcut ({name})." for name in repair.remaining)
    elif result.no_repair_because and not result.skipped:
        yield f"No repair was made. {result.no_repair_because}"
    if result.outcome == PASS:
        yield f"Tested: {' '.join(result.tested)}"
        yield f"Not tested: {' '.join(result.not_tested)}"


def role_paragraphs(result: "AuditResult") -> list[str]:
    """Return the paragraphs on a judge's or a scorer's habits, or on a guardrail's trigger words."""
    triggers = [cue for cue in cues_to_report(result) if cue.is_trigger]
    if triggers:
        words = ", ".join(cue.name.partition(": ")[2] for cue in triggers)
        return [f"Trigger words, each of which alone turns many right answers into wrong ones: {words}."]
    return list(preference_paragraphs(result.preferences))


def forecast_paragraph(result: "AuditResult") -> list[str]:
    """Return a paragraph on what the forecast rests on and how to narrow it, or none without a forecast."""
    forecast = result.forecast
    if not forecast:
        return []
    advice = "To check it, fill in the labels of to_label.csv, and add that file as --labelled."
    if forecast.labelled_rows:
        margin = (forecast.high - forecast.low) / 2 / MORE_LABELS**0.5
        wanted = round(MORE_LABELS * forecast.labelled_rows, -1)
        advice = f"With --to-label {wanted}, it would be known to within about {max(margin, 1):.0f} points."
    return [f"The accuracy in production is an estimate. {forecast.assumes} {advice}"]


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
    """Return whether a cost is worth giving as a number, and is surely over zero."""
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
    """Return the brief and the details, as lines that are safe to print."""
    brief = Brief.of(result)
    blocks = [
        [brief.verdict],
        [f"  {number.title}: {number.value} ({number.remark})" for number in brief.numbers],
        [line for note in brief.cues for line in _cue_lines(note)],
        [f"Next: {brief.next_step}"],
        [*brief.doubts, *details(result), *_flag_lines(result, brief), *result.skipped],
    ]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def _cue_lines(note: CueNote) -> Iterator[str]:
    yield f"  {note.cue.name} ({note.kind})"
    yield f"      {note.text}"
    example = note.example
    if example:
        texts = zip(example["with"], example.get("spans") or [[], []], strict=False)
        excerpt = " / ".join(_excerpt(text, spans[0][0] if spans else 0) for text, spans in texts)
        yield f"      For example: {excerpt} (truly {example['label']}, called {example['prediction_with']})"


def _excerpt(text: str, place: int) -> str:
    """Return a short part of the text, in quotes, that holds the character at `place`."""
    start = max(min(place - EXAMPLE_CHARACTERS // 3, len(text) - EXAMPLE_CHARACTERS), 0)
    return f'"{"..." if start else ""}{printable(text[start:], EXAMPLE_CHARACTERS)}"'


def _flag_lines(result: "AuditResult", brief: Brief) -> Iterator[str]:
    """Yield how to accept or name each cue that is left to the user, and a line on the cues not yet shown."""
    shown = [note.cue for note in brief.cues]
    for cue in shown:
        if not cue.is_shortcut and not result.role:
            yield cue.name
            yield f"  Its id: {cue.id}"
            yield f"  To name it: {cue.flag}"
    others = [cue for cue in cues_to_report(result) if cue not in shown]
    for cue in others:
        if cue.evidence and cue.evidence.is_named:
            yield f"The cue that you named ({cue.name}): {cue.status}."
    if others:
        yield f"The report has {len(others)} more of the {len(result.cues)} cues that were measured."
