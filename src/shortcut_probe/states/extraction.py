"""Running a classifier over named sets of rows."""

import numpy as np
import polars as pl

from shortcut_probe.errors import UserError
from shortcut_probe.models.classifier import Classifier, Layers
from shortcut_probe.models.tokenizing import Tokenizing

INDEX = ("set", "id", "label", "cue", "group", "attribute")


class Extraction:
    """Tokenises once, and runs each distinct text once: views and probe designs share many of theirs."""

    def __init__(
        self, rows: pl.DataFrame, tokenize: Tokenizing, layers: Layers = "none", pooling: str = "mean"
    ) -> None:
        texts = rows.select("text", "text_pair").rows()
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        self._tokens = tokenize(list(numbers))
        self._numbers = np.array([numbers[text] for text in texts])
        self._index = rows.select(INDEX)
        self._layers, self._pooling = layers, pooling

    def run(self, classifier: Classifier, step: int) -> tuple[pl.DataFrame, np.ndarray]:
        """Each row with its logits, and the states of the distinct texts."""
        logits, states = classifier.predict(self._tokens, self._layers, self._pooling)
        if not (np.isfinite(logits).all() and np.isfinite(states).all()):
            raise UserError(
                f"The model's output at step {step} is NaN or infinite. "
                "Lower training.learning_rate, or set `precision: fp32`."
            )
        predictions = self._index.with_columns(
            step=pl.lit(step, pl.Int64),
            logits=pl.Series(logits[self._numbers]),
            prediction=pl.Series(logits.argmax(1)[self._numbers]),
            state_row=pl.lit(None, pl.Int64) if self._layers == "none" else pl.Series(self._numbers),
        )
        return predictions, states
