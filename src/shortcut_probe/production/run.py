"""Production's text against the candidates: whose link has broken, and what that does to accuracy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.discovery.candidate import BROKEN, Candidate, Corpora
from shortcut_probe.effects.responses import Responses
from shortcut_probe.production.evidence import TextEvidence
from shortcut_probe.production.forecast import Forecast, chance_correct, forecast
from shortcut_probe.production.labelling import Labels, worth_labelling
from shortcut_probe.production.links import LinkTest, link_of

STRONGEST, NEARLY = 20, 0.8
LIKELY = 3.0  # a z score from which the forecast allows for a cue


@dataclass(frozen=True)
class Production:
    candidates: list[Candidate]  # with this evidence
    forecast: Forecast
    to_label: pl.DataFrame  # with `stands_for`


def examine(
    rows: pl.DataFrame,
    chosen: Sequence[Candidate],
    found: Sequence[Candidate],
    cost: Callable[[Candidate], float],
    corpora: Corpora,
    responses: Responses,
    seed: int,
) -> Production:
    """`rows` have `stands_for`, which is 0 but for those that were labelled."""
    evidence = TextEvidence(responses.rows, corpora.topics.rows, rows, corpora.topics.encoder)
    given = Labels(rows["label"].fill_null("").to_numpy(), rows["stands_for"].to_numpy())
    # One broken link makes honest ones look weaker, so it is looked for among the unmeasured cues too.
    strongest = sorted(found, key=lambda candidate: -candidate.evidence.correlation)[:STRONGEST]
    tied = {id(c): c for c in [*chosen, *strongest] if c.target.sides and c.evidence.predicts_label}
    tests = {key: test for key, c in tied.items() if (test := link_of(c.target, evidence, given))}

    first = _chief(tests, lambda key: cost(tied[key]))
    has = (
        evidence.detect(tied[first].target.cue) if first else np.zeros(len(evidence.labels) + len(rows), bool)
    )
    if first and tests[first].state == BROKEN:
        others = {id(c): link_of(c.target, evidence, given, has) for c in chosen if id(c) in tests}
        tests = {key: test for key, test in others.items() if test} | {first: tests[first]}
        chosen = [*chosen, tied[first]] if first not in map(id, chosen) else chosen

    data, names = responses.rows.head(evidence.data_rows), responses.model.predictor.labels
    answers, labelled = responses.predicted(rows), ~given.is_unlabelled
    chances = chance_correct(evidence, has, np.r_[responses.predicted(data), answers], [*names])
    are_right = [
        allowed_answers([y], names)[0, n]
        for y, n in zip(given.labels[labelled], answers[labelled], strict=True)
    ]
    cue = tied[first].target.name if first else None
    places, weights = worth_labelling(chances[len(data) :][given.is_unlabelled], seed)
    return Production(
        [_with_test(candidate, tests.get(id(candidate))) for candidate in chosen],
        forecast(chances, responses.correct(data), given, np.array(are_right), cue),
        rows.filter(given.is_unlabelled)[places].with_columns(stands_for=weights),
    )


def _chief(tests: dict[int, LinkTest], cost: Callable[[int], float]) -> int | None:
    """The costliest of those that have changed most surely."""
    changed = {key: test.z for key, test in tests.items() if test.state == BROKEN}
    changed = changed or {key: test.z for key, test in tests.items() if test.z > LIKELY}
    return max(
        (key for key, z in changed.items() if z >= NEARLY * max(changed.values())), key=cost, default=None
    )


def _with_test(candidate: Candidate, test: LinkTest | None) -> Candidate:
    if not test:
        return candidate
    evidence = replace(candidate.evidence, in_production=test.state, link_left=test.percent)
    return replace(candidate, evidence=evidence)
