"""Choosing the candidates to measure, and giving more rows to those that may yet be shortcuts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from shortcut_probe.auditing.policy import NEVER, POLICY
from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.discovery.candidate import Candidate
from shortcut_probe.effects.contrasts import Contrast, Target, edited, unedited
from shortcut_probe.effects.ease import Ease
from shortcut_probe.effects.editing import Forms, affordable, both_forms
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import Effect, Estimator, cost_per_point, rough_gap

STAGES = FIRST, SECOND, THIRD, _ = 60, 120, 400, 1000  # rows
MOST_LIKELY, MOST_OTHERS = 16, 8  # of the cues that the rows tie to a label


@dataclass(frozen=True)
class Measurement:
    candidate: Candidate
    contrast: Contrast
    effect: Effect
    is_cut_short: bool  # for want of calls


def bar_of(candidate: Candidate) -> float:
    return POLICY.bar(candidate.evidence)[0]


def shortlist(
    named: Sequence[Candidate], found: Sequence[Candidate], responses: Responses
) -> list[Candidate]:
    """The user's rulings play no part, so that accepting a cue never brings up another in its place."""
    correct = responses.correct(responses.rows)

    def cost(candidate: Candidate) -> float:
        rows = candidate.target.marked(responses.rows)
        return cost_per_point(rows) * rough_gap(rows, correct)

    tried = [candidate for candidate in found if not candidate.target.sides or candidate.first_fresh_row]
    tied = [c for c in found if c.target.sides and not c.first_fresh_row]
    likely = _distinct([c for c in tied if bar_of(c) < NEVER], named, len(tied))
    likely = sorted(likely, key=lambda c: (c.evidence.meaning == "unknown", -c.evidence.stray))[:MOST_LIKELY]
    others = sorted((c for c in tied if bar_of(c) == NEVER), key=cost, reverse=True)
    tried = [c for c in tried if (bar_of(c) < NEVER or c.first_fresh_row) and c.target.is_edited]
    kept = [*named, *likely, *_distinct(others, [*named, *likely], MOST_OTHERS)]
    cues = {candidate.target.cue: bar_of(candidate) for candidate in kept}
    return kept + [c for c in tried if bar_of(c) < cues.get(c.target.cue, NEVER) or c.target.cue not in cues]


def _distinct(candidates: Sequence[Candidate], earlier: Sequence[Candidate], most: int) -> list[Candidate]:
    kept: list[Candidate] = []
    for candidate in candidates:
        if len(kept) < most and not any(other.covers(candidate) for other in [*earlier, *kept]):
            kept.append(candidate)
    return kept


def measure(candidates: Sequence[Candidate], responses: Responses, ease: Ease) -> list[Measurement]:
    """Stage by stage, so that a limit on calls leaves each cue some rows. Only a cleared cue stops early."""
    # The cues of each of the two bars share a chance of 2.5% that one is wrongly over it.
    bars = [*map(bar_of, candidates)]
    estimators = [Estimator(responses, tests=bars.count(bar) if bar < NEVER else 1) for bar in bars]
    contrasts, is_open, is_cut = dict[int, Contrast](), set(range(len(candidates))), set[int]()
    # Words that cannot fail come last. A swap of places cannot either, but its screening has been paid for.
    can_wait = {n for n, c in enumerate(candidates) if bars[n] == NEVER and not c.first_fresh_row}
    for numbers, size in product((is_open - can_wait, can_wait), STAGES):
        for number in sorted(is_open & numbers):
            candidate, earlier = candidates[number], contrasts.get(number)
            contrast, is_whole = _contrast(candidate, size, responses, ease)
            if not earlier or len(contrast.rows) > len(earlier.rows):
                contrasts[number] = contrast
            is_cut |= {number} if not is_whole and size == FIRST else set()
            is_done = not is_whole or not candidate.target.is_edited or size >= len(responses.rows) * 2
            if is_done or _is_settled(candidate, contrast, size, estimators[number]):
                is_open.remove(number)
    return [
        Measurement(
            candidate,
            contrasts[number],
            estimators[number].effect(contrasts[number]),
            number in is_cut and bars[number] < NEVER,
        )
        for number, candidate in enumerate(candidates)
        if number not in is_cut & can_wait
    ]


def _is_settled(candidate: Candidate, contrast: Contrast, size: int, estimator: Estimator) -> bool:
    bar = bar_of(candidate)
    if size < (THIRD if candidate.evidence.is_named else FIRST if bar == POLICY.large else SECOND):
        return False
    if not (gap := estimator.gap(contrast)):
        return size > FIRST
    if bar == NEVER:
        return size >= THIRD or gap.value <= POLICY.notable or POLICY.is_notable(gap)
    return (abs(gap.value) if size >= THIRD else max(gap.high, -gap.low)) <= bar


def _contrast(candidate: Candidate, size: int, responses: Responses, ease: Ease) -> tuple[Contrast, bool]:
    """With whether it has all the rows that it asked for."""
    target, rows, model = candidate.target, responses.rows[candidate.first_fresh_row :], responses.model
    if not isinstance(cue := target.cue, EditableCue):
        has = cue.detect(rows)
        target = _pointed(target, rows.filter(has), rows.filter(~has), responses)
        return unedited(target, rows, ease.of(target)[candidate.first_fresh_row :], has), True

    def within_limit(chosen: pl.DataFrame) -> tuple[Forms, bool]:
        forms = both_forms(cue, chosen, model.predictor)
        tables = [forms.present, forms.absent, cue.placebo(forms.absent)[0]]
        count = affordable(model, lambda n: [t.head(n) for t in tables], len(forms.present), model.calls_left)
        return forms.head(count), count == len(forms.present)

    if not target.sides:
        forms, _ = within_limit(rows.head(size))
        target = _pointed(target, forms.present, forms.absent, responses)
    turn = pl.int_range(pl.len()).over(pl.col("label").is_in(target.sides))
    forms, is_whole = within_limit(rows.filter(turn < size // 2).sort(turn, maintain_order=True))
    # A placebo can only lessen an effect, so a small one is spared its calls.
    flips = responses.predicted(forms.present) != responses.predicted(forms.absent)
    is_small = 100 * flips.sum() <= POLICY.notable * len(flips) and not candidate.evidence.is_named
    contrast = edited(target, forms, has_placebo=not is_small)
    if contrast.placebo is not None:
        responses.predicted(contrast.placebo)  # now, so that the next cue knows what is left
    return contrast, is_whole


def _pointed(target: Target, present: pl.DataFrame, absent: pl.DataFrame, responses: Responses) -> Target:
    """If the rows tie it to no label, it points at the one that the model gives more often with it."""
    if target.sides:
        return target
    counts = responses.rows["label"].value_counts().sort("count", "label", descending=True)
    says = allowed_answers(counts["label"], responses.model.predictor.labels)
    shares = [says[:, responses.predicted(rows)].sum(1) / max(len(rows), 1) for rows in (present, absent)]
    return replace(target, sides=(counts["label"][int(np.argmax(shares[0] - shares[1]))],))
