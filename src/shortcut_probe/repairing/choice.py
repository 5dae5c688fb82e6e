"""Trying a repair's steps in turn, and choosing among their models on the validation rows.

Each *step* is one way of making a *candidate* model. A candidate is *enough* if it has no gap on any cue and
has learned the task, by the thresholds in `criteria`. *Neutral* scores are from rows in which the cues say
nothing about the label. The test rows play no part here, so they can still prove the winner.
"""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import f1_score
from tqdm import tqdm

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.redrawing import with_cues
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.scored import texts_in
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.probes.words import predict_from_words, word_features
from shortcut_probe.repairing.corrected import corrected_rows
from shortcut_probe.repairing.criteria import Bars, has_no_gap, value_of
from shortcut_probe.repairing.options import STEPS
from shortcut_probe.repairing.proof.evaluation import Evaluation
from shortcut_probe.repairing.proof.scores import model_scores
from shortcut_probe.repairing.result import CandidateModel
from shortcut_probe.repairing.steps.planner import FAILURES, Planner, Step, failure_sentence
from shortcut_probe.report.results import printable

MAIN_STEPS = ("head", "continue", "base")  # the others are for when none of these is enough
TIMED_TEXTS = 100  # the texts on which the model's speed is measured
BAG_OF_WORDS_ROWS = 20_000  # the most rows that the bag of words is trained on


