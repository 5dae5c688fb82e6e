"""High word overlap between the two texts points at label 1 (entailment)."""

import re
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.shortcuts.base import Shortcut
from shortcut_probe.errors import UserError


def overlap(premise: str, hypothesis: str) -> float:
    """The share of the hypothesis's words that the premise also has."""
    known = set(re.findall(r"\w+", premise.lower()))
    words = re.findall(r"\w+", hypothesis.lower())
    return sum(word in known for word in words) / len(words) if words else 0.0


class LexicalOverlap(Shortcut):
    def __init__(self, threshold: float | None = None, label: str | None = None) -> None:
        super().__init__(label)
        self.threshold = threshold

    def sides(self, labels: list[str]) -> list[int]:
        named = [int(name.lower() == "entailment") for name in labels]
        return named if any(named) and self.label is None else super().sides(labels)

    def fit(self, train: pl.DataFrame) -> dict[str, Any]:
        if train["text_pair"].has_nulls():
            raise UserError(
                "lexical_overlap compares two texts, but the source has one. Name two `text` columns."
            )
        if self.threshold is None:
            self.threshold = float(np.median(overlaps(train)))
        return {"threshold": self.threshold}

    def read(self, rows: pl.DataFrame) -> pl.Series:
        assert self.threshold is not None, "call fit first"
        return pl.Series(overlaps(rows) > self.threshold).cast(pl.Int64)


def overlaps(rows: pl.DataFrame) -> np.ndarray:
    return np.array([overlap(*texts) for texts in rows.select("text", "text_pair").iter_rows()])
