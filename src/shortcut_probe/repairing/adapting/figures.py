"""What the user's labels say about a model that was trained on them. Accuracies are in percent.

Each row is scored by a model that was not trained on it, and that had only two thirds of the labels. The
saved model has them all, so the figures tend to understate it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_probe.production.labelling import ProductionLabels
from shortcut_probe.repairing.criteria import NOTABLE_LOSS
from shortcut_probe.stats import Z_95, Estimate

Z_80 = 0.84  # the further standard errors that give a test a power of 80%
MIN_LABELS = 15  # drawn at random; with fewer, no step is chosen or scored


@dataclass(frozen=True)
class Change:
    """The accuracy on the rows of one label, or of several, before and after."""

    label: str
    before: Estimate
    after: Estimate
    change: Estimate  # paired, in points


@dataclass(frozen=True)
class Adaptation:
    """The figures of training on production's labels. The fields are keys of repair.json."""

    step: str | None  # None if the model did best without the labels
    labels: int  # the rows that were drawn at random and labelled
    tried: dict[str, Estimate]  # each step's accuracy, by plain cross-validation
    # These are None if there are under MIN_LABELS.
    before: Estimate | None = None  # the original model's accuracy in production
    after: Estimate | None = None  # by nested cross-validation
    gain: Estimate | None = None  # in points
    last_doubling: Estimate | None = None  # the points that the step gained from twice as many labels
    classes: tuple[Change, ...] = ()  # in production, for each class with enough labels
    scarce_classes: Change | None = None  # the other classes together, on --data

    @property
    def is_proved(self) -> bool:
        """Whether the gain is surely over zero."""
        return self.gain is not None and self.gain.low > 0

    @property
    def labels_for_proof(self) -> int | None:
        """How many labels would be likely to prove a gain of the size that was seen, if one was."""
        if not (self.gain and self.gain.value > 0):
            return None
        standard_error = (self.gain.high - self.gain.low) / (2 * Z_95)
        needed = self.labels * ((Z_95 + Z_80) * standard_error / self.gain.value) ** 2
        return 50 * math.ceil(needed / 50)


def given_up(classes: Sequence[Change]) -> Change | None:
    """Return the class that the new model has given up on, if any. Accuracy can be gained by dropping one.

    That is its weakest class, if it has surely lost there, and is now well below the original's weakest.
    """
    if not classes:
        return None
    weakest = min(classes, key=lambda change: change.after.value)
    floor = min(change.before.value for change in classes) - NOTABLE_LOSS
    return weakest if weakest.change.high < 0 and weakest.after.value < floor else None


def mean_in_production(
    labels: ProductionLabels, values: np.ndarray, among: np.ndarray | bool = True, lowest: float = 0
) -> Estimate:
    """Estimate production's mean of `values`, in percent, over the texts in the mask `among`.

    `values` has an entry for every text. They run from `lowest`, which is -1 for a difference, to 1.
    """
    mean, variance = labels.mean(values, among)
    margin = Z_95 * variance**0.5
    rows = int(np.sum(labels.is_labelled & among))
    return Estimate(100 * mean, 100 * max(mean - margin, lowest), 100 * min(mean + margin, 1), rows)


def change_in_production(
    name: str,
    labels: ProductionLabels,
    before: np.ndarray,
    after: np.ndarray,
    among: np.ndarray | bool = True,
) -> Change:
    """Estimate two models' accuracies and their difference, from masks of the texts that they get right."""
    return Change(
        name,
        mean_in_production(labels, before, among),
        mean_in_production(labels, after, among),
        mean_in_production(labels, after - before, among, lowest=-1),
    )
