"""Cues that are one end of a scale. Their value is a bound, such as at-least-12."""

import re
from abc import abstractmethod

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.tokens import LETTER, UNSPACED

SIDES = {"at-least": np.greater_equal, "at-most": np.less_equal, "above": np.greater}
WORD = rf"[{UNSPACED}]|[^\s{UNSPACED}]*{LETTER}[^\s{UNSPACED}]*"
BOUND = rf"({'|'.join(SIDES)})-(\d*\.?\d+)"


class Scale(Cue):
    meaning = "trait"

    @property
    def stable_name(self) -> str:
        return self.type

    @abstractmethod
    def measure(self, examples: pl.DataFrame) -> np.ndarray: ...

    @property
    def bound(self) -> tuple[str, float]:
        side, _, number = self.value.rpartition("-")
        return side, float(number)

    def within(self, measures: np.ndarray) -> np.ndarray:
        return SIDES[self.bound[0]](measures, self.bound[1])

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.within(self.measure(examples))


class Length(Scale):
    type = "length"

    def measure(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.count_matches(WORD).to_numpy()

    def description(self) -> tuple[str, str]:
        return self.type, f"{self.value.replace('-', ' ')} words"


class Overlap(Scale):
    type = "overlap"

    def measure(self, examples: pl.DataFrame) -> np.ndarray:
        return overlaps(examples)

    def description(self) -> tuple[str, str]:
        side, share = self.bound
        is_plain = side != "above" and share in (0, 1)
        return "word overlap", f"{share:.0%}" if is_plain else f"{side.replace('-', ' ')} {share:.0%}"


class Longer(Cue):
    type, meaning = "longer", "trait"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return (examples["text_pair"].str.len_chars() > examples["text"].str.len_chars()).to_numpy()

    def description(self) -> tuple[str, str]:
        return "length", "the second text is the longer"


def overlap(premise: str, hypothesis: str) -> float:
    """The share of the hypothesis's words that the premise also has."""
    known = set(re.findall(r"\w+", premise.lower()))
    words = re.findall(r"\w+", hypothesis.lower())
    return sum(word in known for word in words) / len(words) if words else 0.0


def overlaps(rows: pl.DataFrame) -> np.ndarray:
    return np.array([overlap(*texts) for texts in rows.select("text", "text_pair").iter_rows()])
