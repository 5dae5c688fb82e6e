"""The audit's first step: discovering the cues to measure.

Candidates come from the training rows, from the model's errors on --data, from the user's --cue and from a
baseline. If there is text from production, each candidate's link to its label is also tested there. This
step sets the budget of calls to the model, and asks it about every row as it is.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.measuring.cues import LAST_ROUND
from shortcut_probe.auditing.reading.inputs import Inputs
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.auditing.shortlist import shortlist, with_baseline, with_moved_cues, with_source_marked
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.discovery.finders import SCAN_FINDINGS, find_candidates
from shortcut_probe.discovery.from_model import find_misleading_words, screen_swaps
from shortcut_probe.discovery.scan.run import Scan, find_cues
from shortcut_probe.discovery.triggers import find_triggers
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.scored import Scored, score, texts_in
from shortcut_probe.effects.table import rough_cost
from shortcut_probe.errors import UserError
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.production.drift import DRIFT_CALLS
from shortcut_probe.production.moved_cues import find_moved_cues
from shortcut_probe.production.run import Production, examine_production

LEAST_EDITS = 200  # --max-calls must leave this many calls for edited texts
MOST_EDITS = 12_000  # the calls for edited texts in one audit, besides those for cues that the user named
MAX_PREDICTIVE_WORDS = 12  # in the report's table


@dataclass(frozen=True)
class Discovery:
    """The cues to measure, and what was gathered on the way that the later steps need."""

    shortlist: list[Candidate]
    found: list[Candidate]  # every candidate that the search turned up, on the shortlist or not
    swaps: list[Candidate]  # one for each list of terms whose swaps there were calls to screen
    counterparts: dict[str, Reliance] | None  # the baseline's cues by today's ids, or None with no baseline
    scan: Scan  # of the training rows
    scanned_role: str  # "train", or "data" if that stands in for the training rows
    corpora: Corpora
    responses: Responses
    data: Scored
    challenge: Scored | None
    production: Production | None
    moved_cues: list[Cue]  # those that are far more or less common in production

    def predictive_words(self, shortcuts: Sequence[Cue]) -> list[dict[str, Any]]:
        """Describe the scan's best cues that carry meaning, except for those with a word of a shortcut."""
        taken = {word for cue in shortcuts for term in cue.terms for word in term.split()}
        findings = [
            finding
            for finding in self.scan.findings
            if finding.cue.carries_meaning and taken.isdisjoint(finding.cue.value.split())
        ]
        best = findings[:MAX_PREDICTIVE_WORDS]
        return [self.scan.describe(finding) | {"file": self.scanned_role} for finding in best]

    def describe_search(self) -> list[str]:
        """Return the sentences that tell the user what was tested."""
        sentences = [
            f"{len(self.found)} cues were considered: the words, topics and columns that predict the label "
            f"in --{self.scanned_role} or the model's answers, and edits of case, spacing, quotes, markup, "
            "spelling, gender and final punctuation."
        ]
        if self.swaps:
            kinds = ", ".join(str(swap.kind) for swap in self.swaps)
            sentences.append(f"Swaps were screened among {kinds}.")
        return [*sentences, f"{len(self.shortlist)} cues were measured."]


def discover(request: Request, inputs: Inputs, model: CachedPredictor) -> Discovery:
    """Find the candidate cues, and shortlist those to measure. Any notes are added to `inputs.notes`."""
    # A cue may be a column of --data, so the training rows get a blank one for each that they lack.
    missing = [name for name in other_columns(inputs.data).values() if name not in inputs.train.rows]
    train_rows = inputs.train.rows.with_columns(**dict.fromkeys(missing, pl.lit("")))
    scan = find_cues(replace(inputs.train, rows=train_rows), SCAN_FINDINGS)
    corpora = Corpora(scan.corpus, inputs.data, inputs.files["data"].text_columns, request.kinds)
    named_cues = dict.fromkeys(parse_cue(spec, corpora.has_pairs) for spec in request.cues)
    named = [corpora.candidate(cue, is_named=True) for cue in named_cues]
    found = find_candidates(corpora, scan)  # first, so that missing word vectors waste no calls to the model

    _set_call_limit(model, inputs, request)
    data = score(model, inputs.data)
    challenge = None if inputs.challenge is None else score(model, inputs.challenge)
    if inputs.production is not None:
        model.predict(texts_in(inputs.production))  # now, so that the edits get only the calls that are left
    found += find_misleading_words(corpora, inputs.files["data"], data, model.predictor.labels)
    triggers = list(find_triggers(corpora, data, model, inputs.guarded_labels))
    trigger_ids = {trigger.target.id for trigger in triggers}
    found = [candidate for candidate in found if candidate.target.id not in trigger_ids]
    screened_swaps = list(screen_swaps(corpora, data, model))
    found += screened_swaps

    responses = Responses(model, inputs.data, request.seed)
    correct = responses.correct(inputs.data)

    def cost_of(candidate: Candidate) -> float:
        return rough_cost(candidate.target.marked(inputs.data), correct)

    chosen = shortlist([*named, *triggers], found, cost_of)
    counterparts = None
    if request.baseline:
        chosen, counterparts = with_baseline(chosen, request.baseline.cues, corpora, inputs.notes)
    chosen = with_source_marked(chosen, corpora.topics.rows)
    production = None
    moved_cues = []
    if inputs.production is not None:
        moved_cues = find_moved_cues(inputs.data, inputs.production)
        chosen = with_moved_cues(chosen, moved_cues, corpora)
        production = examine_production(
            inputs.production,
            inputs.labels,
            chosen,
            found,
            cost_of,
            corpora,
            responses,
            request.to_label,
            request.seed,
        )
        chosen = production.candidates
    return Discovery(
        shortlist=chosen,
        found=found,
        swaps=screened_swaps,
        counterparts=counterparts,
        scan=scan,
        scanned_role="train" if "train" in inputs.files else "data",
        corpora=corpora,
        responses=responses,
        data=data,
        challenge=challenge,
        production=production,
        moved_cues=moved_cues,
    )


def _set_call_limit(model: CachedPredictor, inputs: Inputs, request: Request) -> None:
    """Limit the model's calls to what the audit may need, or to --max-calls, and tell the user the number."""
    tables = [rows for rows in (inputs.data, inputs.challenge, inputs.production) if rows is not None]
    unedited = len(model.unanswered([text for rows in tables for text in texts_in(rows)]))
    at_least = unedited + LEAST_EDITS if unedited else 0  # a repeated audit may have every answer stored
    if request.max_calls is not None and request.max_calls < at_least:
        raise UserError(
            f"The audit needs at least {at_least:,} answers, but --max-calls is "
            f"{request.max_calls:,}. Raise it, or lower --max-rows."
        )
    at_most = unedited + MOST_EDITS + len(request.cues) * LAST_ROUND
    model.max_calls = request.max_calls or math.inf
    model.limit = model.used + min(at_most, model.max_calls)
    for_drift = 0 if inputs.production is None else DRIFT_CALLS  # the limit is raised when these are needed
    announced = min(model.calls_left + for_drift, model.max_calls)
    print(
        f"The model will be asked about at most {announced:,.0f} texts: {unedited:,} as they are, "
        f"and then edits. {model.stored:,} answers are stored already.",
        file=sys.stderr,
    )
