"""The loss log, and the stop for a run that has diverged."""

import math
from collections.abc import Callable

import torch

from shortcut_probe.errors import UserError

COLUMNS = ("task_loss", "penalty", "gradient_norm")


class Diverged(UserError):
    def __init__(self, step: int) -> None:
        super().__init__(
            f"Training diverged: the loss or its gradient was NaN or infinite at step {step}. "
            "Lower training.learning_rate, or set `precision: fp32`."
        )


class Monitor:
    """Keeps values on the device until `flush`, because reading one makes the host wait for a GPU."""

    def __init__(
        self, history: list[list[float]], track: Callable[[int, dict[str, float]], None] | None = None
    ) -> None:
        self.history = history  # COLUMNS, for each step so far
        self._track = track
        self._unread: list[torch.Tensor] = []

    def add(self, losses: torch.Tensor, gradient_norm: torch.Tensor) -> None:
        self._unread.append(torch.cat([losses, gradient_norm[None]]))

    def flush(self) -> None:
        for values in torch.stack(self._unread).tolist() if self._unread else []:
            self.history.append(values)
            if self._track:
                self._track(len(self.history), dict(zip(COLUMNS, values, strict=True)))
            if not all(map(math.isfinite, values)):
                raise Diverged(len(self.history))
        self._unread.clear()
