"""Production's text against the candidates: whose link has broken, and what that does to accuracy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.discovery.candidate import BROKEN, Candidate, Corpora
from shortcut_probe.effects.responses import Responses
from shortcut_probe.production.evidence import MAX_DATA_ROWS, TextEvidence
from shortcut_probe.production.forecast import (
    Forecast,
    chance_correct,
    guessed_forecast,
    labelled_forecast,
    most_repeats,
    unguessable,
)
from shortcut_probe.production.labelling import Labels, worth_labelling
from shortcut_probe.production.links import LinkTest, link_of
from shortcut_probe.production.novelty import ANOTHER_KIND, told_apart
from shortcut_probe.production.pooling import broken_words

STRONGEST, RIVALS, NEARLY = 20, 6, 0.8
LIKELY = 3.0  # a z score from which a link is taken to have changed


@dataclass(frozen=True)
class Production:
    candidates: list[Candidate]  # with this evidence
    forecast: Forecast | None  # None for another kind of text, until some of it is labelled
    to_label: pl.DataFrame  # with `stands_for`. It has no rows once the user has given labels.
    auc: float  # how well its text can be told from --data


def examine(
    rows: pl.DataFrame,
    given: Labels,
    chosen: Sequence[Candidate],
    found: Sequence[Candidate],
    cost: Callable[[Candidate], float],
    corpora: Corpora,
    responses: Responses,
    seed: int,
) -> Production:
    """Test the links of the `chosen` cues on production's `rows`, and forecast the accuracy there."""
    data = responses.rows.head(MAX_DATA_ROWS)
    encoder = corpora.topics.encoder
    auc = told_apart(
        texts_of(data, BOTH),
        texts_of(rows, BOTH),
        responses.predicted(data),
        responses.predicted(rows),
        given.repeats.clip(max=most_repeats(given.repeats)),
        encoder,
    )
    evidence = TextEvidence(data, corpora.topics.rows, rows, encoder, applies=auc < ANOTHER_KIND)
    # One broken link makes honest ones look weaker, so it is looked for among the unmeasured cues too.
    strongest = sorted(found, key=lambda candidate: -candidate.evidence.correlation)[:STRONGEST]
    tied = dict.fromkeys(c for c in [*chosen, *strongest] if c.target.sides and c.evidence.predicts_label)
    tests = {c: link_of(c.target, evidence, given) for c in tied}

    has = np.zeros(len(evidence.labels) + len(rows), dtype=bool)
    if chief := _chief([(c, test) for c, test in tests.items() if test], cost, evidence, given):
        if pool := _wider(chief, tests, corpora, evidence, given):
            chief, tests[pool[0]] = pool
        has, own = evidence.detect(chief.target.cue), tests[chief]
        others = (c for c in chosen if tests.get(c) and c != chief)
        tests = {c: link_of(c.target, evidence, given, has) for c in others} | {chief: own}
        if own and own.state == BROKEN and chief not in chosen:
            chosen = [*chosen, chief]

    forecast, chances = _forecast(rows, given, evidence, has, responses)
    places, stands_for = worth_labelling(chances, given.repeats, seed)
    to_label = rows[places].with_columns(stands_for=stands_for)
    return Production(
        [_with_test(candidate, tests.get(candidate)) for candidate in chosen],
        forecast,
        to_label.clear() if given.is_labelled.any() else to_label,
        auc,
    )


def _forecast(
    rows: pl.DataFrame, given: Labels, evidence: TextEvidence, has: np.ndarray, responses: Responses
) -> tuple[Forecast | None, np.ndarray]:
    """Return the forecast, and each text's chance of a right answer. That is a half if nothing is known.

    `has` marks the rows of `evidence` that have the cue whose link has changed most.
    """
    data = responses.rows.head(evidence.data_rows)
    names = [*responses.model.predictor.labels]
    answers = responses.predicted(rows)
    forecast = None
    on_new = np.full(len(rows), 0.5)
    if evidence.applies:
        chances = chance_correct(evidence, has, np.r_[responses.predicted(data), answers], names)
        is_unknown, notes = unguessable(answers, names, evidence.labels, given.repeats)
        forecast = guessed_forecast(chances, responses.correct(data), given.repeats, is_unknown, notes)
        on_new = np.where(is_unknown, on_new, chances[len(data) :])
    if given.is_labelled.any():
        forecast = labelled_forecast(on_new, given.correct(answers, names), given)
    return forecast, on_new


def _chief(
    tests: Sequence[tuple[Candidate, LinkTest]],
    cost: Callable[[Candidate], float],
    evidence: TextEvidence,
    given: Labels,
) -> Candidate | None:
    """The cue whose link has changed even when any other's change is allowed for."""
    changed = sorted(((c, test.z) for c, test in tests if test.z > LIKELY), key=lambda pair: -pair[1])
    rivals: list[Candidate] = []
    while changed and len(rivals) < RIVALS:  # of those that mark the same rows, the costliest stands for all
        first, most = changed[0]
        rivals.append(
            max((c for c, z in changed if z >= NEARLY * most and c.is_like(first)), key=cost, default=first)
        )
        changed = [(c, z) for c, z in changed[1:] if not (c.is_like(first) or c.is_like(rivals[-1]))]
    masks = [evidence.detect(rival.target.cue) for rival in rivals]

    def least(number: int) -> float:
        others = (has for n, has in enumerate(masks) if n != number)
        return min(
            (t.z for has in others if (t := link_of(rivals[number].target, evidence, given, has))), default=0
        )

    return rivals[max(range(len(rivals)), key=least)] if rivals else None


def _wider(
    chief: Candidate,
    tests: Mapping[Candidate, LinkTest | None],
    corpora: Corpora,
    evidence: TextEvidence,
    given: Labels,
) -> tuple[Candidate, LinkTest] | None:
    """Once a link is known to have broken: a pool of words, if it explains that better than the chief."""
    if not ((own := tests[chief]) and own.state == BROKEN):
        return None
    broken = sorted((-test.z, c.label) for c, test in tests.items() if test and test.state == BROKEN)
    labels = [*dict.fromkeys(label for _, label in broken)][:2]  # a topic may mark either side of the cue
    pools = [
        (pool, test)
        for label, field in product(labels, corpora.train.fields)
        if (words := broken_words(evidence, [label], field))
        and (test := link_of((pool := corpora.candidate(words, label)).target, evidence, given))
        and test.state == BROKEN
        and test.z >= NEARLY * own.z
    ]
    for pool, test in sorted(pools, key=lambda pair: -pair[1].z):
        if _z_beside(pool, chief, evidence, given) > max(LIKELY, _z_beside(chief, pool, evidence, given)):
            return pool, test
    return None


def _z_beside(candidate: Candidate, held: Candidate, evidence: TextEvidence, given: Labels) -> float:
    test = link_of(candidate.target, evidence, given, evidence.detect(held.target.cue))
    return test.z if test else 0


def _with_test(candidate: Candidate, test: LinkTest | None) -> Candidate:
    if not test:
        return candidate
    evidence = replace(candidate.evidence, in_production=test.state, link_left=test.percent)
    return replace(candidate, evidence=evidence)
