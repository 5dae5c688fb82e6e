"""Trying the steps in turn, and choosing among their models on the validation rows."""

import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from shortcut_probe.effects.responses import Responses
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairing.evaluation import Evaluation
from shortcut_probe.repairing.options import STEPS
from shortcut_probe.repairing.result import CandidateModel
from shortcut_probe.repairing.scores import ModelScores
from shortcut_probe.repairing.steps import Step, StepFailed
from shortcut_probe.repairing.verdicts import Bars, has_no_gap, largest_gap, value
from shortcut_probe.report.results import printable
from shortcut_probe.training.monitor import Diverged

FIRST_STEPS = ("head", "continue", "base")  # the others are for when these leave a gap


@dataclass(frozen=True)
class StepSearch:
    steps: Sequence[Step]
    validation: Evaluation
    bars: Bars
    work: Path
    open_model: Callable[[Path], CachedPredictor]
    original: CachedPredictor
    seed: int
    failures: list[str] = field(default_factory=list)  # for each step that gave no model, a sentence on why

    def folder(self, step: str) -> Path:
        return self.work / step / "model"

    def announce(self, seconds_a_text: float | None) -> None:
        say(
            "The steps, from cheap to dear."
            + " The repair stops once one is enough." * (not self.validation.unedited)
        )
        for number, step in enumerate(self.steps, 1):
            cost = f", roughly {tqdm.format_interval(step.work * seconds_a_text)}" if seconds_a_text else ""
            settings = f" ({step.settings})" if step.settings else ""
            say(f"  {number}. {STEPS[step.name]}{settings}: {step.texts:,} texts{cost}")

    def run(self) -> list[CandidateModel]:
        tried: list[CandidateModel] = []
        for number, step in enumerate(self.steps, 1):
            best = best_of(tried)
            # Few real rows conflict with a cue, so a small gap on them is too unsure to stop at.
            if (
                best
                and not self.validation.unedited
                and best.is_enough
                and (self.bars.loses_nothing(best.validation) or step.name not in FIRST_STEPS)
            ):
                break
            say(f"Step {number}: {STEPS[step.name]}.")
            try:
                tried.append(candidate := self._try(step, best))
            except Diverged:
                self._record_failure(step, "training diverged, and a lower --learning-rate may help")
                continue
            except StepFailed as error:
                self._record_failure(step, str(error))
                continue
            scores = candidate.validation
            say(
                f"  On the validation rows: largest gap {largest_gap(scores):.1f}, neutral accuracy "
                f"{value(scores.neutral):.1f}%, worst group {value(scores.worst_group):.1f}%."
            )
        return tried

    def _record_failure(self, step: Step, cause: str) -> None:
        sentence = f"The step '{step.name}' gave no model: {cause.rstrip('.')}."
        self.failures.append(sentence)
        say(f"  {printable(sentence)}")

    def _try(self, step: Step, best: CandidateModel | None) -> CandidateModel:
        """It is scored as it was saved, so the scores are those that its user will get."""
        folder, started = self.folder(step.name), time.monotonic()
        if not folder.exists():
            shutil.rmtree(partial := folder.with_name("partial"), ignore_errors=True)
            step.make(
                partial,
                folder.with_name("training"),
                lambda: self.open_model(self.folder(best.step)) if best else self.original,
            )
            partial.rename(folder)
            shutil.rmtree(folder.with_name("training"), ignore_errors=True)
        scores = ModelScores.of(
            self.validation, Responses(self.open_model(folder), self.validation.rows, self.seed)
        )
        is_sound = self.bars.has_learned_the_task(scores, step.is_from_base)
        seconds = round(time.monotonic() - started)
        return CandidateModel(
            step.name, step.settings, seconds, is_sound, is_sound and has_no_gap(scores), scores
        )


def best_of(candidates: Sequence[CandidateModel]) -> CandidateModel | None:
    """For edits: of those that are enough, the most accurate. If none is, that with the best worst group."""

    def merit(candidate: CandidateModel) -> tuple[bool, float]:
        scores = candidate.validation
        if not all(cue.edited for cue in scores.cues):
            # Accuracy where a cue misleads, or where it helps if that is lower. One group's is too noisy.
            return candidate.has_learned_the_task, value(scores.neutral_f1) - largest_gap(scores) / 2
        return candidate.is_enough, value(scores.neutral_f1 if candidate.is_enough else scores.worst_group)

    return max(candidates, key=merit, default=None)


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
