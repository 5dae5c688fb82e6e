"""From the labelled rows to measured cues, within the calls that the model may be sent."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shortcut_probe.auditing.inputs import Inputs, score, texts_in
from shortcut_probe.auditing.location import CDRE_GROUP
from shortcut_probe.auditing.outcome import tested
from shortcut_probe.auditing.reliance import LIKELY_ROWS, PLACEBO_ROWS, Measurement, measure, score_forms
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.rulings import EXPECTED, FOR_REVIEW, LEARNED, NOTABLE
from shortcut_probe.auditing.screening import Screen
from shortcut_probe.auditing.search import FINDINGS, in_the_predictions, in_the_rows
from shortcut_probe.auditing.suspects import Judge
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.scan import Scan, find_cues
from shortcut_probe.cues.tokens import spaced
from shortcut_probe.errors import UserError
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairs.scored import Scored

LEAST_EDITS, MOST_EDITS = 200, 12_000
REPAIR_ROWS, MAX_FOR_REVIEW = 1000, 12
ORDER = (LEARNED, FOR_REVIEW, EXPECTED)


@dataclass(frozen=True)
class Tests:
    data: Scored
    challenge: Scored | None
    measured: list[Measurement]
    for_review: list[dict[str, Any]]
    leaks: list[str]
    tested: list[str]
    is_capped: bool


def run_tests(request: Request, inputs: Inputs, named: Sequence[Cue], model: CachedPredictor) -> Tests:
    roles = [role for role in ("train", "data") if role in inputs.files]
    scans = [find_cues(inputs.files[role], FINDINGS if role == roles[0] else 20) for role in roles]
    for field in ("text", "text_pair")[: len(inputs.train.text_columns)]:
        scans[0].corpus.meaning(field)  # without the word vectors, stop before the model is asked anything
    judge = Judge(inputs, scans[0].corpus, request.kinds, list(request.expected))
    suspects = in_the_rows(judge, scans, named)
    _set_limit(model, inputs, request, len(named))

    data = score(model, inputs.data)
    challenge = None if inputs.challenge is None else score(model, inputs.challenge)
    reactions = in_the_predictions(judge, data, model.predictor.labels, suspects)
    suspects = list({suspect.cue: suspect for suspect in [*suspects, *reactions]}.values())
    screen = Screen(judge, data, model, model.calls_left / 3)
    chosen = screen.survivors(suspects)
    chosen = sorted([*chosen, *screen.probes(chosen)], key=lambda suspect: suspect.ruling.bar)
    # The likeliest shortcuts come first, and may each use half of what is left.
    measured = [
        measure(suspect, data, model, model.calls_left / min(2, len(chosen) - n))
        for n, suspect in enumerate(chosen)
    ]
    measured.sort(key=_rank)

    used = {line for suspect in [*suspects, *chosen] for line in judge.rulings_on(suspect.cue, suspect.name)}
    if unused := [line for line in request.expected if spaced(line) not in used]:
        inputs.notes.append(
            f"{len(unused)} of the rulings in --expected matched no cue, such as '{unused[0][:60]}'."
        )
    return Tests(
        data,
        challenge,
        measured,
        _for_review(scans[0], roles[0], measured),
        list(dict.fromkeys(name for scan in scans for name in scan.leaks)),
        tested(inputs, screen, len(suspects), measured),
        is_capped=model.limit == request.max_calls and len(screen.terms) < len(request.kinds),
    )


def on_more_rows(entry: Measurement, data: Scored, model: CachedPredictor) -> Scored:
    """A probe and a new head need more edited rows than a gap does."""
    spare = model.calls_left - 4 * CDRE_GROUP
    edited = score_forms(entry.suspect.cue, data.rows.head(REPAIR_ROWS), model, spare)
    if not edited or 2 * len(edited[0].rows) < len(entry.rows.rows):
        return entry.rows
    scored = edited[0] + edited[1]
    mask, side = entry.suspect.cue.detect(scored.rows), scored.rows["label"] == entry.reliance.label
    return replace(scored, rows=scored.rows.with_columns(cue=mask, side=side))


def _set_limit(model: CachedPredictor, inputs: Inputs, request: Request, named: int) -> None:
    tables = [inputs.data, *([] if inputs.challenge is None else [inputs.challenge])]
    needed = len(model.unanswered([text for rows in tables for text in texts_in(rows)]))
    if request.max_calls is not None and request.max_calls < needed + LEAST_EDITS * (needed > 0):
        raise UserError(
            f"The audit needs at least {needed + LEAST_EDITS:,} answers, but --max-calls is "
            f"{request.max_calls:,}. Raise it, or lower --max-rows."
        )
    most = needed + MOST_EDITS + named * (2 * LIKELY_ROWS + PLACEBO_ROWS)
    model.max_calls = request.max_calls or math.inf
    model.limit = model.used + min(most, model.max_calls)
    print(
        f"The model will be asked about at most {model.calls_left:,.0f} texts: {needed:,} as they are, "
        f"and then edits. {model.stored:,} answers are stored already.",
        file=sys.stderr,
    )


def _rank(entry: Measurement) -> tuple[bool, int, float]:
    cue = entry.reliance
    place = 0 if cue.sure_gap > NOTABLE else ORDER.index(cue.status) if cue.status in ORDER else len(ORDER)
    return cue.gap is None, place, -(cue.sure_gap or (cue.gap.value if cue.gap else 0))


def _for_review(scan: Scan, role: str, measured: Sequence[Measurement]) -> list[dict[str, Any]]:
    """The scan's best cues that carry meaning, but for the words of a shortcut."""
    taken = {
        token
        for e in measured
        if e.reliance.sure_gap
        for term in e.suspect.cue.terms
        for token in term.split()
    }
    findings = [
        finding
        for finding in scan.findings
        if (finding.cue.type == "negation" or any(map(str.isalnum, "".join(finding.cue.terms))))
        and not taken & {*finding.cue.value.split()}
    ]
    return [scan.describe(finding) | {"file": role} for finding in findings[:MAX_FOR_REVIEW]]
