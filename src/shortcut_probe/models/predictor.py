"""The interface through which an audit or a repair uses a model, whatever kind of model it is.

A model's "answer" for a text is one row of `Predictions`. The implementations are in backends/.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from shortcut_probe.models.tokenizing import Texts, Tokenizing


@dataclass(frozen=True)
class Predictions:
    """A model's answers, as arrays with one row for each text.

    An array that the model cannot give has no columns. The fields' names are also the names of the arrays
    in stored answers.
    """

    logits: np.ndarray  # [texts, labels]
    truncated: np.ndarray  # [texts]: whether the text reaches the model's limit on tokens
    states: np.ndarray  # [texts, features]: what the encoder hands to the head
    head_features: np.ndarray  # [texts, features]: what enters the head's last linear layer

    def __getitem__(self, rows: Any) -> "Predictions":
        return Predictions(*(array[rows] for array in vars(self).values()))

    @staticmethod
    def from_logits(logits: np.ndarray, truncated: np.ndarray | None = None) -> "Predictions":
        """Return the answers of a model that gives no hidden states. By default, no text was truncated."""
        if truncated is None:
            truncated = np.zeros(len(logits), dtype=bool)
        no_features = np.zeros((len(logits), 0), dtype=np.float32)
        return Predictions(logits.astype(np.float32), truncated, no_features, no_features)

    @staticmethod
    def joined(parts: Sequence["Predictions"]) -> "Predictions":
        """Return the rows of all the parts, one part after another."""
        arrays_by_field = zip(*(vars(part).values() for part in parts), strict=True)
        return Predictions(*map(np.concatenate, arrays_by_field))


class Predictor(ABC):
    """A text classifier, as an audit sees it.

    `labels` and `predict` are enough to test whether the model relies on a cue. With hidden states, the audit
    can also locate the cue in the model, and with a replaceable head it can try a new head.
    """

    labels: list[str]  # in the order of the logits' columns
    batch_size = 256  # texts in one call of `predict`. The answers are stored after each call.

    # What the cache of answers needs to know.
    is_hashed = True  # whether `identity` covers all that decides the answers. If not, they are spot-checked.
    has_both_outputs = False  # whether the model's label and its probabilities come from different methods
    source: str | None = None  # the hash of the file that holds a function or a pickle
    failed: Collection[Texts] = ()  # the texts that got no answer

    # What the model offers beyond logits.
    has_states = False  # whether its answers hold hidden states, and `with_all_layers` works
    has_head = False  # whether `save_with_head` works
    has_bias = False  # whether the head's last linear layer has a bias
    tokenizing: Tokenizing | None = None  # None if it is not known how much of a text the model sees
    checkpoint: str | None = None  # the folder or hub id, if it is a classifier that a study can train

    opening_notes: Sequence[str] = ()  # what was decided for the user when the model was opened

    @abstractmethod
    def predict(self, texts: Sequence[Texts]) -> Predictions:
        """Return the model's answers, in the order of the texts."""

    @abstractmethod
    def identity(self) -> Any:
        """Return what decides the model's answers, as values that JSON can hold.

        The stored answers are found by a hash of this value, so any change to its form discards them.
        """

    def is_answer(self, answer: Predictions) -> bool:
        """Return whether one text's answer names a label. Others may be failures, and are never stored."""
        return True

    def distance(self, first: Predictions, second: Predictions) -> float:
        """Return how far apart two answers for one text are: the largest difference in a probability."""
        return float(np.abs(softmax(first.logits) - softmax(second.logits)).max())

    def is_edit(self, text: Texts) -> bool:
        """Return whether the text is known to be in none of the user's files, so that the audit made it."""
        return False

    def notes(self) -> list[str]:
        """Return sentences that tell the user how the model's answers so far were read."""
        return []

    def with_all_layers(self) -> "Predictor":
        """Return a predictor whose states are [texts, layers, features]: each layer's mean over tokens."""
        raise NotImplementedError

    def save_with_head(self, weights: np.ndarray, bias: np.ndarray, folder: Path) -> None:
        """Save a copy whose last linear layer has these weights [labels, features] and bias [labels]."""
        raise NotImplementedError
