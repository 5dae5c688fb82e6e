"""The CDRE regulariser of the entanglement paper (Singh), an adaptive variant, and a control for both.

Two linear probes read the model's last layer: one the *concept*, which is the label, and one the shortcut.
CDRE is the absolute cosine between their directions. The probes are fitted on the *pool*, a small set of rows
in which the shortcut is independent of the label, so the training rows need no label for the shortcut.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.probes.entanglement import cdre
from shortcut_probe.probes.logistic import fit_probes
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Diverged, Examples, Run

MIN_BATCH_ROWS = 3  # two points always lie on a line, so the correlation of a smaller batch says nothing


def squared_correlation(states: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
    """Return Pearson's r^2 between the projections of states [rows, features] on directions [2, features]."""
    concept, shortcut = directions @ (states - states.mean(0)).T
    return (concept @ shortcut) ** 2 / ((concept @ concept) * (shortcut @ shortcut) + 1e-12)


class CdreRegulariser(Method):
    """Penalises the correlation between a batch's projections on the concept's and the shortcut's direction.

    The penalty starts after `warmup_steps`, and is multiplied by `weight`. Every `refit_every` steps, both
    probes are fitted again on the pool of the probe design `design`. They are logistic regressions with the
    inverse L2 strength `C`, on standardised features if `standardize` is set. No gradient flows through them.
    """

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
        self.weight = weight
        self.warmup_steps = warmup_steps
        self.refit_every = refit_every
        self.pool = run.pools[design]
        self.C = C
        self.standardize = standardize

    def before_step(self, step: int, classifier: Classifier) -> None:
        """Refit the probes when that is due. The penalty is on while `state` holds their directions."""
        if step >= self.warmup_steps and (step - self.warmup_steps) % self.refit_every == 0:
            _, layers = classifier.predict(self.pool.tokens, "last")
            states = layers[:, 0]
            if not np.isfinite(states).all():
                raise Diverged(step)
            targets = np.array([self.pool.concepts, self.pool.attributes])
            self.state.pop("directions", None)
            if self.should_penalise(states, targets):
                probes = fit_probes(states, targets, self.C, self.standardize)
                directions = torch.tensor(probes.directions)
                self.state["directions"] = directions.to(classifier.hardware.device, torch.float32)
        # A step is faster if no states are asked for.
        self.layers = "last" if "directions" in self.state else "none"

    def should_penalise(self, states: np.ndarray, targets: np.ndarray) -> bool:
        """Decide whether the penalty is on until the next refit. Here it always is.

        `states` is the pool's last layer [rows, features], and `targets` its concept and shortcut [2, rows].
        """
        return True

    def penalty(self, states: torch.Tensor) -> torch.Tensor:
        """Return the weighted r^2 of the batch, or zero if the penalty is off or the batch is too small."""
        if "directions" not in self.state or len(states) < MIN_BATCH_ROWS:
            return super().penalty(states)
        return self.weight * squared_correlation(states[:, 0], self.state["directions"])


class AdaptiveCdre(CdreRegulariser):
    """The CDRE regulariser, switched on only while the pool's CDRE is higher than chance would make it."""

    def should_penalise(self, states: np.ndarray, targets: np.ndarray) -> bool:
        """Test the pool's CDRE against its permutation null, and record the answer for `facts`."""
        measured = cdre(states, *targets, C=self.C, standardize=self.standardize)
        is_entangled = measured.value > measured.null_p95
        self.state.setdefault("switches", []).append(is_entangled)
        return is_entangled

    def facts(self) -> dict[str, Any]:
        """Report the share of the refits, from 0 to 1, after which the penalty was on."""
        return {"penalty_on": float(np.mean(self.state["switches"]))}


class PoolAdded(Method):
    """The baseline, with the pool added to its training rows.

    This is the regulariser's control. It shows what the same extra rows achieve without any penalty.
    """

    def __init__(self, run: Run) -> None:
        pool = run.pools["crossed"]
        combined = Examples(run.train.tokens + pool.tokens, np.concatenate([run.train.labels, pool.labels]))
        super().__init__(replace(run, train=combined))
