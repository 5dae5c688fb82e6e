"""The steps that repair a scikit-learn model. Each fits it again from the start.

Every step *redraws* the cues that can be edited, which writes each into a random half of every label's rows.
The steps differ in how they deal with the other cues, which sort the rows into *groups*:

- `adjust` gives a linear model the groups as extra features, and drops their weights after the fit.
- `refit` weights or resamples the rows, so that the groups say nothing about the label.
- `subsample` fits on a subset of the rows for which that holds.
- `production` adds production's texts, labelled by the best model so far, to `adjust` or `refit`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import polars as pl

from shortcut_probe.cues.redrawing import redrawn
from shortcut_probe.errors import first_line, listed
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairing.corrected import balanced_subsample, balancing_weights, oversampled
from shortcut_probe.repairing.groups import group_covariates
from shortcut_probe.repairing.options import LABEL_STEPS
from shortcut_probe.repairing.result import PIPELINE
from shortcut_probe.repairing.steps.planner import MAX_PRODUCTION_ROWS, OpenBest, Planner, Step, StepFailed
from shortcut_probe.repairing.steps.refittable import Refittable


@dataclass
class PipelinePlanner(Planner):
    """Plans the steps for a scikit-learn model. Each `_fit_` method takes any rows to add from production."""

    pipeline: Refittable

    label_steps = tuple(LABEL_STEPS)
    copies_of_a_label = 10
    most_replayed_rows = None
    most_taught_rows = MAX_PRODUCTION_ROWS

    def step_with(self, name: str, train: pl.DataFrame, added: pl.DataFrame) -> Step:
        planner = replace(self, parts=replace(self.parts, train=train))
        fit = planner._fit_adjusted if self._can_adjust else planner._fit_balanced
        return planner._step(name, lambda _: fit(added))

    @property
    def _can_adjust(self) -> bool:
        return bool(self.group_cues) and self.pipeline.is_linear

    def _possible_steps(self) -> Iterator[Step]:
        """Against groups, a linear model is adjusted by default. Any other is fitted on balanced rows."""
        can_adjust = self._can_adjust
        if can_adjust:
            yield self._step("adjust", self._fit_adjusted)
        yield self._step("refit", self._fit_balanced, is_default=not can_adjust)
        if self.group_cues:
            yield self._step("subsample", self._fit_subsample, is_default=not can_adjust)
        if len(self.production):
            yield self._step("production", self._fit_adjusted if can_adjust else self._fit_balanced)

    def _step(self, name: str, fit: Callable[[pl.DataFrame], Any], is_default: bool = True) -> Step:
        """Return a step that fits a model with `fit`, checks it, and saves it."""
        added = self.production if name == "production" else self.production.clear()

        def make(folder: Path, _: Path, open_best: OpenBest) -> None:
            labelled = self._pseudo_labelled(open_best()) if len(added) else added
            try:
                model = fit(labelled)
                fault = self._fault_of(model)
            except Exception as error:  # it runs the user's own classes
                raise StepFailed(f"fitting failed ({type(error).__name__}: {first_line(error)}).") from error
            if fault:
                raise StepFailed(fault)
            folder.mkdir(parents=True)
            joblib.dump(model, folder / PIPELINE)

        texts = len(self.rows) + len(added)
        return Step(name, make, texts, is_from_base=True, is_default=is_default)

    @cached_property
    def _held_out(self) -> pl.DataFrame:
        """Rows on which to tell two fits apart. Both may know their training rows by heart."""
        return redrawn(self.parts.validation, self.cues)

    def _fault_of(self, model: Any) -> str | None:
        """Return why a newly fitted model cannot be a candidate, or None if it can."""
        original = self.pipeline.model
        lost = sorted(set(map(str, original.classes_)) - set(map(str, model.classes_)))
        if lost:
            return f"the new fit lost the label {listed(map(repr, lost), 5)}, which may need more rows"
        if self.pipeline.are_alike(model, original, self._held_out):
            return "fitting it again changed none of its scores, as when its classifier is frozen"
        return None

    def _training_rows(self, rows: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
        """Join the two tables, and redraw the editable cues in all of their rows."""
        return redrawn(pl.concat([rows, added], how="diagonal_relaxed"), self.cues)

    def _fit_adjusted(self, added: pl.DataFrame) -> Any:
        covariates = group_covariates(self.rows, self.group_cues)
        return self.pipeline.fit_adjusted(self._training_rows(self.rows, added), covariates, self.rows)

    def _fit_balanced(self, added: pl.DataFrame) -> Any:
        """Fit with weights that balance the groups, or on resampled rows if the model cannot use weights."""
        if self.group_cues:
            weights = np.r_[balancing_weights(self.rows, self.targets), np.ones(len(added))]
            model = self.pipeline.fit_weighted(self._training_rows(self.rows, added), weights, self._held_out)
            if model is not None:
                return model
        return self.pipeline.fit(self._training_rows(oversampled(self.rows, self.targets), added))

    def _fit_subsample(self, added: pl.DataFrame) -> Any:
        kept = balanced_subsample(self.rows, self.targets)
        return self.pipeline.fit(self._training_rows(self.rows[kept], added))

    def _teacher_scores(self, teacher: CachedPredictor) -> np.ndarray:
        """Use the margins of a teacher that has no probabilities, since its bare answers rank no rows."""
        margins = self.pipeline.margins(vars(teacher.predictor)["model"], self.production, self.labels)
        return super()._teacher_scores(teacher) if margins is None else margins
