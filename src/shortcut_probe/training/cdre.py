"""The CDRE regulariser: keep the concept and the shortcut projections of a batch uncorrelated."""

import numpy as np
import torch

from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.probes.logistic import fit_probes
from shortcut_probe.training.method import Method
from shortcut_probe.training.monitor import Diverged
from shortcut_probe.training.run import Run


def squared_correlation(states: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
    """Pearson's r^2 of the two projections. states: [rows, features]. directions: [2, features]."""
    concept, shortcut = directions @ (states - states.mean(0)).T
    return (concept @ shortcut) ** 2 / ((concept @ concept) * (shortcut @ shortcut) + 1e-12)


class CdreRegulariser(Method):
    def __init__(
        self,
        run: Run,
        weight: float,
        warmup_steps: int,
        refit_every: int,
        design: str,
        C: float,
        standardize: bool,
    ) -> None:
        super().__init__(run)
        self.weight, self.warmup_steps, self.refit_every = weight, warmup_steps, refit_every
        self.pool, self.C, self.standardize = run.pools[design], C, standardize

    def before_step(self, step: int, classifier: Classifier) -> None:
        if step >= self.warmup_steps and (step - self.warmup_steps) % self.refit_every == 0:
            states = classifier.predict(self.pool.tokens, "last")[1][:, 0]
            if not np.isfinite(states).all():
                raise Diverged(step)
            targets = np.array([self.pool.concepts, self.pool.attributes])
            self.state.pop("directions", None)
            if self.is_wanted(states, targets):
                directions = torch.tensor(fit_probes(states, targets, self.C, self.standardize).directions)
                self.state["directions"] = directions.to(classifier.hardware.device, torch.float32)
        self.layers = "last" if "directions" in self.state else "none"

    def is_wanted(self, states: np.ndarray, targets: np.ndarray) -> bool:
        """Whether the penalty acts until the next refit. targets: the pool's concepts and attributes."""
        return True

    def penalty(self, states: torch.Tensor) -> torch.Tensor:
        # Two points always lie on a line, so a last batch that small says nothing.
        if "directions" not in self.state or len(states) < 3:
            return super().penalty(states)
        return self.weight * squared_correlation(states[:, 0], self.state["directions"])
