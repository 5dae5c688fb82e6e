"""The cue, training method and metric of this study, which config.yaml names as "mine:NAME".

docs/extending.md says what each of them is given, and what it must return.
"""

import numpy as np

from shortcut_probe import Method

MARK = "Fwd: "


def forward(row, present):
    """Return the row's text with the cue if `present`, and otherwise without it."""
    text = row["text"].removeprefix(MARK)
    return MARK + text if present else text


class Focal(Method):  # focal loss: the higher gamma is, the less the easy rows count
    def __init__(self, run, gamma):
        super().__init__(run)
        self.gamma = gamma

    def loss(self, logits, labels, rows):
        losses = super().loss(logits, labels, rows)
        return (1 - (-losses).exp()) ** self.gamma * losses  # exp(-loss) is the label's probability


def is_forwarded(row):
    """Say whether a row has the cue."""
    return row["text"].startswith(MARK)


def norm(states, concept, shortcut):
    """Return how far the cue moves the states, as a share of their mean length."""
    shift = states[shortcut == 1].mean(0) - states[shortcut == 0].mean(0)
    return np.linalg.norm(shift) / np.linalg.norm(states, axis=1).mean()
