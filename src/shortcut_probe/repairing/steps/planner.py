"""What all steps of a repair share, whatever the kind of model.

A *step* is one way of making a candidate model, and a *planner* lists the steps that suit a model and its
cues. Some cues can be edited into and out of a text. The others, such as a topic, sort the rows into
*groups*.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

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

MAX_PRODUCTION_ROWS = 2000  # that get pseudo-labels. The work of assigning those grows with the cube of this.

OpenBest = Callable[[], CachedPredictor]  # opens the best candidate so far, or else the original model


class StepFailed(UserError):
    """One step gave no model, though the others may. The message is the cause, as the end of a sentence."""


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


@dataclass
class Planner(ABC):
    """Lists the steps for one kind of model, and prepares the rows that they train on."""

    model: CachedPredictor
    parts: RepairRows
    labels: list[str]  # the model's, in its own order
    targets: Sequence[Target]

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
        missing = sorted(set(self.labels) - set(self.rows["label"]))
        if steps and missing:
            raise UserError(
                f"No row that the repair can train on has the model's label {listed(map(repr, missing), 5)}, "
                "so a new model would never give it. Give --train rows of every label that the model has."
            )
        return steps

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
        logits = teacher.predict(texts_in(self.production), "Labelling production's text").logits
        return logits[:, [teacher.predictor.labels.index(label) for label in self.labels]]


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
