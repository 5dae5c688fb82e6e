"""What the audit needs of a model, whatever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shortcut_probe.models.tokenizing import Texts, Tokenizing


@dataclass(frozen=True)
class Predictions:
    """Each array has a row for each text. What a predictor cannot give has no columns."""

    logits: np.ndarray  # [texts, labels]
    truncated: np.ndarray  # a mask of the texts that reach the model's limit
    states: np.ndarray  # [texts, features]: what the encoder hands to the head
    head_features: np.ndarray  # [texts, features]: what enters the head's last linear layer

    def __getitem__(self, rows: Any) -> "Predictions":
        return Predictions(*(array[rows] for array in vars(self).values()))

    @staticmethod
    def of(logits: np.ndarray, truncated: np.ndarray | None = None) -> "Predictions":
        mask = np.zeros(len(logits), dtype=bool) if truncated is None else truncated
        return Predictions(logits.astype(np.float32), mask, *np.zeros((2, len(logits), 0), dtype=np.float32))

    @staticmethod
    def joined(parts: Sequence["Predictions"]) -> "Predictions":
        return Predictions(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


class Predictor(ABC):
    """Labels and `predict` are enough to test reliance. States and a replaceable head are optional."""

    labels: list[str]
    batch_size = 256  # texts in one call of `predict`, after which the answers are stored
    is_hashed = True  # whether `identity` covers all that decides the answers. If not, they are spot-checked.
    has_both_outputs = False  # whether its answers and its probabilities come from different methods
    source: str | None = None  # the hash of a function's file
    failed: Collection[Texts] = ()  # the texts that got no answer
    has_states = has_head = has_bias = False
    tokenizing: Tokenizing | None = None  # if it is known how much of a text the model sees
    checkpoint: str | None = None  # the folder or hub id, if it is a classifier that a study can train
    opening_notes: Sequence[str] = ()  # what was decided for the user when the model was opened

    @abstractmethod
    def predict(self, texts: Sequence[Texts]) -> Predictions: ...

    @abstractmethod
    def identity(self) -> Any:
        """What decides the answers, as plain values."""

    def is_answer(self, answer: Predictions) -> bool:
        """False for one that names no label. It may be a failure, so it is never stored."""
        return True

    def is_edit(self, text: Texts) -> bool:
        """Return whether the text is known to be in none of the user's files."""
        return False

    def notes(self) -> list[str]:
        """What the user should know about how the answers were read."""
        return []

    def with_all_layers(self) -> "Predictor":
        """Its states are [texts, layers, features]: each layer's mean over tokens."""
        raise NotImplementedError

    def save_with_head(self, weights: np.ndarray, bias: np.ndarray, folder: Path) -> None:
        """Save a copy whose last linear layer has these weights [labels, features] and bias [labels]."""
        raise NotImplementedError
