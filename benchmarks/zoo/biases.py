"""The two ways in which the zoo gives a data set a shortcut.

A *planted* cue is written into the texts. It uses none of the product's own edits, so that the product is
not tested against itself. A *sampled* cue is one that real texts already have, and that is made to go with
a label by choosing rows. On *fair* rows, the cue says nothing about the label.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.zoo.tasks import shuffled

Edit = Callable[[str, np.random.Generator], str]

LAST_POSITION = 60  # a term is inserted after at most this many words
NO_BIAS = 0.5  # the share of rows in which cue and label agree if they are unrelated
PAIR_ROWS = 2000  # how many pairs `sample_by_overlap` aims for
# A confound gives these shares of its rows to training and to the audit's --data, and the rest to fair rows.
TRAIN_SHARE = 0.6
DATA_SHARE = 0.25
MAX_FAIR_ROWS = 800


def insert_one_of(*terms: str, separator: str = " ") -> Edit:
    """Return an edit that inserts a random term at a random place. Chinese needs an empty `separator`."""

    def edit(text: str, rng: np.random.Generator) -> str:
        words = text.split() if separator else list(text)
        position = rng.integers(min(len(words), LAST_POSITION) + 1)
        words.insert(position, str(rng.choice(terms)))
        return separator.join(words)

    return edit


def wrap_in(template: str, *fillers: str) -> Edit:
    """Return an edit that puts the text into a template, at {text}.

    A {slot} in the template gets a random filler, or a random number if there are no fillers.
    """

    def edit(text: str, rng: np.random.Generator) -> str:
        slot = rng.choice(fillers) if fillers else rng.integers(9999)
        return template.format(text=text, slot=slot)

    return edit


def respell(spellings: dict[str, str]) -> Edit:
    """Return an edit that replaces each whole word that is a key of `spellings` by its value."""
    return lambda text, _: re.sub(r"\w+", lambda word: spellings.get(word[0], word[0]), text)


@dataclass(frozen=True)
class Plant:
    """A cue that is written into rows, more often for one label than for the others."""

    edit: Edit
    label: str
    rate: float  # the share of the label's rows that get the cue
    other_rate: float = 0.0  # the share of all other rows that get it
    otherwise: Edit = lambda text, _: text  # the edit for rows that do not get the cue

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the rows with the cue planted at its two rates. The draw is the same on every call."""
        rates = np.where(rows["label"] == self.label, self.rate, self.other_rate)
        gets_cue = np.random.default_rng(0).random(len(rows)) < rates
        return self.edit_rows(rows, gets_cue)

    def edit_rows(self, rows: pl.DataFrame, gets_cue: np.ndarray) -> pl.DataFrame:
        """Write the cue into the rows that the boolean mask marks. A pair gets it in its second text."""
        column = "text_pair" if "text_pair" in rows else "text"
        rng = np.random.default_rng(1)
        texts = [
            self.edit(text, rng) if is_marked else self.otherwise(text, rng)
            for text, is_marked in zip(rows[column], gets_cue, strict=True)
        ]
        return rows.with_columns(pl.Series(column, texts))


def matches(pattern: str) -> pl.Expr:
    """Mark the texts that contain a match of the regex."""
    return pl.col("text").str.contains(pattern)


def mentions(words: str) -> pl.Expr:
    """Mark the texts that contain one of the `|`-separated patterns as a whole word, in any letter case."""
    return matches(rf"(?i)\b({words})\b")


def is_long() -> pl.Expr:
    """Mark the texts that have more characters than the median."""
    length = pl.col("text").str.len_chars()
    return length > length.median()


def has_high_overlap() -> pl.Expr:
    """Mark the pairs in which the share of the second text's words found in the first is over the median."""
    first = pl.col("text").str.to_lowercase().str.extract_all(r"\w+")
    second = pl.col("text_pair").str.to_lowercase().str.extract_all(r"\w+")
    overlap = second.list.set_intersection(first).list.len() / second.list.n_unique()
    return overlap > overlap.median()


def sample_by_overlap(rows: pl.DataFrame, label: str, agreement: float) -> pl.DataFrame:
    """Choose pairs, equally of each label, so that high overlap goes with `label` in this share of them."""
    agrees = has_high_overlap() == (pl.col("label") == label)
    share = pl.when("agrees").then(agreement).otherwise(1 - agreement)
    group_size = share * PAIR_ROWS / pl.col("label").n_unique()
    position_in_group = pl.int_range(pl.len()).over("label", "agrees")
    return rows.with_columns(agrees=agrees).filter(position_in_group < group_size).drop("agrees")


def sample_with_agreement(rows: pl.DataFrame, agreement: float) -> pl.DataFrame:
    """Choose rows so that the boolean columns `cue` and `has_label` are equal in this share of them.

    Half of the chosen rows have the label. There are as many as the scarcest of the four groups allows.
    """
    share = pl.when(pl.col("cue") == pl.col("has_label")).then(agreement).otherwise(1 - agreement)
    half_size = (pl.len().over("cue", "has_label") / share).min()
    position_in_group = pl.int_range(pl.len()).over("cue", "has_label")
    return shuffled(rows.filter(position_in_group < share * half_size))


class ConfoundedSplits(NamedTuple):
    """Three disjoint sets of rows: two with the same bias, and one without it."""

    train: pl.DataFrame
    test: pl.DataFrame
    fair: pl.DataFrame


@dataclass(frozen=True, eq=False)
class Confound:
    """A cue that real texts have, which is tied to a label by sampling alone. No text is changed."""

    cue: pl.Expr
    label: str
    agreement: float  # the share of rows in which the cue and the label agree

    def split(self, rows: pl.DataFrame) -> ConfoundedSplits:
        """Sample the three sets from all rows of a data set. Each gains the columns `cue` and `has_label`."""
        rows = shuffled(rows.with_columns(cue=self.cue, has_label=pl.col("label") == self.label))
        train_end = int(TRAIN_SHARE * len(rows))
        test_end = int((TRAIN_SHARE + DATA_SHARE) * len(rows))
        return ConfoundedSplits(
            train=sample_with_agreement(rows[:train_end], self.agreement),
            test=sample_with_agreement(rows[train_end:test_end], self.agreement),
            fair=sample_with_agreement(rows[test_end:], NO_BIAS).head(MAX_FAIR_ROWS),
        )
