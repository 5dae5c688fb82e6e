"""The CDRE regulariser, switched on only while the pool's CDRE is above its permutation null."""

from typing import Any

import numpy as np

from shortcut_probe.probes.entanglement import cdre
from shortcut_probe.training.cdre import CdreRegulariser


class AdaptiveCdre(CdreRegulariser):
    def is_wanted(self, states: np.ndarray, targets: np.ndarray) -> bool:
        measured = cdre(states, *targets, C=self.C, standardize=self.standardize)
        self.state.setdefault("switches", []).append(measured.value > measured.null_p95)
        return self.state["switches"][-1]

    def facts(self) -> dict[str, Any]:
        return {"penalty_on": float(np.mean(self.state["switches"]))}
