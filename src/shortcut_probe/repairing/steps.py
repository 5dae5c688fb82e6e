"""What every way of making a candidate shares, and the ways for a scikit-learn model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import polars as pl

from shortcut_probe.cues.redrawing import cue_values, redrawn
from shortcut_probe.effects.asking import texts_in
from shortcut_probe.effects.contrasts import Target, editable
from shortcut_probe.effects.editing import with_room
from shortcut_probe.errors import UserError, first_line, listed
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairing.corrected import corrected, subsampled, weights_of
from shortcut_probe.repairing.folder import PIPELINE
from shortcut_probe.repairing.grouping import covariates, group_cues
from shortcut_probe.repairing.pipelines import Refittable
from shortcut_probe.repairing.pseudo_labels import MAX_ROWS, pseudo_labels
from shortcut_probe.repairing.splits import RepairRows

# Its arguments: a folder for the model, one to resume from, and a way to open the best model so far.
Make = Callable[[Path, Path, Callable[[], CachedPredictor]], None]


@dataclass(frozen=True)
class Step:
    name: str  # a key of STEPS
    make: Make
    texts: int  # that it runs the model on
    work: float  # the same, in passes of inference through the user's model
    is_from_base: bool = False
    settings: str = ""
    is_default: bool = True


@dataclass
class Planner:
    """As it stands, it is that of a model which we cannot train."""

    model: CachedPredictor
    parts: RepairRows
    labels: list[str]
    targets: Sequence[Target]

    def __post_init__(self) -> None:
        self.rows, self.cues, self.groups = self.parts.train, editable(self.targets), group_cues(self.targets)
        self.production = self.parts.production.head(MAX_ROWS if self.groups else 0)

    def steps(self, named: Sequence[str]) -> list[Step]:
        """Those that apply to this model and these cues."""
        steps = [step for step in self._possible() if (step.name in named if named else step.is_default)]
        missing = sorted(set(self.labels) - set(self.rows["label"]))
        if steps and missing:
            raise UserError(
                f"No row that the repair can train on has the model's label {listed(map(repr, missing), 5)}, "
                "so a new model would never give it. Give --train rows of every label that the model has."
            )
        return steps

    def _possible(self) -> Iterator[Step]:
        yield from ()

    @cached_property
    def seen_rows(self) -> pl.DataFrame:
        """Cut so that no edit falls outside what the model sees."""
        rows = self.rows
        for cue in self.cues:
            rows = with_room(cue, rows, self.model.predictor)
        return rows

    def _resampled(self, rows: pl.DataFrame) -> pl.DataFrame:
        """So that the groups say nothing about the label. No text is edited."""
        return corrected(rows, [target for target in self.targets if not target.is_edited])

    def _pseudo_labelled(self, teacher: CachedPredictor) -> pl.DataFrame:
        groups = cue_values(self.production, self.groups)
        return self.production.with_columns(pseudo_labels(self._scores(teacher), groups, self.labels))

    def _scores(self, teacher: CachedPredictor) -> np.ndarray:
        logits = teacher.predict(texts_in(self.production), "Labelling production's text").logits
        return logits[:, [teacher.predictor.labels.index(label) for label in self.labels]]


@dataclass
class PipelinePlanner(Planner):
    pipeline: Refittable

    def _possible(self) -> Iterator[Step]:
        can_adjust = bool(self.groups) and self.pipeline.is_linear
        if can_adjust:
            yield self._step("adjust", self._adjusted)
        yield self._step("refit", self._balanced, is_default=not can_adjust)
        if self.groups:
            yield self._step("subsample", self._subsampled, is_default=not can_adjust)
        if len(self.production):
            yield self._step("production", self._adjusted if can_adjust else self._balanced)

    def _step(self, name: str, fit: Callable[[pl.DataFrame], Any], is_default: bool = True) -> Step:
        added = self.production if name == "production" else self.production.clear()

        def make(folder: Path, work: Path, best: Callable[[], CachedPredictor]) -> None:
            rows = self._pseudo_labelled(best()) if len(added) else added
            try:
                model = fit(rows)
                fault = self._fault_of(model)
            except Exception as error:  # it runs the user's own classes
                raise StepFailed(f"fitting failed ({type(error).__name__}: {first_line(error)}).") from error
            if fault:
                raise StepFailed(fault)
            folder.mkdir(parents=True)
            joblib.dump(model, folder / PIPELINE)

        texts = len(self.rows) + len(added)
        return Step(name, make, texts, texts, is_from_base=True, is_default=is_default)

    @cached_property
    def _held_out(self) -> pl.DataFrame:
        """Rows on which to tell two fits apart. Both may know their training rows by heart."""
        return redrawn(self.parts.validation, self.cues)

    def _fault_of(self, model: Any) -> str | None:
        """Return why a newly fitted model cannot be a candidate, or None if it can."""
        original = self.pipeline.model
        if lost := sorted({*map(str, original.classes_)} - {*map(str, model.classes_)}):
            return f"the new fit lost the label {listed(map(repr, lost), 5)}, which may need more rows"
        if self.pipeline.are_alike(model, original, self._held_out):
            return "fitting it again changed none of its scores, as when its classifier is frozen"
        return None

    def _joined(self, rows: pl.DataFrame, added: pl.DataFrame) -> pl.DataFrame:
        return redrawn(pl.concat([rows, added], how="diagonal_relaxed"), self.cues)

    def _adjusted(self, added: pl.DataFrame) -> Any:
        rows = self._joined(self.rows, added)
        return self.pipeline.adjusted(rows, covariates(self.rows, self.groups), self.rows)

    def _balanced(self, added: pl.DataFrame) -> Any:
        if self.groups:
            weights = np.r_[weights_of(self.rows, self.targets), np.ones(len(added))]
            model = self.pipeline.weighted(self._joined(self.rows, added), weights, self._held_out)
            if model is not None:
                return model
        return self.pipeline.fitted(self._joined(self._resampled(self.rows), added))

    def _subsampled(self, added: pl.DataFrame) -> Any:
        return self.pipeline.fitted(self._joined(self.rows[subsampled(self.rows, self.targets)], added))

    def _scores(self, teacher: CachedPredictor) -> np.ndarray:
        margins = self.pipeline.scores(vars(teacher.predictor)["model"], self.production, self.labels)
        return super()._scores(teacher) if margins is None else margins


class StepFailed(UserError):
    """One step gave no model, though the others may. The message is the cause, as the end of a sentence."""
