"""What a repair amounts to if its model was trained on production's labels.

A *fault* is something that is shown to be still wrong, and a *doubt* is something that cannot be ruled out.
The *fall* is the points by which the new model's accuracy in production is below the original's on --data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shortcut_probe.auditing.measuring.accuracy import fall_in_production
from shortcut_probe.auditing.policy.doubts import MAX_UNKNOWN
from shortcut_probe.auditing.reading.request import DEFAULT_TO_LABEL
from shortcut_probe.auditing.reporting.brief import LITTLE_COST
from shortcut_probe.repairing.adapting.figures import MIN_LABELS, Adaptation, given_up
from shortcut_probe.repairing.criteria import LARGE_GAP, NOTABLE_LOSS
from shortcut_probe.repairing.options import STEPS
from shortcut_probe.repairing.result import (
    INCONCLUSIVE,
    NOTHING_TO_REPAIR,
    PARTLY_REPAIRED,
    REPAIRED,
    Findings,
)
from shortcut_probe.stats import Estimate


@dataclass(frozen=True)
class AdaptedConclusion:
    """The evidence on the new model, and the outcome, headline and advice that follow from it."""

    adaptation: Adaptation  # it names a step
    on_data: Estimate  # the original model's accuracy
    missing_share: float  # of production, from 0 to 1, that rows without their label stood for
    had_nothing_to_repair: bool  # whether that would be the outcome without these steps
    has_smaller_gaps: bool  # whether cues were trained out too, and the test rows show that
    other_faults: Sequence[str] = ()  # clauses on the cues
    other_doubts: Sequence[str] = ()  # sentences

    def findings(self) -> Findings:
        """Return the fields of the repair's result that this conclusion decides."""
        outcome, sentence = self._outcome_and_sentence()
        return {
            "outcome": outcome,
            "sentence": sentence,
            "step": self.adaptation.step,
            "gain_in_production": self.adaptation.gain,
            "advice": [*self._advice()],
        }

    def _outcome_and_sentence(self) -> tuple[str, str]:
        """A model counts as better only if the labels prove a gain, or the test rows show smaller gaps."""
        adaptation = self.adaptation
        effect = self._effect()
        faults = [*self._faults(), *self.other_faults]
        doubts = [*self.other_doubts, *self._doubts()]
        if not (adaptation.is_proved or self.has_smaller_gaps):
            too_few = f"Your {adaptation.labels} randomly drawn labels are too few to prove a gain."
            if self.had_nothing_to_repair and not (faults or doubts):
                opening = "There is nothing to repair, but a model that was trained on your labels is saved."
                return NOTHING_TO_REPAIR, f"{opening} {too_few} {effect}"
            remains = f" Also, {faults[0]}." if faults else ""
            return INCONCLUSIVE, f"The repair is not proved. {too_few} {effect}{remains}"
        if faults:
            return PARTLY_REPAIRED, f"The model is only partly repaired: {faults[0]}. {effect}"
        if doubts:
            merit = "is better" if adaptation.is_proved else "leans less on the cues"
            opening = f"The new model {merit}, but may not be fully repaired."
            return INCONCLUSIVE, f"{opening} {effect} {doubts[0]}"
        return REPAIRED, f"The model is repaired. {effect}"

    def _effect(self) -> str:
        """Return a sentence on what the step did to the accuracy in production."""
        adaptation = self.adaptation
        step = STEPS[str(adaptation.step)]
        if not (adaptation.before and adaptation.after and adaptation.gain):
            return f"The new model comes from {step}, and scoring it would need {MIN_LABELS} such labels."
        gain = adaptation.gain
        return (
            f"Accuracy in production goes from {adaptation.before.value:.0f}% to "
            f"{adaptation.after.value:.0f}% ({gain.value:+z.0f} points, {gain.low:z.0f} to "
            f"{gain.high:z.0f}), by {step}."
        )

    @property
    def _fall(self) -> Estimate | None:
        return fall_in_production(self.on_data, self.adaptation.after)

    def _faults(self) -> Iterator[str]:
        """Yield a clause for each thing that is shown to be still wrong."""
        gain = self.adaptation.gain
        if gain and gain.high < 0:
            yield "by your labels, it is less accurate in production than the original"
        lost = given_up(self.adaptation.classes)
        if lost:
            yield (
                f"in production it finds only {lost.after.value:.0f}% of the rows with the label "
                f"{lost.label}, where the original found {lost.before.value:.0f}%"
            )
        scarce = self.adaptation.scarce_classes
        if scarce and scarce.change.value < -NOTABLE_LOSS and scarce.change.high < 0:
            loss = -scarce.change.value
            yield f"it has lost {loss:.0f} points on the rows of --data with the label {scarce.label}"
        fall = self._fall
        if fall and fall.low > NOTABLE_LOSS:
            yield f"it is still about {fall.value:.0f} points less accurate in production than on --data"

    def _doubts(self) -> Iterator[str]:
        """Yield a sentence for each thing that could not be ruled out."""
        fall = self._fall
        if fall is None:
            yield "Its accuracy in production is not known."
        elif fall.high > LARGE_GAP or (fall.low > 0 and fall.value > NOTABLE_LOSS):
            yield f"Your labels leave room for a fall of {fall.high:.0f} points in production."
        if 100 * self.missing_share > MAX_UNKNOWN:
            yield f"Your labels leave out {self.missing_share:.0%} of production."
        scarce = self.adaptation.scarce_classes
        if scarce and scarce.change.value < -NOTABLE_LOSS:
            yield f"It may have lost {-scarce.change.value:.0f} points on the label {scarce.label}."

    def _advice(self) -> Iterator[str]:
        """Say what more labels would bring, and how the new model can be judged again."""
        adaptation = self.adaptation
        wanted = DEFAULT_TO_LABEL * max(round(2 * adaptation.labels / DEFAULT_TO_LABEL), 1)
        needed = adaptation.labels_for_proof
        if needed and not adaptation.is_proved:
            yield f"It would probably take about {needed:,} labels to prove a gain of this size."
        doubling = adaptation.last_doubling
        if doubling:
            gain = f"about {doubling.value:.0f} points" if doubling.value >= LITTLE_COST else "little"
            yield (
                f"Twice as many labels may add {gain}, since going from one third of yours to two thirds "
                f"brought {doubling.value:+z.0f} ({doubling.low:z.0f} to {doubling.high:z.0f})."
            )
        yield (
            f"For more, move to_label.csv away, and audit the original model with --to-label {wanted}. An "
            "audit of the new model needs new labels, since it has been trained on these."
        )
