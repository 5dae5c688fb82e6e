"""A mean with its 95% interval."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from shortcut_probe.report.typesetting import MISSING


@dataclass(frozen=True)
class Estimate:
    mean: float | None
    low: float | None = None
    high: float | None = None
    seeds: int | None = None  # None: a finished checkpoint, whose interval is over rows

    @classmethod
    def over_seeds(cls, values: Iterable[float | None]) -> Self:
        """Student's t, from two seeds up."""
        found = np.array([value for value in values if value is not None and not math.isnan(value)])
        if len(found) < 2:
            return cls(float(found[0]) if len(found) else None, seeds=len(found))
        half = float(stdtrit(len(found) - 1, 0.975) * found.std(ddof=1) / math.sqrt(len(found)))
        return cls(mean := float(found.mean()), mean - half, mean + half, len(found))

    def text(self, digits: int = 1, sign: str = "") -> str:
        if self.mean is None:
            return MISSING
        interval = "" if self.high is None else f" ± {self.high - self.mean:.{digits}f}"
        return f"{self.mean:{sign}z.{digits}f}{interval}"
