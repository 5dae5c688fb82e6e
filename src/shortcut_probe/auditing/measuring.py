"""Choosing the candidates to measure, and giving more rows to those that may yet be shortcuts."""

from collections.abc import Callable, Sequence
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
from shortcut_probe.effects.table import Effect, Estimator, rough_cost

STAGES = FIRST, SECOND, THIRD, _ = 60, 120, 400, 1000  # rows
MOST_LIKELY, MOST_WORDS, MOST_GROUPS = 16, 8, 5  # of the cues that the rows tie to a label


@dataclass(frozen=True)
class Measurement:
    candidate: Candidate
    contrast: Contrast
    effect: Effect
    is_cut_short: bool  # for want of calls


def bar_of(candidate: Candidate) -> float:
    return POLICY.bar(candidate.evidence)[0]


def favour(candidate: Candidate) -> float:
    """A column names a source better than a topic does that costs a little more."""
    return 1.25 if candidate.evidence.meaning == "column" else 1


def rough_costs(responses: Responses) -> Callable[[Candidate], float]:
    correct = responses.correct(responses.rows)
    return lambda candidate: rough_cost(candidate.target.marked(responses.rows), correct)


def shortlist(
    named: Sequence[Candidate], found: Sequence[Candidate], cost: Callable[[Candidate], float]
) -> list[Candidate]:
    """The user's rulings play no part, so that accepting a cue never brings up another in its place."""
    tried = [candidate for candidate in found if not candidate.target.sides or candidate.is_from_model]
    tied = [c for c in found if c.target.sides and not c.is_from_model]
    likely = _distinct([c for c in tied if bar_of(c) < NEVER], named, len(tied))
    likely = sorted(likely, key=lambda c: (c.evidence.meaning == "unknown", -c.evidence.stray))[:MOST_LIKELY]
    others = [c for c in tied if bar_of(c) == NEVER and not c.evidence.is_gradual]
    others.sort(key=lambda c: -cost(c) * favour(c))
    tried = [c for c in tried if (bar_of(c) < NEVER or c.is_from_model) and c.target.is_edited]
    words = _distinct([c for c in others if c.target.is_edited], [*named, *likely], MOST_WORDS)
    # These need no calls. They are kept even beside a likely cue, which the model may prove not to read.
    groups = _distinct([c for c in others if not c.target.is_edited], named, MOST_GROUPS)
    kept = [*named, *likely, *words, *groups]
    cues = {candidate.target.cue: bar_of(candidate) for candidate in kept}
    return kept + [c for c in tried if bar_of(c) < cues.get(c.target.cue, NEVER) or c.target.cue not in cues]


def _distinct(candidates: Sequence[Candidate], earlier: Sequence[Candidate], most: int) -> list[Candidate]:
    """An edit of form always stays, since two of one kind can differ widely in their effect."""
    kept: list[Candidate] = []
    for candidate in candidates:
        is_form = candidate.target.is_edited and not candidate.target.cue.terms
        rivals = [c for c in [*earlier, *kept] if not is_form or c.target.cue == candidate.target.cue]
        if len(kept) < most and not any(other.covers(candidate) for other in rivals):
            kept.append(candidate)
    return kept


def measure(candidates: Sequence[Candidate], responses: Responses, ease: Ease) -> list[Measurement]:
    """Stage by stage, so that a limit on calls leaves each cue some rows. Only a cleared cue stops early."""
    # The cues of one bar share a chance of 2.5% that one is wrongly over it. Production picked its own.
    families = [(bar_of(c), c.evidence.is_broken) for c in candidates]
    estimators = [Estimator(responses, tests=families.count(f) if f[0] < NEVER else 1) for f in families]
    contrasts, is_open, is_cut = dict[int, Contrast](), set(range(len(candidates))), set[int]()
    # Words that cannot fail come last. A swap of places cannot either, but its screening has been paid for.
    can_wait = {n for n, c in enumerate(candidates) if bar_of(c) == NEVER and not c.is_from_model}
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
    measured = []
    for number, (candidate, estimator) in enumerate(zip(candidates, estimators, strict=True)):
        contrast = contrasts[number]
        if number in is_cut & can_wait or _understates(candidate, contrast, estimator, ease):
            contrast = _by_rows(candidate, contrast.target, responses, ease)
        is_short = number in is_cut and bar_of(candidate) < NEVER
        measured.append(Measurement(candidate, contrast, estimator.effect(contrast), is_short))
    return measured


def _understates(candidate: Candidate, contrast: Contrast, estimator: Estimator, ease: Ease) -> bool:
    """A word may stand for many others that come with it. Its edit then shows little of what it costs."""
    evidence = candidate.evidence
    if not (contrast.target.is_edited and evidence.meaning == "unknown" and evidence.predicts_label):
        return False
    by_rows = _by_rows(candidate, contrast.target, estimator.responses, ease)
    edit, rows = estimator.gap(contrast), estimator.gap(by_rows)
    if not rows or (edit and (rows.value < 2 * edit.value or edit.low > POLICY.large)):
        return False
    return evidence.is_broken or POLICY.is_notable(estimator.effect(by_rows).cost)


def _by_rows(candidate: Candidate, target: Target, responses: Responses, ease: Ease) -> Contrast:
    rows = responses.rows[candidate.first_fresh_row :]
    has = target.cue.detect(rows)
    target = replace(_pointed(target, rows.filter(has), rows.filter(~has), responses), by_rows=True)
    return unedited(target, rows, ease.of(target)[candidate.first_fresh_row :], has)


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
        return _by_rows(candidate, target, responses, ease), True
    rows = rows.filter(cue.can_edit(rows))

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
