"""The study's own cue, method and metric."""

import numpy as np

from shortcut_probe import Method

MARK = "Fwd: "


def is_forwarded(row):
    return row["text"].startswith(MARK)


def forward(row, present):
    text = row["text"].removeprefix(MARK)
    return MARK + text if present else text


class Focal(Method):
    def __init__(self, run, gamma):
        super().__init__(run)
        self.gamma = gamma

    def loss(self, logits, labels, rows):
        losses = super().loss(logits, labels, rows)
        return (1 - (-losses).exp()) ** self.gamma * losses


def norm(states, concept, shortcut):
    """How far the cue moves the states, as a share of their mean length."""
    shift = states[shortcut == 1].mean(0) - states[shortcut == 0].mean(0)
    return np.linalg.norm(shift) / np.linalg.norm(states, axis=1).mean()
