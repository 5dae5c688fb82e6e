"""What all steps of a repair share, whatever the kind of model.

A *step* is one way of making a candidate model, and a *planner* lists the steps that suit a model and its
cues. Some cues can be edited into and out of a text. The others, such as a topic, sort the rows into
*groups*.
"""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

from shortcut_probe.cues.redrawing import cue_values
from shortcut_probe.effects.contrasts import Target, editable_cues
from shortcut_probe.effects.editing import with_room_for
from shortcut_probe.effects.scored import texts_in
from shortcut_probe.errors import UserError, listed
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.repairing.groups import group_cues
from shortcut_probe.repairing.splits import RepairRows
from shortcut_probe.stats import systematic_sample
from shortcut_probe.training.run import Diverged

MAX_PRODUCTION_ROWS = 2000  # that get pseudo-labels. The work of assigning those grows with the cube of this.

OpenBest = Callable[[], CachedPredictor]  # opens the best candidate so far, or else the original model


class StepFailed(UserError):
    """One step gave no model, though the others may. The message is the cause, as the end of a sentence."""


FAILURES = (StepFailed, Diverged)  # the errors that end one step, and not the repair


def failure_sentence(step: str, error: UserError) -> str:
    """Say why the step of this name gave no model."""
    is_diverged = isinstance(error, Diverged)
    cause = "training diverged, and a lower --learning-rate may help" if is_diverged else str(error)
    return f"The step '{step}' gave no model: {cause.rstrip('.')}."


@dataclass(frozen=True)
class Step:
    """One way of making a candidate model, with what the user is told about it beforehand."""

    name: str  # a key of STEPS
    # This saves the model in the first folder. It may keep checkpoints in the second, to resume from.
    make: Callable[[Path, Path, OpenBest], None]
    texts: int  # how many texts it runs a model on
    is_from_base: bool = False  # whether it trains afresh, and not on from the user's weights
    settings: str = ""  # of its training, in words
    is_default: bool = True  # whether it runs without being named in --steps
    cost: float = 1  # of each text, as a multiple of inference through the user's model

    def make_once(self, folder: Path, open_best: OpenBest) -> None:
        """Save the step's model in the folder, unless it is there already. Its parent is the step's own."""
        if folder.exists():
            return
        # The folder gets its name only when it is whole, so an interrupted step runs again.
        unfinished = folder.with_name("partial")
        checkpoints = folder.with_name("training")
        shutil.rmtree(unfinished, ignore_errors=True)
        self.make(unfinished, checkpoints, open_best)
        unfinished.rename(folder)
        shutil.rmtree(checkpoints, ignore_errors=True)


@dataclass
class Planner(ABC):
    """Lists the steps for one kind of model, and prepares the rows that they train on."""

    model: CachedPredictor
    parts: RepairRows
    labels: list[str]  # the model's, in its own order
    targets: Sequence[Target]

    # How this kind of model is trained on production's labels.
    label_steps: ClassVar[Sequence[str]]  # those that run by default
    copies_of_a_label: ClassVar[int]  # how often a labelled row is shown, if it gets extra weight
    most_replayed_rows: ClassVar[int | None]  # of the training rows, or None if all are needed
    most_taught_rows: ClassVar[int]  # of production's texts that get guessed labels

    def __post_init__(self) -> None:
        self.rows = self.parts.train
        self.cues = editable_cues(self.targets)
        self.group_cues = group_cues(self.targets)
        # Production's text helps only against groups, since edits already give all the rows that are needed.
        self.production = self.parts.production.head(MAX_PRODUCTION_ROWS if self.group_cues else 0)

    def steps(self, named: Sequence[str]) -> list[Step]:
        """Return the possible steps that the user has named, or the default ones if they have named none."""
        steps = [
            step for step in self._possible_steps() if (step.name in named if named else step.is_default)
        ]
        if steps:
            self.require_every_label()
        return steps

    def require_every_label(self) -> None:
        """Refuse training rows that lack one of the model's labels."""
        missing = sorted(set(self.labels) - set(self.rows["label"]))
        if missing:
            raise UserError(
                f"No row that the repair can train on has the model's label {listed(map(repr, missing), 5)}, "
                "so a new model would never give it. Give --train rows of every label that the model has."
            )

    @abstractmethod
    def step_with(self, name: str, train: pl.DataFrame, added: pl.DataFrame) -> Step:
        """Return a step that trains on these training rows and on rows from production, without the cues."""

    @abstractmethod
    def _possible_steps(self) -> Iterator[Step]:
        """Yield every step that suits this model and these cues, in the order in which to try them."""

    @cached_property
    def shortened_rows(self) -> pl.DataFrame:
        """The training rows, cut so that no edit falls beyond the model's limit on tokens."""
        rows = self.rows
        for cue in self.cues:
            rows = with_room_for(cue, rows, self.model.predictor)
        return rows

    def _pseudo_labelled(self, teacher: CachedPredictor) -> pl.DataFrame:
        """Return production's rows with the teacher's labels, corrected so as not to follow the groups."""
        groups = cue_values(self.production, self.group_cues)
        return self.production.with_columns(pseudo_labels(self._teacher_scores(teacher), groups, self.labels))

    def _teacher_scores(self, teacher: CachedPredictor) -> np.ndarray:
        """Return the teacher's score for each label of each of production's rows, as [rows, labels]."""
        return self.logits(teacher, self.production)

    def logits(self, model: CachedPredictor, rows: pl.DataFrame) -> np.ndarray:
        """Return a model's logits for some of production's rows, as [rows, labels]."""
        logits = model.predict(texts_in(rows), "Labelling production's text").logits
        return logits[:, [model.predictor.labels.index(label) for label in self.labels]]


def pseudo_labels(scores: np.ndarray, groups: np.ndarray, names: Sequence[str]) -> pl.Series:
    """Give each row a label by its `scores` [rows, labels], but with the same shares in every group.

    A model's own answers would teach it what is left of its shortcut. So each group gets a quota of each
    label, by that label's share of all the answers. The quotas are then filled so as to give the highest
    total score, which is an assignment problem.
    """
    labels = scores.argmax(1)
    counts = np.bincount(labels, minlength=len(names)).astype(float)
    rng = np.random.default_rng(0)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        slots = systematic_sample(counts, len(rows), rng)  # one label for each row of the group
        _, slot_of_row = linear_sum_assignment(scores[rows][:, slots], maximize=True)
        labels[rows] = slots[slot_of_row]
    return pl.Series("label", np.array(names)[labels])
