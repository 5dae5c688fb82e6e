"""Just Train Twice: train briefly, then start again with more weight on the rows that it got wrong."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from shortcut_probe.files import read_json, write_json
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Run


class JustTrainTwice(Method):
    def __init__(self, run: Run, first_epochs: int, upweight: float) -> None:
        super().__init__(run)
        self.first_epochs, self.upweight = first_epochs, upweight

    def prepare(self) -> None:
        saved = self.run.work / "errors.json"
        if not saved.exists():
            write_json(saved, self._first_errors())
        self.is_error = np.isin(np.arange(len(self.run.train.labels)), read_json(saved))

    def row_weights(self, rows: np.ndarray) -> torch.Tensor:
        return self.tensor(np.where(self.is_error[rows], self.upweight, 1))

    def facts(self) -> dict[str, Any]:
        return {"error_set": int(self.is_error.sum())}

    def _first_errors(self) -> list[int]:
        first = replace(
            self.run,
            name=f"{self.run.name} (first pass)",
            schedule=replace(self.run.schedule, epochs=self.first_epochs),
            work=self.run.work / "first_pass",
            track=None,
        )
        classifier, _ = train(Method(first))
        logits, _ = classifier.predict(first.train.tokens)
        return np.flatnonzero(logits.argmax(1) != first.train.labels).tolist()
