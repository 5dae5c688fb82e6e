"""The training method, cue and metric of this study.

config.yaml names each of them as "mine:NAME", and the workflow imports this file from beside the Snakefile.
Editing one of them runs again only the jobs that depend on it. docs/extending.md says what each is given
and what it must return.
"""

import numpy as np

from shortcut_probe import Method

MARK = "Fwd: "


class Focal(Method):
    """Train with focal loss: the higher `gamma` is, the less the easy rows count."""

    def __init__(self, run, gamma):
        super().__init__(run)
        self.gamma = gamma

    def loss(self, logits, labels, rows):
        """Return each row's cross-entropy, scaled down where the model is already right."""
        losses = super().loss(logits, labels, rows)
        # exp(-loss) is the probability that the model gives to the row's label.
        return (1 - (-losses).exp()) ** self.gamma * losses


def is_forwarded(row):
    """Say whether a row has the cue."""
    return row["text"].startswith(MARK)


def forward(row, present):
    """Return the row's text with the cue if `present`, and otherwise without it."""
    text = row["text"].removeprefix(MARK)
    return MARK + text if present else text


def norm(states, concept, shortcut):
    """Return how far the cue moves the states, as a share of their mean length."""
    shift = states[shortcut == 1].mean(0) - states[shortcut == 0].mean(0)
    return np.linalg.norm(shift) / np.linalg.norm(states, axis=1).mean()
