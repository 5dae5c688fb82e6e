"""The state from which an interrupted run goes on."""

import logging
import math
import pickle
import time

import torch
from accelerate.utils import send_to_device

from shortcut_probe.errors import UserError
from shortcut_probe.files import atomic
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.training.method import Method

logger = logging.getLogger(__name__)


class ResumePoint:
    def __init__(self, classifier: Classifier, optimizer: torch.optim.Optimizer, method: Method) -> None:
        self._classifier, self._optimizer, self._method = classifier, optimizer, method
        self._path = method.run.work / "state.pt"
        self._saved_at, self._deadline = time.monotonic(), method.run.deadline

    def restore(self) -> list[list[float]]:
        """Load the saved state, if there is one. Returns the loss log: a row for each step taken."""
        if not self._path.exists():
            return []
        try:
            state = torch.load(self._path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            raise UserError(
                f"{self._path} is damaged. Delete it, and the run starts again from step 0."
            ) from None
        self._classifier.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._method.state = send_to_device(state["method"], self._classifier.hardware.device)
        logger.info("Resuming %s after step %d.", self._method.run.name, len(state["history"]))
        return state["history"]

    def is_due(self) -> bool:
        return time.monotonic() >= min(self._saved_at + self._method.run.save_every_seconds, self._deadline)

    def save(self, history: list[list[float]]) -> None:
        state = {
            "model": self._classifier.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "method": self._method.state,
            "history": history,
        }
        with atomic(self._path) as partial, partial.open("wb") as file:  # so that a full disk says so
            torch.save(state, file)
        self._saved_at = time.monotonic()
        if self._saved_at >= self._deadline:
            self._deadline = math.inf
            self._method.run.at_deadline()