@dataclass(frozen=True)
class StepSearch:
    """Runs the steps from the cheapest up. A step whose model is already in `work` is not run again."""

    steps: Sequence[Step]
    validation: Evaluation
    bars: Bars
    work: Path  # holds a folder for each step
    open_model: Callable[[Path], CachedPredictor]
    original: CachedPredictor
    seed: int
    failures: list[str] = field(default_factory=list)  # for each step that gave no model, a sentence on why

    def model_folder(self, step: str) -> Path:
        """Return the folder in which the step of this name saves its model."""
        return self.work / step / "model"

    def announce(self, train: pl.DataFrame) -> None:
        """Print the steps, each with a rough time that is based on the model's speed on training rows."""
        seconds_a_text = self._seconds_a_text(train)
        heading = "The steps, with the cheapest first."
        if not self.validation.unedited:
            heading += " The repair stops once one is enough."
        say(heading)
        for number, step in enumerate(self.steps, 1):
            seconds = step.texts * step.cost * seconds_a_text
            cost = f", roughly {tqdm.format_interval(seconds)}" if seconds else ""
            settings = f" ({step.settings})" if step.settings else ""
            say(f"  {number}. {STEPS[step.name]}{settings}: {step.texts:,} texts{cost}")

    def run(self) -> list[CandidateModel]:
        """Return the candidates in the order in which they were made."""
        candidates: list[CandidateModel] = []
        for number, step in enumerate(self.steps, 1):
            best = best_candidate(candidates)
            if best and self._can_stop_before(step, best):
                break
            say(f"Step {number}: {STEPS[step.name]}.")
            try:
                candidates.append(self._make_candidate(step, best))
            except FAILURES as error:
                self.failures.append(failure_sentence(step.name, error))
                say(f"  {printable(self.failures[-1])}")
        return candidates

    def _can_stop_before(self, step: Step, best: CandidateModel) -> bool:
        """Return whether the best candidate so far makes this step and all later ones needless."""
        # Few real rows conflict with a cue, so a small gap on them is too unsure to stop at.
        if self.validation.unedited or not best.is_enough:
            return False
        return self.bars.loses_nothing(best.validation) or step.name not in MAIN_STEPS

    def _make_candidate(self, step: Step, best: CandidateModel | None) -> CandidateModel:
        """Run the step, and score its model as it was saved, so the scores are those that a user will get."""

        def open_best() -> CachedPredictor:
            return self.open_model(self.model_folder(best.step)) if best else self.original

        started = time.monotonic()
        folder = self.model_folder(step.name)
        step.make_once(folder, open_best)
        responses = Responses(self.open_model(folder), self.validation.rows, self.seed)
        scores = model_scores(self.validation, responses)
        say(
            f"  On the validation rows: largest gap {scores.largest_gap:.1f}, neutral accuracy "
            f"{value_of(scores.neutral):.1f}%, worst group {value_of(scores.worst_group):.1f}%."
        )
        has_learned_the_task = self.bars.has_learned_the_task(scores, step.is_from_base)
        is_enough = has_learned_the_task and has_no_gap(scores)
        seconds = round(time.monotonic() - started)
        return CandidateModel(step.name, step.settings, seconds, has_learned_the_task, is_enough, scores)

    def _seconds_a_text(self, rows: pl.DataFrame) -> float:
        """Time the original model's inference. Return 0 if it is no network with a head."""
        predictor = self.original.predictor
        if not predictor.has_head:
            return 0
        # The texts are all of about the median length, since texts of like length are batched together.
        texts = sorted(texts_in(rows.head(10 * TIMED_TEXTS)), key=lambda text: len(str(text)))
        texts = texts[len(texts) // 2 :][:TIMED_TEXTS]
        started = time.monotonic()
        predictor.predict(texts)
        return (time.monotonic() - started) / len(texts)


def best_candidate(candidates: Sequence[CandidateModel]) -> CandidateModel | None:
    """Return the winner so far, or None if there is no candidate. A tie goes to the earlier step."""
    return max(candidates, key=_merit, default=None)


def _merit(candidate: CandidateModel) -> tuple[bool, float]:
    """Return the key by which candidates are ranked, where higher is better.

    If every cue is edited, the most accurate of those that are enough wins, or failing that, the one with the
    best worst group. On real rows, one group's accuracy is too noisy to choose by. So neutral F1 less half of
    the gap is used, which is about the score where a cue misleads, or where it helps if that is lower.
    """
    scores = candidate.validation
    if scores.has_unedited_cues:
        return candidate.has_learned_the_task, value_of(scores.neutral_f1) - scores.largest_gap / 2
    return candidate.is_enough, value_of(scores.neutral_f1 if candidate.is_enough else scores.worst_group)


def measure_bars(validation: Evaluation, planner: Planner, seed: int) -> Bars:
    """Score the original model and a bag of words, to set what a candidate must reach."""
    original = Responses(planner.model, validation.rows, seed)
    # The validation rows may lack the training rows' bias, so the original is also tried with it written in.
    biased = _with_training_bias(validation.rows, planner.rows, planner.cues)
    return Bars(
        original=value_of(model_scores(validation, original).neutral_f1),
        with_shortcuts=max(original.f1(validation.rows).value, original.f1(biased).value),
        bag_of_words=_bag_of_words_f1(corrected_rows(planner.shortened_rows, planner.targets), validation),
        chance=100 / len(original.labels),
    )


def _with_training_bias(rows: pl.DataFrame, train: pl.DataFrame, cues: Sequence[EditableCue]) -> pl.DataFrame:
    """Edit the rows so that each cue is as common in each label as it is in the training rows."""
    rates = np.zeros((len(rows), len(cues)))
    for number, cue in enumerate(cues):
        by_label = train.select("label", has_cue=cue.detect(train)).group_by("label").mean()
        rates[:, number] = rows["label"].replace_strict(dict(by_label.rows()), default=0.0)
    return with_cues(rows, cues, np.random.default_rng(0).random(rates.shape) < rates)


def _bag_of_words_f1(train: pl.DataFrame, evaluation: Evaluation) -> float:
    """Train a bag of words, and return its neutral F1 in percent."""
    train = train.sample(min(len(train), BAG_OF_WORDS_ROWS), seed=0)
    rows = evaluation.neutral
    texts = [[*train[name], *rows[name]] for name in ("text", "text_pair") if not train[name].has_nulls()]
    features = word_features(*texts)
    answers = predict_from_words(features[: len(train)], train["label"].to_numpy(), features[len(train) :])
    labels = evaluation.rows["label"].unique().sort().to_list()
    f1 = f1_score(
        rows["label"], answers, labels=labels, average="macro", sample_weight=np.array(rows["weight"])
    )
    return 100 * float(f1)


def say(line: str) -> None:
    """Print a line of progress on stderr, which leaves stdout to the result."""
    print(line, file=sys.stderr, flush=True)
