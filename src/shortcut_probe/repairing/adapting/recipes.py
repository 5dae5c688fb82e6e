"""The rows that each step with labels trains on: the training rows, and some that are added from production.

- `labels` adds each labelled row once.
- `weighted` adds each several times. Unlike a weight, that works with any model.
- `edited` does the same, and edits the training rows until the cues that have moved are as in production.
- `taught` adds the rest of production too, with the labels that a `Teacher` guesses.

A *scarce* class is one of which the user has labelled too few rows to score it. Production's accuracy would
not suffer if a model forgot such a class, so every step keeps its share of the rows as it was in training.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.special import softmax

from shortcut_probe.cues.kinds.topics import SAMPLE_ROWS
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.discovery.clusters import Topics
from shortcut_probe.production.drift import made_like_production
from shortcut_probe.repairing.adapting.teacher import Teacher
from shortcut_probe.repairing.corrected import corrected_rows
from shortcut_probe.repairing.steps.planner import Planner, Step
from shortcut_probe.stats import systematic_sample

MAX_GROWTH = 5  # the rows of scarce classes are shown at most this many times each


@dataclass(frozen=True)
class Recipes:
    """Makes the steps that train on any part of the labelled rows."""

    planner: Planner
    labelled: pl.DataFrame  # rows of production, with labels that the model has
    production: pl.DataFrame  # all its distinct texts, with their counts in `repeats`
    scarce_classes: list[str]
    seed: int

    def step(self, name: str, is_known: np.ndarray) -> Step:
        """Return the step of this name, which trains on the labelled rows in the mask `is_known`."""
        copies = 1 if name == "labels" else self.planner.copies_of_a_label
        parts = [self.labelled.filter(is_known)] * copies
        if name == "taught" and len(self._unlabelled):
            parts.append(self._teacher.taught_rows(is_known))
        added = pl.concat(parts, how="diagonal_relaxed")
        train = self._edited_rows if name == "edited" else self._training_rows
        return self.planner.step_with(name, _with_shares_kept(train, added, self.scarce_classes), added)

    @cached_property
    def _training_rows(self) -> pl.DataFrame:
        return _sample(self.planner.rows, self.planner.most_replayed_rows)

    @cached_property
    def _edited_rows(self) -> pl.DataFrame:
        return made_like_production(self._training_rows, self.production, self.seed)

    @property
    def _unlabelled(self) -> pl.DataFrame:
        """The texts for the teacher. No labelled text is among them, since those score the steps."""
        return self.planner.parts.production.head(self.planner.most_taught_rows)

    @cached_property
    def _teacher(self) -> Teacher:
        planner = self.planner
        topics = Topics(Corpus(planner.rows))
        # A teacher that had learned the shortcuts would pass them on.
        train = _sample(corrected_rows(topics.rows, planner.targets), SAMPLE_ROWS)
        logits = planner.logits(
            planner.model, pl.concat([self.labelled, self._unlabelled], how="diagonal_relaxed")
        )
        return Teacher(
            train, self.labelled, self._unlabelled, softmax(logits, 1), planner.labels, topics.encoder
        )


def _sample(rows: pl.DataFrame, size: int | None) -> pl.DataFrame:
    """Return `size` random rows, with each label in its share. Without a size, return all the rows."""
    if size is None or len(rows) <= size:
        return rows
    by_label = rows.sample(fraction=1, shuffle=True, seed=0).sort("label", maintain_order=True)
    return by_label[systematic_sample(np.ones(len(rows)), size, np.random.default_rng(0))]


def _with_shares_kept(train: pl.DataFrame, added: pl.DataFrame, classes: list[str]) -> pl.DataFrame:
    """Repeat the training rows of these classes, so that the `added` rows do not lower their share."""
    is_scarce = pl.col("label").is_in(classes)
    scarce = train.filter(is_scarce)
    others = len(train) - len(scarce)
    if not (len(scarce) and others):
        return train
    added_scarce = len(added.filter(is_scarce))
    missing = len(scarce) / others * (len(added) - added_scarce) - added_scarce
    count = int(np.clip(missing, 0, (MAX_GROWTH - 1) * len(scarce)))
    return pl.concat([train, scarce[np.arange(count) % len(scarce)]])
