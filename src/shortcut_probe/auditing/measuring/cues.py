"""Measuring each candidate cue's effect, with as few calls to the model as will settle it.

A cue that can be edited is written into texts and taken out of them. Any other cue is measured *by rows*:
the rows that have it are compared with rows that lack it, which needs no new calls. Either way the rows form
a `Contrast`. Its *gap* is how many points less accurate the model is where the cue points at the wrong label.

A cue's *bar* is the gap over which it would be a shortcut, and is infinite if no gap would make it one. The
caller supplies the bars. Here they only decide which cues get more rows, and how wide their intervals are.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.discovery.candidate import Candidate, Evidence
from shortcut_probe.effects.contrasts import (
    Contrast,
    Target,
    WordEvidence,
    edited_contrast,
    unedited_contrast,
)
from shortcut_probe.effects.editing import Forms, affordable_rows, both_forms
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.table import Effect, Estimator
from shortcut_probe.stats import Estimate

# How many rows are edited for a cue, in each round for as long as it stays unsettled.
FIRST_ROUND = 60
SECOND_ROUND = 120
THIRD_ROUND = 400
LAST_ROUND = 1000
ROUNDS = (FIRST_ROUND, SECOND_ROUND, THIRD_ROUND, LAST_ROUND)


@dataclass(frozen=True)
class Measurement:
    """A candidate cue, the rows that it was measured on, and its effect there."""

    candidate: Candidate
    contrast: Contrast
    effect: Effect
    is_cut_short: bool  # it could be a shortcut, but the limit on calls left too few for its first round


@dataclass(frozen=True)
class Measurer:
    """Measures cues on one model's responses to --data."""

    responses: Responses
    ease: WordEvidence  # how plainly each row's words show its label, on which unedited rows are matched
    bar_for: Callable[[Evidence], float]
    notable_gap: float  # in points: a smaller effect is of no interest
    large_gap: float  # in points: the highest finite bar
    is_notable: Callable[[Estimate | None], bool]  # whether a gap or a cost is worth the user's attention

    def measure(self, candidates: Sequence[Candidate]) -> list[Measurement]:
        """Measure all cues round by round, so that a limit on calls leaves each of them some rows."""
        bars = [self.bar_for(candidate.evidence) for candidate in candidates]
        estimators = self._estimators(candidates, bars)
        # Words with no bar get only the calls that the others leave. A swap of places has no bar either,
        # but the calls that screened it have been paid for, so it does not wait.
        deferred = {
            index
            for index, candidate in enumerate(candidates)
            if math.isinf(bars[index]) and not candidate.is_from_model
        }
        unsettled = set(range(len(candidates)))
        cut_short: set[int] = set()
        contrasts: dict[int, Contrast] = {}
        for batch, size in product((unsettled - deferred, deferred), ROUNDS):
            for index in sorted(unsettled & batch):
                candidate = candidates[index]
                contrast, is_whole = self._contrast(candidate, size)
                if index not in contrasts or len(contrast.rows) > len(contrasts[index].rows):
                    contrasts[index] = contrast
                if not is_whole and size == FIRST_ROUND:
                    cut_short.add(index)
                can_grow = is_whole and candidate.target.is_edited and size < 2 * len(self.responses.rows)
                if not can_grow or self._is_settled(candidate, contrast, size, estimators[index]):
                    unsettled.remove(index)

        measurements = []
        for index, candidate in enumerate(candidates):
            contrast = contrasts[index]
            estimator = estimators[index]
            edit_gap = None
            if index in cut_short & deferred or self._edit_understates(candidate, contrast, estimator):
                edit_gap = estimator.gap(contrast)
                contrast = self._by_rows(candidate, contrast.target)
            effect = replace(estimator.effect(contrast), edit_gap=edit_gap)
            is_cut_short = index in cut_short and math.isfinite(bars[index])
            measurements.append(Measurement(candidate, contrast, effect, is_cut_short))
        return measurements

    def _estimators(self, candidates: Sequence[Candidate], bars: Sequence[float]) -> list[Estimator]:
        """Return an estimator for each cue, with Bonferroni's correction for the cues that share its bar.

        Those cues share one chance of 2.5% that any is wrongly over the bar. The cues whose link has broken
        in production were picked by other evidence, so they are counted apart.
        """
        families = [(bar, cue.evidence.is_broken) for bar, cue in zip(bars, candidates, strict=True)]
        return [
            Estimator(self.responses, tests=families.count(family) if math.isfinite(bar) else 1)
            for bar, family in zip(bars, families, strict=True)
        ]

    def _is_settled(self, candidate: Candidate, contrast: Contrast, size: int, estimator: Estimator) -> bool:
        """Return whether a cue needs no more rows after the round of this size.

        A cue with a bar stops early only if it is cleared, so a shortcut is measured on the most rows.
        """
        bar = self.bar_for(candidate.evidence)
        min_size = FIRST_ROUND if bar == self.large_gap else SECOND_ROUND
        if candidate.evidence.is_named:
            min_size = THIRD_ROUND
        if size < min_size:
            return False
        gap = estimator.gap(contrast)
        if not gap:
            return size > FIRST_ROUND
        if math.isinf(bar):
            return size >= THIRD_ROUND or gap.value <= self.notable_gap or self.is_notable(gap)
        # In the early rounds, the whole interval must lie within the bar.
        reach = abs(gap.value) if size >= THIRD_ROUND else gap.largest_size
        return reach <= bar

    def _edit_understates(self, candidate: Candidate, contrast: Contrast, estimator: Estimator) -> bool:
        """Return whether a word matters much more than its edit shows, and should be measured by rows.

        A word may stand for many others that come with it, as "card" does for texts about payments. Editing
        that one word then changes little.
        """
        evidence = candidate.evidence
        if not (contrast.target.is_edited and evidence.meaning == "unknown" and evidence.predicts_label):
            return False
        by_rows = self._by_rows(candidate, contrast.target)
        edit_gap = estimator.gap(contrast)
        row_gap = estimator.gap(by_rows)
        if not row_gap:
            return False
        if edit_gap and (row_gap.value < 2 * edit_gap.value or edit_gap.low > self.large_gap):
            return False
        return evidence.is_broken or self.is_notable(estimator.effect(by_rows).cost)

    def _by_rows(self, candidate: Candidate, target: Target) -> Contrast:
        """Contrast the rows that have the cue with those that lack it, without editing any.

        Rows on which the model's answers helped to choose the cue are left out.
        """
        start = candidate.first_fresh_row
        rows = self.responses.rows[start:]
        has_cue = target.cue.detect(rows)
        if not target.sides:
            target = self._with_favoured_label(target, rows.filter(has_cue), rows.filter(~has_cue))
        target = replace(target, by_rows=True)
        return unedited_contrast(target, rows, self.ease.towards(target)[start:], has_cue)

    def _contrast(self, candidate: Candidate, size: int) -> tuple[Contrast, bool]:
        """Return a contrast of up to `size` edited rows, and whether the limit on calls allowed them all.

        Half of the rows have a label that the cue points at. A cue with no edit is contrasted by rows.
        """
        target = candidate.target
        cue = target.cue
        if not isinstance(cue, EditableCue):
            return self._by_rows(candidate, target), True
        rows = self.responses.rows[candidate.first_fresh_row :]
        rows = rows.filter(cue.can_edit(rows))
        if not target.sides:
            trial, _ = self._affordable_forms(cue, rows.head(size))
            target = self._with_favoured_label(target, trial.present, trial.absent)
        # The two halves alternate, so that they stay even if the limit on calls cuts the rows short.
        turn = pl.int_range(pl.len()).over(pl.col("label").is_in(target.sides))
        alternating = rows.filter(turn < size // 2).sort(turn, maintain_order=True)
        forms, is_whole = self._affordable_forms(cue, alternating)

        # A placebo, which is an edit that should mean nothing, can only lessen an effect. So a small effect
        # is spared those calls.
        flips = self.responses.predicted(forms.present) != self.responses.predicted(forms.absent)
        needs_placebo = candidate.evidence.is_named or 100 * flips.sum() > self.notable_gap * len(flips)
        contrast = edited_contrast(target, forms, has_placebo=needs_placebo)
        if contrast.placebo is not None:
            self.responses.predicted(contrast.placebo)  # now, so that the next cue knows what calls are left
        return contrast, is_whole

    def _affordable_forms(self, cue: EditableCue, rows: pl.DataFrame) -> tuple[Forms, bool]:
        """Return as many rows with and without the cue as there are calls for, and whether that is all."""
        model = self.responses.model
        forms = both_forms(cue, rows, model.predictor)
        tables = [forms.present, forms.absent, cue.placebo(forms.absent)[0]]
        wanted = len(forms.present)
        count = affordable_rows(
            model, lambda n: [table.head(n) for table in tables], wanted, model.calls_left
        )
        return forms.head(count), count == wanted

    def _with_favoured_label(self, target: Target, present: pl.DataFrame, absent: pl.DataFrame) -> Target:
        """Point a cue at the label that gains most among the model's answers when the cue is present.

        This is for a cue that the labelled rows tie to no label. A tie goes to the commonest label.
        """
        counts = self.responses.rows["label"].value_counts()
        labels = counts.sort("count", "label", descending=True)["label"]
        means_label = allowed_answers(labels, self.responses.model.predictor.labels)  # [labels, answers]
        with_cue, without_cue = (
            means_label[:, self.responses.predicted(rows)].sum(1) / max(len(rows), 1)
            for rows in (present, absent)
        )
        favoured = int(np.argmax(with_cue - without_cue))
        return replace(target, sides=(labels[favoured],))
