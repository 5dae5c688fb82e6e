"""GroupDRO (Sagawa et al., 2020): sample the groups equally, and weight most those with the highest loss."""

import numpy as np
import torch

from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Run


class GroupDro(Method):
    def __init__(self, run: Run, step_size: float) -> None:
        super().__init__(run)
        assert run.train.attributes is not None
        pairs, self.groups = np.unique([run.train.labels, run.train.attributes], axis=1, return_inverse=True)
        self.count, self.step_size = pairs.shape[1], step_size

    def steps(self) -> list[list[np.ndarray]]:
        """As many rows as the baseline sees: for each, a group at random and then one of its rows."""
        rng, members = np.random.default_rng([self.run.seed, 1]), np.argsort(self.groups, kind="stable")
        sizes = np.bincount(self.groups)
        starts = sizes.cumsum() - sizes

        def draw(rows: int) -> np.ndarray:
            groups = rng.integers(self.count, size=rows)
            return members[starts[groups] + rng.integers(sizes[groups])]

        return [[draw(len(batch)) for batch in step] for step in super().steps()]

    def before_step(self, step: int, classifier: Classifier) -> None:
        self.state.setdefault("log_q", torch.zeros(self.count, device=classifier.hardware.device))

    def row_weights(self, rows: np.ndarray) -> torch.Tensor:
        """With these, the mean over rows is the sum of q_g L_g."""
        return len(rows) * self.state["log_q"].softmax(0) @ self._group_means(rows)

    def after_step(self, rows: np.ndarray, losses: torch.Tensor) -> None:
        self.state["log_q"] = self.state["log_q"] + self.step_size * self._group_means(rows) @ losses

    def _group_means(self, rows: np.ndarray) -> torch.Tensor:
        """[groups, rows]: times a value for each row, it gives each group's mean; 0 for an absent group."""
        is_member = self.groups[rows] == np.arange(self.count)[:, None]
        return self.tensor(is_member / np.maximum(is_member.sum(1, keepdims=True), 1))
