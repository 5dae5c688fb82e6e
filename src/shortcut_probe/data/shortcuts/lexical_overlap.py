"""High word overlap between the two texts points at label 1 (entailment)."""

import re
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.shortcuts.base import Shortcut


def overlap(premise: str, hypothesis: str) -> float:
    """The share of the hypothesis's words that the premise also has."""
    known = set(re.findall(r"\w+", premise.lower()))
    words = re.findall(r"\w+", hypothesis.lower())
    return sum(word in known for word in words) / len(words) if words else 0.0


class LexicalOverlap(Shortcut):
    def __init__(self, threshold: float | None = None) -> None:
        self.threshold = threshold

    def fit(self, train: pl.DataFrame) -> dict[str, Any]:
        if self.threshold is None:
            self.threshold = float(np.median(_overlaps(train)))
        return {"threshold": self.threshold}

    def read(self, rows: pl.DataFrame) -> pl.Series:
        assert self.threshold is not None, "call fit first"
        return pl.Series(_overlaps(rows) > self.threshold).cast(pl.Int64)


def _overlaps(rows: pl.DataFrame) -> np.ndarray:
    return np.array([overlap(*texts) for texts in rows.select("text", "text_pair").iter_rows()])
