"""Trying the steps that train on production's labels, and training the chosen one on all of them.

Rows that were drawn at random are trained on, and choose and score the step by cross-validation. Any other
labelled rows are only trained on. A class with too few labels is *scarce*, and is scored on --data instead.
"""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

from shortcut_probe.auditing.reading.inputs import Inputs
from shortcut_probe.auditing.reading.to_label import WEIGHT
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.effects.contrasts import MIN_CELL_ROWS
from shortcut_probe.effects.responses import Responses
from shortcut_probe.effects.scored import score
from shortcut_probe.errors import listed
from shortcut_probe.files import read_json, write_json
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.production.labelling import ProductionLabels
from shortcut_probe.repairing.adapting.figures import (
    MIN_LABELS,
    Adaptation,
    Change,
    change_in_production,
    given_up,
    mean_in_production,
)
from shortcut_probe.repairing.adapting.nested import FOLDS, NestedValidation
from shortcut_probe.repairing.adapting.recipes import Recipes
from shortcut_probe.repairing.choice import say
from shortcut_probe.repairing.criteria import NOTABLE_LOSS
from shortcut_probe.repairing.options import STEPS
from shortcut_probe.repairing.steps.planner import FAILURES, Planner, failure_sentence
from shortcut_probe.stats import share

WITHOUT_LABELS = "none"  # stands among the steps for the model as it is


