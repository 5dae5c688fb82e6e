"""Counterfactual training: showing the model rows in which the cue says nothing about the label.

The *cue* is the feature of a text that could serve as a shortcut. A *form* of a row is its text with the cue
written in one way, such as in upper case or in lower case. `run.train` holds all rows in their first form,
then all in their second, and so on. So form f of row r has the index `r + f * distinct_rows`.
"""

import numpy as np
import polars as pl
import torch

from shortcut_probe.models.architecture import last_linear
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.stats import systematic_sample, unbiasing_weights
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Run, StepPlan

RANDOM_STREAM = 2  # keeps this method's draws apart from others that are made with the run's seed


class Counterfactual(Method):
    """Shows a row in its next form each time that it comes up, for as many steps as the baseline takes.

    A cue that cannot be edited is given in `run.train.attributes`. The rows are then resampled so that this
    cue is independent of the label.
    """

    @property
    def distinct_rows(self) -> int:
        """The number of training rows, if the forms of a row count as one."""
        return len(self.run.train.labels) // self.run.train.forms

    def steps(self) -> StepPlan:
        """Return steps and batches of the baseline's sizes, filled with the rows and forms to show."""
        train = self.run.train
        count = self.distinct_rows
        rng = np.random.default_rng([self.run.seed, RANDOM_STREAM])
        baseline = self.run.schedule.plan(count, self.run.seed)
        baseline_batches = [batch for step in baseline for batch in step]
        order = np.concatenate(baseline_batches)
        if train.attributes is not None:
            weights = unbiasing_weights(train.labels[:count], train.attributes[:count])
            order = rng.permutation(systematic_sample(weights, len(order), rng))

        first_forms = rng.integers(train.forms, size=count)
        forms = (first_forms[order] + _earlier_occurrences(order)) % train.forms
        batch_ends = np.cumsum([len(batch) for batch in baseline_batches])
        batches = iter(np.split(order + count * forms, batch_ends))
        return [[next(batches) for _ in step] for step in baseline]


def _earlier_occurrences(rows: np.ndarray) -> np.ndarray:
    """Return how often each entry has occurred before it: [7, 4, 7, 7] gives [0, 0, 1, 2]."""
    count_within_row = pl.int_range(pl.len()).over("row")
    return pl.DataFrame({"row": rows}).select(count_within_row).to_numpy()[:, 0]


class PairedForms(Counterfactual):
    """Shows both forms of a row in one batch, and penalises the difference between their predictions.

    The penalty is multiplied by `weight`. `repair` uses this method to go on training a user's model.
    """

    layers = "readout"  # the states are the last layer, and then the features that the head reads

    def __init__(self, run: Run, weight: float) -> None:
        super().__init__(run)
        self.weight = weight

    def steps(self) -> StepPlan:
        """Double each batch: its rows in their first form, and then the same rows in their second."""

        def in_both_forms(batch: np.ndarray) -> np.ndarray:
            first_form = batch % self.distinct_rows
            return np.concatenate([first_form, first_form + self.distinct_rows])

        return [[in_both_forms(batch) for batch in step] for step in super().steps()]

    def before_step(self, step: int, classifier: Classifier) -> None:
        """Keep the model's last linear layer for `penalty`, which is not given the classifier."""
        self.head = last_linear(classifier.model)

    def penalty(self, states: torch.Tensor) -> torch.Tensor:
        """Return the KL divergence between the two forms' predictions, averaged over rows and directions.

        The head is detached, so the penalty moves only the layers below it.
        """
        features = states[:, 1, : self.head.in_features]  # any further columns are padding
        logits = features @ self.head.weight.detach().T
        if self.head.bias is not None:
            logits = logits + self.head.bias.detach()
        log_p, log_q = logits.log_softmax(1).chunk(2)
        both_divergences = ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(1)  # KL(p, q) + KL(q, p)
        return self.weight * both_divergences.mean() / 2
