"""Discover, measure, judge."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from shortcut_probe.auditing.baseline import with_baseline
from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.marks import with_source_marked
from shortcut_probe.auditing.measuring import STAGES, Measurement, measure, rough_costs, shortlist
from shortcut_probe.auditing.reliance import Reliance, judged
from shortcut_probe.auditing.repeats import once_each
from shortcut_probe.auditing.request import Request
from shortcut_probe.auditing.rulings import is_ruled, ruled_by
from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.cues.pools import Swap
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.discovery.answers import misleading
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.finders import find_candidates
from shortcut_probe.discovery.lists import swaps
from shortcut_probe.discovery.scan.run import Scan, find_cues, leaks_in
from shortcut_probe.discovery.words import FINDINGS
from shortcut_probe.effects.asking import score, texts_in
from shortcut_probe.effects.ease import Ease
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.scored import Scored
from shortcut_probe.errors import UserError
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.production.labelling import Labels
from shortcut_probe.production.run import Production, examine

LEAST_EDITS, MOST_EDITS, MAX_FOR_REVIEW = 200, 12_000, 12


@dataclass(frozen=True)
class Findings:
    data: Scored
    challenge: Scored | None
    cues: list[tuple[Reliance, Measurement]]  # ranked
    production: Production | None
    is_capped: bool  # --max-calls left too little
    for_review: list[dict[str, Any]]
    leaks: list[str]
    tested: list[str]


def find(request: Request, inputs: Inputs, model: CachedPredictor) -> Findings:
    lacking = [name for name in other_columns(inputs.data).values() if name not in inputs.train.rows]
    train = replace(inputs.train, rows=inputs.train.rows.with_columns(**dict.fromkeys(lacking, pl.lit(""))))
    scan, role = find_cues(train, FINDINGS), "train" if "train" in inputs.files else "data"
    corpora = Corpora(scan.corpus, inputs.data, inputs.files["data"].text_columns, request.kinds)
    cues = dict.fromkeys(parse_cue(spec, len(corpora.text_columns) > 1) for spec in request.cues)
    named = [corpora.candidate(cue, is_named=True) for cue in cues]
    found = find_candidates(corpora, scan)  # without the word vectors, this stops before the model is asked

    _set_limit(model, inputs, request)
    data = score(model, inputs.data)
    challenge = None if inputs.challenge is None else score(model, inputs.challenge)
    if inputs.production is not None:  # now, so that the edits get only the calls that are left
        model.predict(texts_in(inputs.production))
    found += misleading(corpora, inputs.files["data"], data, model.predictor.labels)
    found += (swapped := list(swaps(corpora, data, model)))

    responses, baseline = Responses(model, inputs.data, request.seed), None
    chosen = shortlist(named, found, cost := rough_costs(responses))
    if request.baseline:
        chosen, baseline = with_baseline(chosen, request.baseline.cues, corpora, inputs.notes)
    chosen, production = with_source_marked(chosen, corpora.topics.rows), None
    if inputs.production is not None:
        given = inputs.labels or Labels.of(inputs.production)
        production = examine(inputs.production, given, chosen, found, cost, corpora, responses, request.seed)
        chosen = production.candidates
    measured = measure(chosen, responses, Ease(inputs.data, scan.corpus))

    rulings = ruled_by(request.expected, [*found, *chosen], corpora.topics)
    ruled, used = [candidate for _, candidate in rulings], {line for line, _ in rulings}
    entries = [
        (judged(entry, responses, _terms(entry, corpora), is_ruled(entry.candidate, ruled), baseline), entry)
        for entry in once_each(measured, responses)
        # An edit that the texts give no place for, such as curly quotes where there are none, is no finding.
        if entry.effect.gap or entry.candidate.evidence.predicts_label or entry.candidate.evidence.is_named
    ]
    if unused := [line for line in request.expected if line not in used]:
        inputs.notes.append(
            f"{len(unused)} of the rulings in --expected matched no cue, such as '{unused[0][:60]}'."
        )
    is_short = len(swapped) < len(request.kinds) or any(entry.is_cut_short for entry in measured)
    return Findings(
        data,
        challenge,
        sorted(entries, key=lambda entry: entry[0].rank),
        production,
        is_short and model.limit == request.max_calls,
        _for_review(scan, role, entries),
        list(dict.fromkeys([*scan.leaks, *leaks_in(inputs.files["data"].rows)])),
        [
            f"{len(found)} cues were weighed: the words, topics and columns that predict the label in "
            f"--{role} or the model's answers, and edits of case, spacing, quotes, markup, spelling, gender "
            "and the final mark.",
            *[f"Swaps were screened among {', '.join(str(swap.kind) for swap in swapped)}."] * bool(swapped),
            f"{len(measured)} cues were measured.",
        ],
    )


def _terms(entry: Measurement, corpora: Corpora) -> Sequence[str]:
    cue = entry.candidate.target.cue
    if cue.meaning == "column":
        has = cue.detect(corpora.data)
        return Lexicon(texts_of(corpora.data, BOTH), has.astype(int), 2).telling(has)
    return cue.terms if len(cue.terms) > 1 or isinstance(cue, Swap) else ()


def _set_limit(model: CachedPredictor, inputs: Inputs, request: Request) -> None:
    tables = [rows for rows in (inputs.data, inputs.challenge, inputs.production) if rows is not None]
    needed = len(model.unanswered([text for rows in tables for text in texts_in(rows)]))
    if request.max_calls is not None and request.max_calls < needed + LEAST_EDITS * (needed > 0):
        raise UserError(
            f"The audit needs at least {needed + LEAST_EDITS:,} answers, but --max-calls is "
            f"{request.max_calls:,}. Raise it, or lower --max-rows."
        )
    model.max_calls = request.max_calls or math.inf
    model.limit = model.used + min(needed + MOST_EDITS + len(request.cues) * STAGES[-1], model.max_calls)
    print(
        f"The model will be asked about at most {model.calls_left:,.0f} texts: {needed:,} as they are, "
        f"and then edits. {model.stored:,} answers are stored already.",
        file=sys.stderr,
    )


def _for_review(
    scan: Scan, role: str, entries: Sequence[tuple[Reliance, Measurement]]
) -> list[dict[str, Any]]:
    """The scan's best cues that carry meaning, but for the words of a shortcut."""
    terms = (term for cue, entry in entries if cue.is_shortcut for term in entry.candidate.target.cue.terms)
    taken = {*" ".join(terms).split()}
    findings = [
        finding
        for finding in scan.findings
        if (finding.cue.type == "negation" or any(map(str.isalnum, "".join(finding.cue.terms))))
        and not taken & {*finding.cue.value.split()}
    ]
    return [scan.describe(finding) | {"file": role} for finding in findings[:MAX_FOR_REVIEW]]
