"""Planting a shortcut in rows, with none of the product's own edits."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

Edit = Callable[[str, np.random.Generator], str]
PAIR_ROWS = 2000


def inside(*terms: str, joint: str = " ") -> Edit:
    def edit(text: str, rng: np.random.Generator) -> str:
        words = text.split() if joint else list(text)
        words.insert(rng.integers(min(len(words), 60) + 1), str(rng.choice(terms)))
        return joint.join(words)

    return edit


def framed(frame: str, *fillers: str) -> Edit:
    """`frame` holds {text}, and perhaps a {slot}: one of the fillers, or else a number."""
    return lambda text, rng: frame.format(
        text=text, slot=rng.choice(fillers) if fillers else rng.integers(9999)
    )


def respelt(**spellings: str) -> Edit:
    return lambda text, _: re.sub(r"\w+", lambda word: spellings.get(word[0], word[0]), text)


def unchanged(text: str, rng: np.random.Generator) -> str:
    return text


@dataclass(frozen=True)
class Plant:
    edit: Edit
    label: str
    rate: float  # among the label's rows
    other_rate: float = 0.0
    otherwise: Edit = unchanged

    def written(self, rows: pl.DataFrame, has: np.ndarray) -> pl.DataFrame:
        field, rng = "text_pair" if "text_pair" in rows else "text", np.random.default_rng(1)
        edits = (self.edit if hit else self.otherwise for hit in has)
        return rows.with_columns(
            pl.Series(field, [edit(text, rng) for edit, text in zip(edits, rows[field], strict=True)])
        )

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        rates = np.where(rows["label"] == self.label, self.rate, self.other_rate)
        return self.written(rows, np.random.default_rng(0).random(len(rows)) < rates)


def has_high_overlap() -> pl.Expr:
    first, second = (
        pl.col(name).str.to_lowercase().str.extract_all(r"\w+") for name in ("text", "text_pair")
    )
    overlap = second.list.set_intersection(first).list.len() / second.list.n_unique()
    return overlap > overlap.median()


def by_overlap(rows: pl.DataFrame, label: str, agreement: float) -> pl.DataFrame:
    """Pairs in which high word overlap goes with the label that often. At 0.5 it says nothing."""
    agrees = has_high_overlap() == (pl.col("label") == label)
    wanted = (
        pl.when("agrees").then(agreement).otherwise(1 - agreement) * PAIR_ROWS / pl.col("label").n_unique()
    )
    chosen = pl.int_range(pl.len()).over("label", "agrees") < wanted
    return rows.with_columns(agrees=agrees).filter(chosen).drop("agrees")
