"""What a repair amounts to, in words that promise no more than was shown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shortcut_probe.auditing.doubts import questions, unknown_in_production
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.effects.contrasts import FEWEST, USUAL
from shortcut_probe.repairing.options import STEPS
from shortcut_probe.repairing.result import PARTLY, REPAIRED, UNPROVEN, CandidateModel
from shortcut_probe.repairing.scores import ModelScores
from shortcut_probe.repairing.verdicts import (
    UNPROVEN_GAP,
    has_no_gap,
    may_be_worse,
    remaining,
    unproven,
    value,
)
from shortcut_probe.stats import Estimate

LOST_GROUP = 10.0  # percent


@dataclass(frozen=True)
class Conclusion:
    """Of a repair whose best model is better than the original."""

    winner: CandidateModel
    before: ModelScores
    after: ModelScores
    fresh: AuditResult
    unmeasured: Sequence[str] = ()  # cues that no test row conflicts with
    has_picked_rows: bool = False  # among the test rows
    gain_in_production: Estimate | None = None  # over the original, by the user's labels
    lacks: Sequence[str] = ()  # sentences on inputs that the audit had, and the repair does not

    @property
    def outcome(self) -> str:
        return PARTLY if any(self._faults()) else UNPROVEN if any(self._doubts()) else REPAIRED

    @property
    def sentence(self) -> str:
        worst = self.after.worst_group
        assert worst
        gain = (
            f"{STEPS[self.winner.step]} took the worst group from {value(self.before.worst_group):.0f}% to "
            f"{worst.value:.0f}% ({worst.low:.0f} to {worst.high:.0f})"
            + ", counting rows that we edited"
            * ("worst_group" in self.after.from_edits)
        )
        if self.outcome == PARTLY:
            return f"No step was enough: {next(self._faults())}. The model is only partly repaired: {gain}."
        if self.outcome == UNPROVEN:
            return f"The repair is not proved. {next(self._doubts())} Even so, {gain}."
        asked = [f"A fresh audit has a question. {question}" for question in questions(self.fresh.cues)]
        return " ".join([f"The model is repaired: {gain}.", *asked[:1]])

    @property
    def in_production(self) -> list[str]:
        """What the user's labels show about the two models, or how to get rows to label."""
        if gain := self.gain_in_production:
            return [
                f"By your {gain.rows} labels, the repair changes accuracy in production by "
                f"{gain.value:+z.0f} points ({gain.low:z.0f} to {gain.high:z.0f})."
            ]
        if unknown_in_production(self.fresh.forecast, self.fresh.production_auc):
            return ["To get to_label.csv, run shortcut-probe audit with the same --unlabelled."]
        return []

    @property
    def price(self) -> list[str]:
        """What was given up, if anything was."""
        before, after = (scores.in_distribution.value for scores in (self.before, self.after))
        if round(after) >= round(before):
            return []
        return [
            f"Accuracy on --data falls from {before:.0f}% to {after:.0f}%. That is expected where --data "
            "shares the training rows' bias, since the shortcut gave right answers there. Where the cues say "
            f"nothing, it goes from {value(self.before.neutral):.0f}% to {value(self.after.neutral):.0f}%."
        ]

    def _faults(self) -> Iterator[str]:
        forecast = self.fresh.forecast
        if forecast and self.fresh.surely_falls:
            source = "by your labels" if forecast.labelled_rows else "by the forecast"
            yield (
                f"{source}, the new model gets only about {forecast.value:.0f}% in production "
                f"({forecast.low:.0f} to {forecast.high:.0f})"
            )
        if self.gain_in_production and self.gain_in_production.high < 0:
            loss = -self.gain_in_production.value
            yield f"by your labels, the new model is about {loss:.0f} points less accurate in production"
        for cue in remaining(self.after):
            form = "" if cue.form == USUAL else f", when it is {cue.form}"
            yield f"a gap of {cue.size:.0f} points remains ({cue.name}{form})"
        for found in self.fresh.shortcuts:
            yield f"a fresh audit still finds a shortcut ({found.name})"
        worst = self.after.worst_group
        # Never giving a label leaves no gap on it.
        if worst and worst.value < LOST_GROUP and worst.rows >= FEWEST:
            yield "one group of rows is still nearly always wrong"
        if not self.winner.has_learned_the_task:
            yield "without its shortcuts, the best model does the task poorly"
        if not has_no_gap(self.winner.validation, edits_only=True):
            yield "a gap remained on the validation rows"

    def _doubts(self) -> Iterator[str]:
        yield from self.lacks
        fall = self.fresh.fall
        if self.gain_in_production and fall and fall.high > UNPROVEN_GAP:
            yield f"Your labels leave room for a fall of {fall.high:.0f} points in production."
        for name in [*self.unmeasured, *(cue.name for cue in unproven(self.after))]:
            yield f"--data has too few rows to rule out a large gap ({name})."
        if may_be_worse(self.before, self.after):
            yield "Where the cues say nothing, the new model may be the less accurate one."
        if self.has_picked_rows:
            yield "Some test rows are from --labelled. They were picked by their words, and may be easy."
        # Without its shortcut, a model leans more on honest evidence. So a question is no fault.
        for doubt in self.fresh.other_doubts:
            yield f"A fresh audit is inconclusive. {doubt}"
