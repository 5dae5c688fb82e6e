"""Group distributionally robust optimisation (GroupDRO; Sagawa et al., 2020).

A *group* is the training rows that share a label and a value of the cue, the feature that could serve as a
shortcut. The groups on which the shortcut fails are small, so plain training neglects them.
"""

import numpy as np
import torch

from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Run, StepPlan

RANDOM_STREAM = 1  # keeps this method's draws apart from others that are made with the run's seed


class GroupDro(Method):
    """Samples the groups equally, and gives most weight to those whose loss has been highest.

    It minimises the sum of q_g L_g, where L_g is the mean loss of group g in a step and the weights q sum to
    one. After each step, q_g is multiplied by exp(step_size * L_g), and the weights are normalised again.
    `state["log_q"]` holds their logarithms, up to a constant.
    """

    def __init__(self, run: Run, step_size: float) -> None:
        super().__init__(run)
        assert run.train.attributes is not None
        labels_and_cues = [run.train.labels, run.train.attributes]
        groups, self.group_of_row = np.unique(labels_and_cues, axis=1, return_inverse=True)
        self.group_count = groups.shape[1]
        self.step_size = step_size

    def steps(self) -> StepPlan:
        """Return batches of the baseline's sizes. For each row, draw a group and then one of its rows."""
        rng = np.random.default_rng([self.run.seed, RANDOM_STREAM])
        rows_by_group = np.argsort(self.group_of_row, kind="stable")
        sizes = np.bincount(self.group_of_row)
        starts = sizes.cumsum() - sizes

        def draw_batch(size: int) -> np.ndarray:
            groups = rng.integers(self.group_count, size=size)
            return rows_by_group[starts[groups] + rng.integers(sizes[groups])]

        return [[draw_batch(len(batch)) for batch in step] for step in super().steps()]

    def before_step(self, step: int, classifier: Classifier) -> None:
        """Start with equal weights. This waits for the first step, because only then is the device known."""
        self.state.setdefault("log_q", torch.zeros(self.group_count, device=classifier.hardware.device))

    def row_weights(self, rows: np.ndarray) -> torch.Tensor:
        """Return the weights with which the mean loss over the rows equals the sum of q_g L_g."""
        q = self.state["log_q"].softmax(0)
        return len(rows) * q @ self._averaging_matrix(rows)

    def after_step(self, rows: np.ndarray, losses: torch.Tensor) -> None:
        """Raise each group's weight by its mean loss in this step."""
        self.state["log_q"] = self.state["log_q"] + self.step_size * self._averaging_matrix(rows) @ losses

    def _averaging_matrix(self, rows: np.ndarray) -> torch.Tensor:
        """Return the matrix [groups, rows] that averages values by group. An absent group gets 0."""
        is_member = self.group_of_row[rows] == np.arange(self.group_count)[:, None]
        sizes = is_member.sum(1, keepdims=True)
        return self.tensor(is_member / np.maximum(sizes, 1))
