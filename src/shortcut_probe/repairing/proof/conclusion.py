"""What a repair amounts to, once its model has beaten the original, in words that claim only what was shown.

A *fault* is something that the test rows, a fresh audit or the user's labels show to be still wrong. It makes
the model only partly repaired. A *doubt* is something that they cannot rule out, and makes the repair
inconclusive. With neither, the model is repaired. A *gap* is how much more accurate a model is where a cue
points at the true label than where it points away from it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_probe.auditing.policy.doubts import questions, unknown_in_production
from shortcut_probe.auditing.reading.inputs import Inputs
from shortcut_probe.auditing.result import AuditResult
from shortcut_probe.effects.contrasts import USUAL_FORM
from shortcut_probe.effects.scored import score
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairing import criteria
from shortcut_probe.repairing.adapting.figures import mean_in_production
from shortcut_probe.repairing.criteria import value_of
from shortcut_probe.repairing.options import STEPS
from shortcut_probe.repairing.proof.scores import ModelScores
from shortcut_probe.repairing.result import INCONCLUSIVE, PARTLY_REPAIRED, REPAIRED, CandidateModel, Findings
from shortcut_probe.stats import Estimate


@dataclass(frozen=True)
class Conclusion:
    """The evidence on a new model, and the outcome, headline and advice that follow from it."""

    winner: CandidateModel
    before: ModelScores  # the original model's scores on the test rows
    after: ModelScores  # the new model's
    fresh: AuditResult  # an audit of the new model
    unmeasured: Sequence[str] = ()  # the names of the cues that no test row conflicts with
    has_picked_rows: bool = False  # whether some test rows are from --labelled, and so no random sample
    gain_in_production: Estimate | None = None  # in points over the original, by the user's labels
    missing_inputs: Sequence[str] = ()  # a sentence on each input that the audit needed and the repair lacks

    @property
    def outcome(self) -> str:
        """One of the result's outcomes. A fault outweighs a doubt."""
        if list(self._faults()):
            return PARTLY_REPAIRED
        return INCONCLUSIVE if list(self._doubts()) else REPAIRED

    @property
    def sentence(self) -> str:
        """The headline. It gives the first fault or doubt, and what was gained."""
        worst = self.after.worst_group
        assert worst
        gain = (
            f"{STEPS[self.winner.step]} took the worst group from {value_of(self.before.worst_group):.0f}% "
            f"to {worst.value:.0f}% ({worst.low:.0f} to {worst.high:.0f})"
        )
        if "worst_group" in self.after.from_edits:
            gain += ", counting rows that we edited"
        if self.outcome == PARTLY_REPAIRED:
            return f"No step was enough: {next(self._faults())}. The model is only partly repaired: {gain}."
        if self.outcome == INCONCLUSIVE:
            return f"The repair is not proved. {next(self._doubts())} Even so, {gain}."
        sentence = f"The model is repaired: {gain}."
        asked = questions(self.fresh.cues)
        if asked:
            sentence += f" A fresh audit has a question. {asked[0]}"
        return sentence

    def findings(self) -> Findings:
        """Return the fields of the repair's result that this conclusion decides, apart from the advice."""
        return {
            "outcome": self.outcome,
            "sentence": self.sentence,
            "step": self.winner.step,
            "gain_in_production": self.gain_in_production,
        }

    def advice(self) -> Iterator[str]:
        """Yield what the user should know about production, lost accuracy and the saved model."""
        gain = self.gain_in_production
        if gain:
            yield (
                f"By your {gain.rows} labels, the repair changes accuracy in production by "
                f"{gain.value:+z.0f} points ({gain.low:z.0f} to {gain.high:z.0f})."
            )
        elif unknown_in_production(self.fresh.forecast, self.fresh.production_auc):
            yield "To get to_label.csv, run shortcut-probe audit with the same --unlabelled."
        before = round(self.before.in_distribution.value)
        after = round(self.after.in_distribution.value)
        if after < before:
            yield (
                f"Accuracy on --data falls from {before}% to {after}%. That is expected where --data shares "
                "the training rows' bias, since the shortcut gave right answers there. Where the cues say "
                f"nothing about the label, it goes from {value_of(self.before.neutral):.0f}% to "
                f"{value_of(self.after.neutral):.0f}%."
            )
        if self.winner.step == "removal":
            yield (
                "The saved tokenizer hides the cues from the model. The weights have not learned to ignore "
                "them, so always use that tokenizer."
            )

    def _faults(self) -> Iterator[str]:
        """Yield a clause for each thing that is shown to be still wrong."""
        forecast = self.fresh.forecast
        if forecast and self.fresh.surely_falls:
            source = "by your labels" if forecast.labelled_rows else "by the forecast"
            yield (
                f"{source}, the new model gets only about {forecast.value:.0f}% in production "
                f"({forecast.low:.0f} to {forecast.high:.0f})"
            )
        gain = self.gain_in_production
        if gain and gain.high < 0:
            loss = -gain.value
            yield f"by your labels, the new model is about {loss:.0f} points less accurate in production"
        yield from faults_of_cues(self.after, self.fresh)
        if not self.winner.has_learned_the_task:
            yield "without its shortcuts, the best model does the task poorly"
        if not criteria.has_no_gap(self.winner.validation, edits_only=True):
            yield "a gap remained on the validation rows"

    def _doubts(self) -> Iterator[str]:
        """Yield a sentence for each thing that could not be ruled out."""
        yield from self.missing_inputs
        fall = self.fresh.fall
        if self.gain_in_production and fall and fall.high > criteria.LARGE_GAP:
            yield f"Your labels leave room for a fall of {fall.high:.0f} points in production."
        yield from doubts_about_cues(self.after, self.unmeasured)
        if criteria.may_be_worse(self.before, self.after):
            yield "Where the cues say nothing about the label, the new model may be the less accurate one."
        if self.has_picked_rows:
            yield "Some test rows are from --labelled. They were picked by their words, and may be easy."
        # Without its shortcut, a model leans more on honest evidence. So the audit's questions about such
        # evidence do not count here, and only its other doubts do.
        for doubt in self.fresh.other_doubts:
            yield f"A fresh audit is inconclusive. {doubt}"


