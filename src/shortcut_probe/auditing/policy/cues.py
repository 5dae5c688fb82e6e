"""The policy's thresholds, and its rules for a single cue.

A cue's *gap* is how much less accurate the model is where the cue points at the wrong label than where it
points at the right one. Its *cost* is the overall accuracy that would be lost if the cue stopped predicting
the label. Both are in percentage points, and "surely" means at the end of the 95% interval.

What the rows and the user say about a cue (its `Evidence`) sets its *bar*. The cue is a shortcut if its gap
is surely over that bar. A *stray* is a word whose link to the label nothing in the texts explains. A *ruling*
is the user's statement, in --expected, that a cue is honest evidence. A *baseline* is an earlier audit.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from shortcut_probe.discovery.candidate import HOLDS, Evidence
from shortcut_probe.effects.table import Effect
from shortcut_probe.stats import Estimate, weighted_sum

if TYPE_CHECKING:
    from shortcut_probe.auditing.judging.reliance import Reliance

# A cue's status.
LEARNED = "learned"  # a shortcut, which the model follows toward the cue's label
SENSITIVE = "sensitive"  # a shortcut, but the rows did not teach the model to react in this way
FOR_REVIEW = "for review"  # it matters to the model, and only the user can say whether it should
EXPECTED = "expected"  # honest evidence
NO_RELIANCE = "no clear reliance"
TOO_FEW = "too few rows"
SHORTCUT_STATUSES = (LEARNED, SENSITIVE)
NO_FINDING_STATUSES = (NO_RELIANCE, TOO_FEW)

# How a finding compares with the baseline.
NEW = "new"
GROWN = "grown"
KNOWN = "known"

NO_BAR = math.inf  # the bar of a cue that no gap makes a shortcut


@dataclass(frozen=True)
class Policy:
    """The thresholds, and the rules that apply them to one cue. Every audit uses the defaults, `POLICY`."""

    notable: float = 5.0  # the points from which a gap, a cost, a fall or a growth since the baseline matters
    # The higher bar, in points of gap. Most models react a little to an edit that they have never seen.
    large: float = 30.0
    stray_score: float = 0.7  # a word whose score is over this is a stray
    strong_correlation: float = 0.5  # over this, a cue goes closely with its label
    giveaway_correlation: float = 0.9  # over this, a cue all but gives its label away

    def bar(self, evidence: Evidence) -> float:
        """Return the gap, in points, over which a cue with this evidence is a shortcut."""
        return self._bar_with_reason(evidence)[0]

    def has_bar(self, evidence: Evidence) -> bool:
        """Return whether a large enough gap would make the cue a shortcut."""
        return self.bar(evidence) < NO_BAR

    def _bar_with_reason(self, evidence: Evidence) -> tuple[float, str]:
        """Apply the first rule that fits the evidence, and return its bar with a sentence for the user."""
        if evidence.is_named or evidence.meaning == "listed":
            return self.notable, "You named it as something that should not matter."
        if evidence.is_broken:
            return self.notable, "It goes with the label in your labelled rows, but not in production."
        if evidence.meaning == "column":
            return NO_BAR, "The model never sees this column, but it may infer its values from the text."
        if evidence.link_breaks:
            return self.notable, "The model follows it, but it does not predict the labels in --data."
        if evidence.stray > self.stray_score:
            reason = "It is a stray: it predicts the label, but neither its meaning nor its context says why."
            return self.notable, reason
        if evidence.was_shortcut:
            return self.notable, "It was a shortcut in the baseline."
        if evidence.names_the_label:
            return NO_BAR, "Its meaning is close to the label's name."
        if evidence.meaning == "kept" and evidence.predicts_label:
            return self.notable, "It goes with the label, though it should not decide it."
        if evidence.meaning == "kept":
            return self.large, "It should not decide the label, and it predicts no label in your rows."
        if evidence.meaning == "mark":
            return self.large, "Punctuation can express feeling, but it should not have a large effect."
        if evidence.meaning == "trait" and evidence.correlation > self.strong_correlation:
            return self.notable, "It is a matter of form, yet it goes closely with the label."
        if evidence.in_production == HOLDS:
            return NO_BAR, "It may be honest evidence, and its link to the label holds in production."
        return NO_BAR, "It may be honest evidence. The rows cannot show whether it should matter."

    def judge(
        self,
        effect: Effect,
        evidence: Evidence,
        row_shortage: str | None = None,
        is_ruled: bool = False,
        before: Effect | None = None,
    ) -> tuple[str, str]:
        """Return a cue's status, and the reason to show the user.

        `row_shortage` is a sentence on which rows are too few, or None if there are enough. `before` is the
        cue's effect in the baseline. A ruling excuses a cue, unless it is a shortcut that has since grown.
        """
        bar, reason = self._bar_with_reason(evidence)
        gap = effect.gap
        is_over_bar = self.is_over(effect, bar, evidence.is_named)
        if is_ruled and not (is_over_bar and before and self._has_grown(before, effect)):
            return EXPECTED, "You accepted it as honest evidence, with --expected."
        if self.is_stray_that_holds(effect, evidence):
            return FOR_REVIEW, "Its link to the label looks accidental, but it holds in production."
        if gap and is_over_bar:
            if gap.low > bar and (evidence.predicts_label or not evidence.is_named):
                return LEARNED, reason
            return SENSITIVE, "It sways the model's answers, but not in a way that your rows would teach."
        if bar == NO_BAR and evidence.names_the_label:
            return EXPECTED, reason
        if evidence.marks_a_source:
            return FOR_REVIEW, "It is one of several signs of a source, so the model may not need this one."
        if any(map(self.is_notable, (gap, effect.cost, _flips_beyond_placebo(effect)))):
            return FOR_REVIEW, reason
        if gap and gap.high < -self.notable and not effect.edited:
            return FOR_REVIEW, "The model is more accurate where this cue points at the wrong label."
        if row_shortage and (not gap or gap.high > self.large):
            return TOO_FEW, row_shortage
        return NO_RELIANCE, "The model's accuracy does not clearly depend on it."

    def judge_answer_cue(
        self, effect: Effect, may_be_marked_down: bool, is_ruled: bool, before: Effect | None
    ) -> tuple[str, str]:
        """Return the status of a judge's or a scorer's cue, and the reason to show the user.

        No such cue should decide which answer is better, so each has the low bar, in both directions. But a
        cue that `may_be_marked_down`, such as padding, counts only if the model rewards it.
        """
        gap = effect.gap
        is_over_bar = effect.sure_size > self.notable
        if gap and may_be_marked_down and gap.high < 0:
            return EXPECTED, "The model marks it down, as a careful reader might."
        if is_ruled and not (is_over_bar and before and self._has_grown(before, effect)):
            return EXPECTED, "You accepted it, with --expected."
        if is_over_bar:
            return LEARNED, "It should not decide which answer is better."
        if effect.sure_size and effect.size > self.notable:
            return FOR_REVIEW, f"It sways the model, though not surely by over {self.notable:g} points."
        if not gap or gap.largest_size > self.large:
            return TOO_FEW, "Too few pairs have it, or have replies."
        return NO_RELIANCE, "The model's accuracy does not clearly depend on it."

    def is_over(self, effect: Effect, bar: float, is_named: bool = False) -> bool:
        """Return whether the gap is surely over the bar.

        A gap that works against the cue's label counts if an edit shows it, or if the user named the cue.
        For any other cue, the rows on one side may just be easier.
        """
        if effect.gap is None:
            return False
        return (effect.sure_size if effect.edited or is_named else effect.gap.low) > bar

    def is_stray_that_holds(self, effect: Effect, evidence: Evidence) -> bool:
        """Return whether only its stray score puts the cue over a bar, while its link holds in production.

        Training such a cue out would cost accuracy in production, so the user is asked about it instead.
        """
        bar_otherwise = min(self.bar(replace(evidence, stray=0)), self.large)
        return (
            evidence.in_production == HOLDS
            and self.is_over(effect, self.bar(evidence))
            and not self.is_over(effect, bar_otherwise)
        )

    def is_notable(self, figure: Estimate | None) -> bool:
        """Return whether a figure, in points, is large enough for a review and surely over zero.

        A review fails no audit, so it asks for less certainty than a shortcut does.
        """
        return figure is not None and figure.value > self.notable and figure.low > 0

    def is_costly(self, effect: Effect) -> bool:
        """Return whether the cue's cost is surely notable."""
        return effect.cost is not None and effect.cost.low > self.notable

    def is_shortcut(self, cue: "Reliance") -> bool:
        """Return whether a judged cue has a shortcut's status, and a gap whose size is surely notable."""
        return cue.status in SHORTCUT_STATUSES and cue.sure_size > self.notable

    def is_question(self, cue: "Reliance") -> bool:
        """Return whether the user must say if this cue should decide the label, before the audit can pass.

        That is so for a cue under review that matters, if neither the baseline nor production answers it.
        """
        if cue.status != FOR_REVIEW or cue.change == KNOWN:
            return False
        evidence = cue.evidence or Evidence()
        if evidence.in_production == HOLDS:
            return self.is_stray_that_holds(cue, evidence)
        # Where few rows conflict with a cue, even a high cost cannot be shown to be surely notable.
        may_be_costly = cue.cost is not None and cue.cost.value > 2 * self.notable and cue.cost.low > 0
        follows_broken_link = evidence.is_broken and any(map(self.is_notable, (cue.gap, cue.cost)))
        is_close = evidence.correlation > self.strong_correlation
        follows_a_style = evidence.meaning == "style" and is_close and self.is_over(cue, self.notable)
        matters = self.is_costly(cue) or may_be_costly or follows_broken_link or follows_a_style
        return matters or evidence.marks_a_source

    def change_since(self, before: "Reliance | None", now: "Reliance") -> str:
        """Return NEW, GROWN or KNOWN. `before` is the same cue in the baseline, or None if it lacks it."""
        if before and before.status == now.status == TOO_FEW:
            return KNOWN
        if not (before and before.gap) or (now.breaks_in_production and before.status == FOR_REVIEW):
            return NEW
        if now.status in SHORTCUT_STATUSES and not (before.is_shortcut or self._was_accepted(before)):
            return NEW
        if not self._has_grown(before, now):
            return KNOWN
        return NEW if before.status in NO_FINDING_STATUSES else GROWN

    def _was_accepted(self, cue: "Reliance") -> bool:
        """Return whether a ruling made the cue expected, as opposed to its nearness to the label's name."""
        if cue.evidence and cue.evidence.names_the_label and not self.has_bar(cue.evidence):
            return False
        return cue.status == EXPECTED

    def _has_grown(self, before: Effect, now: Effect) -> bool:
        """Return whether the size of the cue's effect has surely grown by a notable amount.

        A gap from edited texts cannot be compared with a gap between rows, so there the costs are compared.
        Edits are far more precise than rows, so what they showed is compared in any case.
        """
        if self._surely_grows(_gap_of_edit(before), _gap_of_edit(now)):
            return True
        if before.edited == now.edited:
            return self._surely_grows(before.gap, now.gap)
        return self._surely_grows(before.cost, now.cost)

    def _surely_grows(self, old: Estimate | None, new: Estimate | None) -> bool:
        """Return whether both figures are known, and the new one is surely larger by a notable amount."""
        if not (old and new):
            return False
        growth = weighted_sum([new, old], [math.copysign(1, new.value), -math.copysign(1, old.value)])
        return growth.low > self.notable


def _gap_of_edit(effect: Effect) -> Estimate | None:
    """Return the gap that editing texts showed, even if the cue is reported by its rows."""
    return effect.gap if effect.edited else effect.edit_gap


def _flips_beyond_placebo(effect: Effect) -> Estimate | None:
    """Return the percent of answers that the cue's edit changes, less what a meaningless edit changes.

    An edit can change many answers and still have no gap, if the changes go both ways.
    """
    if not (effect.flips and effect.placebo_flips):
        return None
    return weighted_sum([effect.flips, effect.placebo_flips], [1, -1])


POLICY = Policy()
