"""The inputs of one fine-tuning run: its rows, its schedule and its model.

A study's `finetune` stage and `repair` each build a `Run`, wrap it in a `Method`, and pass that to
`loop.train`. A *cue* is the feature of a text that could serve as a shortcut. A *pool* is a small set of
extra rows in which the cue is independent of the label.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shortcut_probe.errors import UserError
from shortcut_probe.models.tokenizing import Tokens

if TYPE_CHECKING:
    from shortcut_probe.models.fast.classifier import Classifier

# For each optimiser step, the row indices of each of its batches.
StepPlan = list[list[np.ndarray]]
# Receives a step's number and its losses by name, and passes them to a tool such as TensorBoard.
Tracker = Callable[[int, dict[str, float]], None]


@dataclass(frozen=True)
class Examples:
    """Tokenised rows with their labels. Every array is [rows], and is None if the method does not need it."""

    tokens: list[Tokens]
    labels: np.ndarray  # class numbers
    attributes: np.ndarray | None = None  # a training row's value of the cue, or a pool row's as 0 or 1
    concepts: np.ndarray | None = None  # in a pool, the label as 0 or 1: the value of the cue it goes with
    # A *form* of a row is its text with the cue written in one way. If there are several, all rows come in
    # their first form, then all in their second form, and so on.
    forms: int = field(default=1, kw_only=True)


@dataclass(frozen=True)
class Schedule:
    """The hyperparameters of a run, which AdamW optimises."""

    epochs: int
    batch_size: int
    accumulation: int  # batches in one optimiser step
    learning_rate: float
    decay: str  # "linear" lowers the learning rate to zero, and "none" keeps it
    weight_decay: float
    clip_norm: float  # the largest norm of the gradient
    lora: int = 0  # the rank of LoRA. With 0, every weight is trained.
    warmup: float = 0  # the share of the steps, from 0 to 1, over which the learning rate rises

    def plan(self, rows: int, seed: int) -> StepPlan:
        """Shuffle the row indices anew for each epoch, and cut them into batches and optimiser steps.

        No row is dropped, so an epoch's last batch and last step may be small.
        """
        rng = np.random.default_rng(seed)
        steps = []
        for _ in range(self.epochs):
            batches = np.split(rng.permutation(rows), range(self.batch_size, rows, self.batch_size))
            for start in range(0, len(batches), self.accumulation):
                steps.append(batches[start : start + self.accumulation])
        return steps

    def rate(self, step: int, steps: int) -> float:
        """Return the learning rate of `step`, which counts from 0, in a run of `steps` optimiser steps."""
        warmup_factor = min(1, (step + 1) / max(1, self.warmup * steps))
        decay_factor = 1 - step / steps if self.decay == "linear" else 1
        return warmup_factor * self.learning_rate * decay_factor


@dataclass(frozen=True)
class Run:
    """Everything that the loop needs to fine-tune one model. A method's hooks reach it as `self.run`."""

    name: str  # shown on the progress bar and in the log
    new_classifier: Callable[[], "Classifier"]  # loads the starting weights, the same on every call
    train: Examples
    pools: Mapping[str, Examples]  # by probe design, such as "crossed"; empty unless the method needs a pool
    schedule: Schedule
    seed: int
    work: Path  # a folder that outlives a failed job, so that the next attempt can resume from it
    save_every_seconds: float = math.inf  # how often the state to resume from is saved
    # After this time, by `time.monotonic`, the state is saved and `at_deadline` is called once. A cluster job
    # uses this to queue itself again before its time runs out.
    deadline: float = math.inf
    at_deadline: Callable[[], None] = lambda: None
    track: Tracker | None = None


class Diverged(UserError):
    """A run's loss, gradient or hidden states are no longer finite."""

    def __init__(self, step: int) -> None:
        super().__init__(
            f"Training diverged: the loss or its gradient was NaN or infinite at step {step}. "
            "Lower training.learning_rate, or set `precision: fp32`."
        )
