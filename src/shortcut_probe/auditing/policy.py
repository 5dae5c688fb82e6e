"""From a cue's effect and the evidence on it to its status. docs/verdicts.md says the same in words."""

import math
from dataclasses import dataclass, replace

from shortcut_probe.discovery.candidate import HOLDS, Evidence
from shortcut_probe.effects.table import Effect
from shortcut_probe.stats import Estimate, combined

LEARNED, SENSITIVE, FOR_REVIEW, EXPECTED = "learned", "sensitive", "for review", "expected"
NO_RELIANCE, TOO_FEW = "no clear reliance", "too few rows"
NEVER = math.inf


@dataclass(frozen=True)
class Policy:
    notable: float = 5.0  # points of gap, of cost, or of growth since a baseline
    large: float = 30.0  # points of gap. Most models react a little to an edit that they have never seen.
    stray: float = 0.7
    strong: float = 0.5  # a correlation
    giveaway: float = 0.9  # and another

    def bar(self, evidence: Evidence) -> tuple[float, str]:
        """The gap above which the cue is a shortcut, and why."""
        if evidence.is_named or evidence.meaning == "listed":
            return self.notable, "You named it as something that should not matter."
        if evidence.is_broken:
            return self.notable, "It goes with the label in your labelled rows, but not in production."
        if evidence.meaning == "column":
            return (
                NEVER,
                "The model never sees this column, but it may tell the column's values from the text.",
            )
        if evidence.link_breaks:
            return self.notable, "The model follows it, but the labels in --data do not."
        if evidence.stray > self.stray:
            return (
                self.notable,
                "It is a stray: neither its meaning nor its sentences explain its link to the label.",
            )
        if evidence.was_shortcut:
            return self.notable, "It was a shortcut in the baseline."
        if evidence.names_the_label:
            return NEVER, "Its meaning is close to the label's name."
        if evidence.meaning == "kept" and evidence.predicts_label:
            return self.notable, "It goes with the label, though it should not decide it."
        if evidence.meaning == "kept":
            return self.large, "It should not decide the label, though the rows do not tie it to one."
        if evidence.meaning == "mark":
            return self.large, "A mark can carry feeling, but it should not have a large effect."
        if evidence.meaning == "trait" and evidence.correlation > self.strong:
            return self.notable, "It is a way of writing, and it goes closely with the label."
        if evidence.in_production == HOLDS:
            return NEVER, "It may be honest evidence, and its link to the label holds in production."
        return NEVER, "It may be honest evidence. The rows cannot show whether it should matter."

    def judge(
        self,
        effect: Effect,
        evidence: Evidence,
        lack: str | None = None,
        is_ruled: bool = False,
        before: Effect | None = None,
    ) -> tuple[str, str]:
        """A status and its reason. `lack` says which rows are too few, and `before` is from a baseline."""
        (bar, reason), gap = self.bar(evidence), effect.gap
        is_over = self.is_over(effect, bar, evidence.is_named)
        if is_ruled and not (is_over and before and self.has_grown(before, effect)):
            return EXPECTED, "You ruled it expected."
        if self.is_stray_that_holds(effect, evidence):
            return FOR_REVIEW, "It looks like a stray, but its link to the label holds in production."
        if gap and is_over:
            if gap.low > bar and (evidence.predicts_label or not evidence.is_named):
                return LEARNED, reason
            return SENSITIVE, "The model's answers follow it, though not in a way that the rows taught."
        if bar == NEVER and evidence.names_the_label:
            return EXPECTED, reason
        if evidence.marks_a_source:
            return FOR_REVIEW, "It comes with other marks, so the model may tell its source without it."
        if any(map(self.is_notable, (gap, effect.cost, _net_flips(effect)))):
            return FOR_REVIEW, reason
        if gap and gap.high < -self.notable and not effect.edited:
            return FOR_REVIEW, "The model is more accurate where it points away from the label."
        if lack and (not gap or gap.high > self.large):
            return TOO_FEW, lack
        return NO_RELIANCE, "The model's accuracy does not clearly follow it."

    def is_over(self, effect: Effect, bar: float, is_named: bool = False) -> bool:
        """Return whether the gap is surely over the bar.

        A gap that works against the cue's label counts if an edit shows it, or if the user named the cue.
        For any other cue, the rows on one side may just be easier.
        """
        if effect.gap is None:
            return False
        return (effect.least if effect.edited or is_named else effect.gap.low) > bar

    def is_stray_that_holds(self, effect: Effect, evidence: Evidence) -> bool:
        """Only its stray score puts it over a bar, and training it out would cost accuracy in production."""
        bar, other = (self.bar(each)[0] for each in (evidence, replace(evidence, stray=0)))
        is_only_a_stray = self.is_over(effect, bar) and not self.is_over(effect, min(other, self.large))
        return is_only_a_stray and evidence.in_production == HOLDS

    def is_costly(self, effect: Effect) -> bool:
        return effect.cost is not None and effect.cost.low > self.notable

    def may_be_costly(self, effect: Effect) -> bool:
        """It seems to cost twice as much as that, but too few rows conflict with it to be sure."""
        return effect.cost is not None and effect.cost.value > 2 * self.notable and effect.cost.low > 0

    def is_notable(self, figure: Estimate | None) -> bool:
        """Enough for a review. That fails nothing, so it asks for less certainty than a shortcut does."""
        return figure is not None and figure.value > self.notable and figure.low > 0

    def had_the_fall(self, before: Estimate | None, now: Estimate) -> bool:
        """Return whether accuracy surely fell in the baseline's production too, and by about as much."""
        return before is not None and before.low > 0 and now.low <= before.value + self.notable

    def has_grown(self, before: Effect, now: Effect) -> bool:
        """A gap from edits and one from rows cannot be compared, but their costs can."""
        old, new = (before.gap, now.gap) if before.edited == now.edited else (before.cost, now.cost)
        if not (old and new):
            return False
        signs = [math.copysign(1, new.value), -math.copysign(1, old.value)]
        return combined([new, old], signs).low > self.notable


def _net_flips(effect: Effect) -> Estimate | None:
    """An edit can change many answers and have no gap, if they go both ways."""
    return effect.flips and effect.placebo_flips and combined([effect.flips, effect.placebo_flips], [1, -1])


POLICY = Policy()