def faults_of_cues(after: ModelScores, fresh: AuditResult) -> Iterator[str]:
    """Yield a clause for each shortcut that the test rows or a fresh audit show a new model to have."""
    for cue in filter(criteria.gap_remains, after.cues):
        form = "" if cue.form == USUAL_FORM else f", when it is written {cue.form}"
        yield f"a gap of {cue.size:.0f} points remains ({cue.name}{form})"
    for shortcut in fresh.shortcuts:
        yield f"a fresh audit still finds a shortcut ({shortcut.name})"
    if criteria.has_lost_a_group(after):
        yield "one group of rows is still nearly always wrong"


def doubts_about_cues(after: ModelScores, unmeasured: Sequence[str]) -> Iterator[str]:
    """Yield a sentence for each cue that too few test rows conflict with.

    `unmeasured` names the cues that no test row conflicts with.
    """
    for name in [*unmeasured, *(cue.name for cue in criteria.unproven_cues(after))]:
        yield f"--data has too few rows to rule out a large gap ({name})."


def gain_in_production(before: CachedPredictor, after: CachedPredictor, inputs: Inputs) -> Estimate | None:
    """Estimate the points of accuracy that the second model gains in production. It is None with no labels.

    Neither model may have been trained on the labelled rows.
    """
    labels = inputs.labels
    if not labels:
        return None
    gains = correct_in_production(after, inputs) - correct_in_production(before, inputs)
    return mean_in_production(labels, gains, lowest=-1)


def correct_in_production(model: CachedPredictor, inputs: Inputs) -> np.ndarray:
    """Return 1 for each labelled text of production that the model gets right, and 0 for every other text.

    The model is asked only about the labelled ones.
    """
    labels = inputs.labels
    assert labels and inputs.production is not None
    answers = np.zeros(len(inputs.production), dtype=int)
    answers[labels.is_labelled] = score(model, inputs.production.filter(labels.is_labelled)).predicted
    return labels.correct(answers, model.predictor.labels)
