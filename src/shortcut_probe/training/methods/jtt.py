"""Just Train Twice (JTT), the method with which the entanglement paper compares its regulariser.

A briefly trained model follows the shortcut, so its mistakes are mostly rows on which the shortcut fails. The
method thus finds those rows without being told what the shortcut is.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from shortcut_probe.files import read_json, write_json
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Run


class JustTrainTwice(Method):
    """Trains for `first_epochs`, then starts again with the loss of its mistakes multiplied by `upweight`."""

    def __init__(self, run: Run, first_epochs: int, upweight: float) -> None:
        super().__init__(run)
        self.first_epochs = first_epochs
        self.upweight = upweight

    def prepare(self) -> None:
        """Find the first model's mistakes. They are saved, so that a resumed run does not train it again."""
        errors_file = self.run.work / "errors.json"
        if not errors_file.exists():
            write_json(errors_file, self._first_model_errors())
        all_rows = np.arange(len(self.run.train.labels))
        self.is_error = np.isin(all_rows, read_json(errors_file))

    def row_weights(self, rows: np.ndarray) -> torch.Tensor:
        """Return `upweight` for the rows that the first model got wrong, and 1 for the others."""
        return self.tensor(np.where(self.is_error[rows], self.upweight, 1))

    def facts(self) -> dict[str, Any]:
        """Report how many training rows the first model got wrong."""
        return {"error_set": int(self.is_error.sum())}

    def _first_model_errors(self) -> list[int]:
        """Train a baseline for `first_epochs`, and return the indices of the training rows it gets wrong."""
        first_run = replace(
            self.run,
            name=f"{self.run.name} (first pass)",
            schedule=replace(self.run.schedule, epochs=self.first_epochs),
            work=self.run.work / "first_pass",
            track=None,
        )
        classifier, _ = train(Method(first_run))
        logits, _ = classifier.predict(first_run.train.tokens)
        return np.flatnonzero(logits.argmax(1) != first_run.train.labels).tolist()
