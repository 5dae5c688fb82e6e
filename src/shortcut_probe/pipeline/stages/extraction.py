"""Running a classifier over rows, from disk to disk: memory does not grow with rows or snapshots."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from shortcut_probe.errors import UserError
from shortcut_probe.models.fast.classifier import Classifier, Layers
from shortcut_probe.models.tokenizing import Texts, Tokens
from shortcut_probe.pipeline.store.arrays import predictions_writer, states_writer
from shortcut_probe.progress import progress_bar

CHUNK_ROWS = 1024
TEXTS = ("text", "text_pair")


@dataclass(frozen=True)
class Inference:
    """Rows, and which of their states to keep. The inferences that keep any must keep the same layers."""

    rows: pl.LazyFrame
    layers: Layers = "none"
    pooling: str = "mean"


@dataclass(frozen=True)
class Extraction:
    name: str
    classifier: Classifier
    tokenize: Callable[[Sequence[Texts]], list[Tokens]]
    inferences: Sequence[Inference]
    as_bf16: bool = False  # how the states are stored
    is_quiet: bool = False

    def write(
        self, folder: Path, steps: Sequence[int], load: Callable[[int], None] = lambda step: None
    ) -> None:
        """`load(step)` puts that step's weights into the classifier."""
        sizes = [inference.rows.select(pl.len()).collect().item() for inference in self.inferences]
        with (
            predictions_writer(folder) as add_predictions,
            progress_bar(self.name, len(steps) * sum(sizes), "row", hidden=self.is_quiet) as bar,
        ):
            for step in steps:
                load(step)
                with states_writer(folder, step, self.as_bf16) as add_states:
                    for inference, rows in self._chunks(sizes):
                        add_predictions(self._infer(inference, rows, step, add_states))
                        bar.update(len(rows))

    def _chunks(self, sizes: Sequence[int]) -> Iterable[tuple[Inference, pl.DataFrame]]:
        for inference, size in zip(self.inferences, sizes, strict=True):
            for start in range(0, size, CHUNK_ROWS):
                yield inference, inference.rows.slice(start, CHUNK_ROWS).collect()

    def _infer(
        self, inference: Inference, rows: pl.DataFrame, step: int, add_states: Callable[[np.ndarray], int]
    ) -> pl.DataFrame:
        """Each distinct text runs once: views and probe designs share many of theirs."""
        texts = rows.select(TEXTS).rows()
        distinct = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        numbers = np.array([distinct[text] for text in texts])
        tokens = self.tokenize(list(distinct))
        logits, states = self.classifier.predict(tokens, inference.layers, inference.pooling)
        if not (np.isfinite(logits).all() and np.isfinite(states).all()):
            raise UserError(
                f"The model's output at step {step} is NaN or infinite. "
                "Lower training.learning_rate, or set `precision: fp32`."
            )
        return rows.drop(TEXTS).with_columns(
            step=pl.lit(step, pl.Int64),
            tokens=pl.Series(np.array([len(example) for example in tokens])[numbers]),
            logits=pl.Series(logits[numbers]),
            prediction=pl.Series(logits.argmax(1)[numbers]),
            state_row=pl.Series(add_states(states) + numbers) if states.size else pl.lit(None, pl.Int64),
        )
