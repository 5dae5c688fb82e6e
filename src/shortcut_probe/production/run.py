"""Examining production's text: which cues have lost their link to the label, and what accuracy to expect.

A cue's *link* is its association with a label in the labelled rows. A model that leans on the cue loses
accuracy where that link has broken.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.discovery.candidate import BROKEN, Candidate, Corpora
from shortcut_probe.effects.responses import Responses
from shortcut_probe.production.cause import find_cause
from shortcut_probe.production.forecast import (
    Forecast,
    chance_correct,
    guessed_forecast,
    labelled_forecast,
    max_repeats,
    unguessable,
)
from shortcut_probe.production.labelling import ProductionLabels, sample_to_label
from shortcut_probe.production.links import LinkTest, LinkTester
from shortcut_probe.production.novelty import ANOTHER_KIND, novelty_auc
from shortcut_probe.production.ridge import TextEvidence

MAX_DATA_ROWS = 2000  # of --data, since the work grows with the cube of the labelled rows
STRONGEST_CUES = 20  # whose links are tested even if they are not on the shortlist


@dataclass(frozen=True)
class Production:
    """What production's text adds to an audit."""

    candidates: list[Candidate]  # the shortlist, with the state of each link in its evidence
    forecast: Forecast | None  # None for another kind of text, until some of it is labelled
    to_label: list[dict[str, Any]]  # the rows of to_label.csv; none once the user has given labels
    auc: float  # how well its text can be told from --data


def examine_production(
    rows: pl.DataFrame,
    user_labels: ProductionLabels | None,
    shortlist: Sequence[Candidate],
    found: Sequence[Candidate],
    cost_of: Callable[[Candidate], float],
    corpora: Corpora,
    responses: Responses,
    sample_size: int,
    seed: int,
) -> Production:
    """Test the links of the shortlisted cues on production's `rows`, and forecast the accuracy there.

    `rows` has each distinct text once, with its count in `repeats`. `found` is every candidate cue, and
    `cost_of` gives the points of accuracy that rest on one. A cue whose broken link explains the others'
    changes is added to the shortlist. Unless the user has given labels, about `sample_size` rows are drawn
    for them to label.
    """
    labels = user_labels or ProductionLabels.from_rows(rows)
    data = responses.rows.head(MAX_DATA_ROWS)
    encoder = corpora.topics.encoder
    auc = novelty_auc(
        texts_of(data, BOTH),
        texts_of(rows, BOTH),
        responses.predicted(data),
        responses.predicted(rows),
        labels.repeats.clip(max=max_repeats(labels.repeats)),
        encoder,
    )
    evidence = TextEvidence(data, corpora.topics.rows, rows, encoder, is_same_kind=auc < ANOTHER_KIND)
    tester = LinkTester(evidence, labels)

    # One broken link makes honest ones look weaker, so it is looked for beyond the shortlist too.
    strongest = sorted(found, key=lambda candidate: -candidate.evidence.correlation)[:STRONGEST_CUES]
    tests = {
        candidate: tester.test(candidate.target)
        for candidate in dict.fromkeys([*shortlist, *strongest])
        if candidate.target.sides and candidate.evidence.predicts_label
    }
    has_cause = np.zeros(len(evidence.labels) + len(rows), dtype=bool)
    cause_and_test = find_cause(tests, tester, cost_of, corpora)
    if cause_and_test:
        # The other links are tested again with the cause held fixed, so that it does not count against them.
        cause, cause_test = cause_and_test
        has_cause = evidence.detect(cause.target.cue)
        others = [candidate for candidate in shortlist if tests.get(candidate) and candidate != cause]
        tests = {other: tester.test(other.target, held_fixed=has_cause) for other in others}
        tests[cause] = cause_test
        if cause_test.state == BROKEN and cause not in shortlist:
            shortlist = [*shortlist, cause]
    candidates = [_with_link_test(candidate, tests.get(candidate)) for candidate in shortlist]

    forecast, chances = _forecast(rows, labels, evidence, has_cause, responses)
    to_label = []
    if not user_labels:
        indices, stands_for = sample_to_label(chances, labels.repeats, sample_size, seed)
        to_label = rows[indices].select("row", "text", "text_pair", stands_for=stands_for).to_dicts()
    return Production(candidates, forecast, to_label, auc)


def _forecast(
    rows: pl.DataFrame,
    labels: ProductionLabels,
    evidence: TextEvidence,
    has_cause: np.ndarray,
    responses: Responses,
) -> tuple[Forecast | None, np.ndarray]:
    """Return the forecast, and the chance that the model is right on each of production's texts.

    That chance is a half where nothing is known. The forecast rests on the user's labels if there are any.
    `has_cause` marks the rows of `evidence` that have the cue whose link has changed most.
    """
    data = responses.rows.head(evidence.data_rows)
    model_labels = responses.model.predictor.labels
    answers = responses.predicted(rows)
    chances = np.full(len(rows), 0.5)
    if evidence.is_same_kind:
        guesses = chance_correct(evidence, has_cause, np.r_[responses.predicted(data), answers], model_labels)
        is_unknown, notes = unguessable(answers, model_labels, evidence.labels, labels.repeats)
        chances = np.where(is_unknown, chances, guesses[len(data) :])
    if labels.is_labelled.any():
        return labelled_forecast(chances, labels.correct(answers, model_labels), labels), chances
    if evidence.is_same_kind:
        return guessed_forecast(guesses, responses.correct(data), labels.repeats, is_unknown, notes), chances
    return None, chances


def _with_link_test(candidate: Candidate, test: LinkTest | None) -> Candidate:
    """Record the test of a cue's link in its evidence, if the link could be tested."""
    if not test:
        return candidate
    evidence = replace(candidate.evidence, in_production=test.state, link_left=test.percent_left)
    return replace(candidate, evidence=evidence)