@dataclass
class Adapter:
    """Adapts one model. A fit whose answers are in the folder `work` is not made again."""

    planner: Planner  # its model is the one to start from, which may have had its cues trained out
    original: CachedPredictor  # the user's model
    inputs: Inputs
    steps: Sequence[str]  # the preferred one first
    work: Path
    open_model: Callable[[Path], CachedPredictor]
    seed: int

    def __post_init__(self) -> None:
        assert self.inputs.production is not None
        self.production = self.inputs.production
        self.sample = self.production.filter(pl.col(WEIGHT) > 0)
        self.labels = ProductionLabels.from_rows(self.sample)
        # Each fold gets its share of each label, and the rows are in a random order already.
        by_label = np.argsort(self.labels.labels, kind="stable")
        self.folds = np.argsort(by_label) % FOLDS
        self.model_folder = self.work / "final" / "model"

    @cached_property
    def labelled(self) -> pl.DataFrame:
        """The rows to train on, with their `fold`. A row that was not drawn at random is in no fold."""
        parts = self.planner.parts
        held_out = pl.concat([parts.validation, parts.test])
        drawn = self.sample.with_columns(fold=self.folds).drop(WEIGHT, "repeats")
        drawn = drawn.join(held_out, TEXT_COLUMNS, "anti", nulls_equal=True, maintain_order="left")
        rows = pl.concat([drawn, parts.train.filter(pl.col("row") < 0)], how="diagonal_relaxed")
        return rows.filter(pl.col("label").is_in(self.planner.labels))

    @cached_property
    def _recipes(self) -> Recipes:
        counts = dict(self.labelled["label"].value_counts().rows())
        scarce = [label for label in self.planner.labels if counts.get(label, 0) < MIN_CELL_ROWS]
        return Recipes(self.planner, self.labelled, self.production, scarce, self.seed)

    def run(self) -> Adaptation:
        """Return the figures. If they name a step, its model is in `model_folder`."""
        self.planner.require_every_label()
        adaptation = Adaptation(self.steps[0], len(self.sample), {})
        if len(self.sample) >= MIN_LABELS:
            say(f"Cross-validating on your {len(self.sample)} labels, with {2 * FOLDS} fits for each step.")
            possible = [step for step in self.steps if self._fits_every_fold(step)]
            adaptation = self._validate([*filter(self._keeps_every_class, possible)])
        if not adaptation.step:
            return adaptation
        say(f"With all the labels: {STEPS[adaptation.step]}.")
        try:
            self._fit(adaptation.step, range(FOLDS), self.model_folder)
        except FAILURES as error:
            self.inputs.notes.append(failure_sentence(adaptation.step, error))
            return Adaptation(None, adaptation.labels, adaptation.tried)
        return replace(adaptation, scarce_classes=self._change_on_scarce_classes())

    def _fits_every_fold(self, step: str) -> bool:
        """Make a step's fits for the cross-validation. If one fails, say why in a note and return False."""
        say(f"Step: {STEPS[step]}.")
        validation = self._validation([step])
        try:
            validation.of_choice()
        except FAILURES as error:
            self.inputs.notes.append(failure_sentence(step, error))
            return False
        accuracy = mean_in_production(self.labels, validation.out_of_fold(step))
        say(f"  Accuracy in production: {accuracy.value:.1f}%.")
        return True

    def _validation(self, steps: Sequence[str]) -> NestedValidation:
        return NestedValidation(
            steps, self._correct, self.folds, self.labels.stands_for * self.labels.repeats
        )

    def _validate(self, steps: Sequence[str]) -> Adaptation:
        """Choose among the steps and the model as it is, and score that choice."""
        labels = self.labels
        validation = self._validation([*steps, WITHOUT_LABELS])
        tried = {step: mean_in_production(labels, validation.out_of_fold(step)) for step in validation.steps}
        step = validation.choice()
        if step == WITHOUT_LABELS:
            return Adaptation(None, len(self.sample), tried)

        after = validation.of_choice()
        overall = change_in_production("all", labels, self._correct_before, after)
        doubling = validation.out_of_fold(step) - validation.with_half_the_labels(step)
        return Adaptation(
            step,
            len(self.sample),
            tried,
            before=overall.before,
            after=overall.after,
            gain=overall.change,
            last_doubling=mean_in_production(labels, doubling, lowest=-1),
            classes=self._class_changes(after),
        )

    def _keeps_every_class(self, step: str) -> bool:
        """Return whether a step keeps the classes, in production or, if they are scarce, on --data."""
        keeps = not given_up(self._class_changes(self._validation([step]).out_of_fold(step)))
        if len(self._scarce_rows):
            fits = [self._answers(step, folds) for folds in combinations(range(FOLDS), FOLDS - 1)]
            losses = self._answers(WITHOUT_LABELS, ()) - np.mean(fits, 0)
            keeps &= 100 * losses[len(self.sample) :].mean() <= NOTABLE_LOSS
        if not keeps:
            self.inputs.notes.append(f"The step '{step}' was dropped, since it loses too much on a class.")
        return keeps

    @cached_property
    def _correct_before(self) -> np.ndarray:
        return score(self.original, self.sample).correct().astype(float)

    def _class_changes(self, correct: np.ndarray) -> tuple[Change, ...]:
        """Compare a model's right answers with the original's, for each class that has enough labels."""
        labels = self.labels
        names, counts = np.unique(labels.labels, return_counts=True)
        return tuple(
            change_in_production(name, labels, self._correct_before, correct, labels.labels == name)
            for name in names[counts >= MIN_CELL_ROWS]
        )

    @cached_property
    def _scarce_rows(self) -> pl.DataFrame:
        """The validation rows of the classes that the labels cannot score."""
        return self.planner.parts.validation.filter(pl.col("label").is_in(self._recipes.scarce_classes))

    def _correct(self, step: str, folds: tuple[int, ...]) -> np.ndarray:
        return self._answers(step, folds)[: len(self.sample)]

    def _answers(self, step: str, folds: tuple[int, ...]) -> np.ndarray:
        """Return 1 for each row that a step gets right once it has been trained on these folds.

        The rows are the drawn ones, and then `_scarce_rows`.
        """
        rows = pl.concat([self.sample, self._scarce_rows], how="diagonal_relaxed")
        if step == WITHOUT_LABELS:
            return score(self.planner.model, rows).correct().astype(float)
        file = self.work / f"{step}-{''.join(map(str, folds))}.json"
        if not file.exists():
            folder = file.with_suffix("") / "model"
            self._fit(step, folds, folder)
            write_json(file, score(self.open_model(folder), rows).correct().tolist())
            shutil.rmtree(folder.parent, ignore_errors=True)
        return np.array(read_json(file), dtype=float)

    def _fit(self, name: str, folds: Sequence[int], folder: Path) -> None:
        """Train a step on the labelled rows of these folds, and on those of no fold."""
        is_known = self.labelled["fold"].is_in([*folds]).fill_null(True).to_numpy()
        self._recipes.step(name, is_known).make_once(folder, lambda: self.planner.model)

    def _change_on_scarce_classes(self) -> Change | None:
        """Score the classes that the labels cannot, on the rows of --data that nothing was trained on."""
        parts = self.planner.parts
        classes = self._recipes.scarce_classes
        rows = pl.concat([parts.validation, parts.test]).filter(pl.col("label").is_in(classes))
        if rows.is_empty():
            return None
        before = Responses(self.original, rows, self.seed)
        after = Responses(self.open_model(self.model_folder), rows, self.seed)
        change = (after.accuracy(rows) - before.accuracy(rows)).estimate()
        return Change(listed(classes, 3), share(before.correct(rows)), share(after.correct(rows)), change)
