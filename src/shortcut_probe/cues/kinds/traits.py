"""Cues that are a property of a whole text or pair: its length, word overlap, style or negation.

No edit can change these and leave the rest of the text as it was, so they are only detected.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import re
from abc import abstractmethod

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import TEXT_FIELDS, Cue, Span
from shortcut_probe.cues.text.tokens import (
    APOSTROPHE,
    LETTER,
    UNSPACED,
    match_spans,
    quoted_terms,
    tokens_of,
)

COMPARISONS = {"at-least": np.greater_equal, "at-most": np.less_equal, "above": np.greater}
BOUND = rf"({'|'.join(COMPARISONS)})-(\d*\.?\d+)"  # the value of a Scale
# For a text's length, a word is an unspaced character, or whatever lies between spaces and has a letter.
COUNTED_WORD = rf"[{UNSPACED}]|[^\s{UNSPACED}]*{LETTER}[^\s{UNSPACED}]*"
NEGATION = re.compile(
    rf"(?i)\b(?:no|not|never|none|nobody|nothing|nowhere|neither|nor|cannot|without)\b|n{APOSTROPHE}t\b"
)


class Scale(Cue):
    """One end of a numeric scale. Its value is a bound, such as at-least-12."""

    meaning = "trait"

    @property
    def stable_name(self) -> str:
        """Return an id without the bound, since the best bound changes with the rows."""
        return self.type

    @abstractmethod
    def measure(self, examples: pl.DataFrame) -> np.ndarray:
        """Return each example's number on the scale."""

    @property
    def bound(self) -> tuple[str, float]:
        """Return the comparison and the number of the cue's value, such as ("at-least", 12.0)."""
        comparison, _, number = self.value.rpartition("-")
        return comparison, float(number)

    def within(self, measures: np.ndarray) -> np.ndarray:
        """Return a mask of the measures that meet the bound. A scan measures once and tries many bounds."""
        comparison, number = self.bound
        return COMPARISONS[comparison](measures, number)

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.within(self.measure(examples))


class Length(Scale):
    """A bound on the number of words in a text."""

    type = "length"

    def measure(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.count_matches(COUNTED_WORD).to_numpy()

    def description(self) -> tuple[str, str]:
        return self.type, f"{self.value.replace('-', ' ')} words"


class Overlap(Scale):
    """A bound on the share of the second text's words that the first text also has."""

    type = "overlap"

    def measure(self, examples: pl.DataFrame) -> np.ndarray:
        return overlaps(examples)

    def description(self) -> tuple[str, str]:
        comparison, share = self.bound
        detail = f"{share:.0%}"
        if comparison == "above" or share not in (0, 1):  # "at least 100%" is plainer as "100%"
            detail = f"{comparison.replace('-', ' ')} {detail}"
        return "word overlap", detail

    def highlights(self, text: str, text_pair: str | None) -> list[list[list[int]]]:
        """Return the spans of the words that the two texts share."""
        texts = [list(re.finditer(r"\w+", content)) for content in (text, text_pair) if content is not None]
        vocabularies = [{word[0].lower() for word in words} for words in texts]
        shared = set.intersection(*vocabularies)
        return [[list(word.span()) for word in words if word[0].lower() in shared] for words in texts]


def overlap(premise: str, hypothesis: str) -> float:
    """Return the share of the hypothesis's words that the premise also has, from 0 to 1."""
    premise_words = set(re.findall(r"\w+", premise.lower()))
    words = re.findall(r"\w+", hypothesis.lower())
    return sum(word in premise_words for word in words) / len(words) if words else 0.0


def overlaps(rows: pl.DataFrame) -> np.ndarray:
    """Return the `overlap` of each row's two texts."""
    return np.array([overlap(*texts) for texts in rows.select(TEXT_FIELDS).iter_rows()])


class Longer(Cue):
    """The second text of a pair has more characters than the first."""

    type = "longer"
    meaning = "trait"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return (examples["text_pair"].str.len_chars() > examples["text"].str.len_chars()).to_numpy()

    def description(self) -> tuple[str, str]:
        return "length", "the second text is the longer"


class Style(Cue):
    """A way of writing, given by the tokens that are typical of it and of its opposite: A,B/C,D.

    A text has the style if more of its tokens are among those before the slash than among those after it.
    """

    type = "style"
    meaning = "style"
    is_broad = True
    can_be_listed = False
    stable_name = type

    @property
    def terms(self) -> list[str]:
        return self.value.partition("/")[0].split(",")

    @property
    def vocabulary(self) -> list[str]:
        """Return no terms. A style's words are everywhere, so sharing one makes no cue a form of it."""
        return []

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        tokens = tokens_of(self.texts(examples))

        def count(terms: str) -> pl.Series:
            return tokens.list.eval(pl.element().is_in(terms.split(","))).list.sum()

        typical, opposite = self.value.split("/")
        return (count(typical) > count(opposite)).to_numpy()

    def description(self) -> tuple[str, str]:
        return self.type, quoted_terms(self.terms, 5)


class Negation(Cue):
    """Any English word of negation, such as "not", "never" or "didn't"."""

    type = "negation"
    carries_meaning = True

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.contains(NEGATION.pattern).to_numpy()

    def spans(self, text: str) -> list[Span]:
        return match_spans(NEGATION, text)
