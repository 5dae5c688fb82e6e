"""A cue: something that a row has or lacks."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.reading.labelled import OTHER
from shortcut_probe.data.shortcuts.lexical_overlap import overlaps
from shortcut_probe.data.shortcuts.own import apply_function

TOKEN = r"\w+(?:['’]\w+)*|[^\w\s]"  # noqa: RUF001
NEGATION = r"(?i)\b(?:no|not|never|none|nobody|nothing|nowhere|neither|nor|cannot|without)\b|n['’]t\b"  # noqa: RUF001
WORD_TYPES = ("word", "bigram")
CASES = {"upper": "all upper case", "lower": "all lower case", "capital": "starts with a capital"}


@dataclass(frozen=True)
class Cue:
    type: str
    value: Any = None
    field: str = "text"  # or "text_pair", or one of the file's other columns

    @property
    def kind(self) -> str:
        return "word" if self.type in WORD_TYPES else "form"

    def name(self, text_columns: list[str]) -> str:
        place = f" in {text_columns[self.field == 'text_pair']}" if len(text_columns) > 1 else ""
        match self.type:
            case "case":
                return f"letter case{place}: {CASES[self.value]}"
            case "opening" | "closing":
                return f'{self.type} phrase{place}: "{self.value}"'
            case "length":
                return f"length{place}: {self.value[0]} {self.value[1]} words"
            case "negation":
                return f"negation{place}"
            case "overlap":
                return (
                    f"word overlap: {self.value[0] + ' ' if 0 < self.value[1] < 1 else ''}{self.value[1]:.0%}"
                )
            case "column":
                return f'column {self.field.removeprefix(OTHER)}: "{self.value}"'
        return f'{self.type}{place}: "{self.value}"'

    def marks(self, rows: pl.DataFrame) -> np.ndarray:
        """Which rows have it."""
        if self.type == "overlap":
            return bounded(overlaps(rows), self.value)
        if self.type == "function":
            return np.array(apply_function(self.value, rows))
        if self.type == "length":
            return bounded(word_counts(rows[self.field]), self.value)
        text = pl.col(self.field)
        tokens = " " + text.str.to_lowercase().str.extract_all(TOKEN).list.join(" ") + " "
        match self.type:
            case "case":
                has = {
                    "upper": text.str.contains(r"\p{Lu}") & ~text.str.contains(r"\p{Ll}"),
                    "lower": text.str.contains(r"\p{Ll}") & ~text.str.contains(r"\p{Lu}"),
                    "capital": text.str.contains(r"^\P{L}*\p{Lu}") & text.str.contains(r"\p{Ll}"),
                }[self.value]
            case "negation":
                has = text.str.contains(NEGATION)
            case "column":
                has = text == self.value
            case "regex":
                return np.array([bool(re.search(self.value, text)) for text in rows[self.field]])
            case "opening":
                has = tokens.str.starts_with(f" {self.value} ")
            case "closing":
                has = tokens.str.ends_with(f" {self.value} ")
            case _:
                has = tokens.str.contains(f" {self.value} ", literal=True)
        return rows.select(has).to_series().to_numpy()


def bounded(values: np.ndarray, bound: tuple[str, float]) -> np.ndarray:
    return values >= bound[1] if bound[0] == "at least" else values <= bound[1]


def word_counts(texts: pl.Series) -> np.ndarray:
    return texts.str.count_matches(r"\S*\w\S*").to_numpy()
