"""What a fine-tuning run is given."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shortcut_probe.models.tokenizing import Tokens

if TYPE_CHECKING:
    from shortcut_probe.models.fast.classifier import Classifier


@dataclass(frozen=True)
class Examples:
    tokens: list[Tokens]
    labels: np.ndarray
    attributes: np.ndarray | None = None  # a pool's shortcut attribute, or a training row's cue
    concepts: np.ndarray | None = None  # in a pool, the side of the cue that the label is on
    # The rows come this many times over, with the cue written in another way each time.
    forms: int = field(default=1, kw_only=True)


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    accumulation: int
    learning_rate: float
    decay: str
    weight_decay: float
    clip_norm: float
    lora: int = 0  # the rank. With 0, every weight is trained.
    warmup: float = 0  # the share of the steps over which the rate rises

    def plan(self, rows: int, seed: int) -> list[list[np.ndarray]]:
        """For each optimiser step, the rows of each of its batches."""
        rng = np.random.default_rng(seed)
        steps = []
        for _ in range(self.epochs):
            batches = np.split(rng.permutation(rows), range(self.batch_size, rows, self.batch_size))
            steps += [batches[i : i + self.accumulation] for i in range(0, len(batches), self.accumulation)]
        return steps

    def rate(self, step: int, steps: int) -> float:
        rise = min(1, (step + 1) / max(1, self.warmup * steps))
        return rise * self.learning_rate * (1 - step / steps if self.decay == "linear" else 1)


@dataclass(frozen=True)
class Run:
    name: str
    new_classifier: Callable[[], "Classifier"]  # the pretrained weights, the same on every call
    train: Examples
    pools: Mapping[str, Examples]  # by probe design
    schedule: Schedule
    seed: int
    work: Path  # outlives a failed job, so that the next attempt can go on from it
    save_every_seconds: float = math.inf
    deadline: float = math.inf  # by time.monotonic. After it, the state is saved and `at_deadline` is called.
    at_deadline: Callable[[], None] = lambda: None
    track: Callable[[int, dict[str, float]], None] | None = None  # is given each step's losses
