"""Cues that a rule finds: a pattern in the text, a value in a column, or a function of the row."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from shortcut_probe.cues import patterns
from shortcut_probe.cues.cue import BOTH, Cue, texts_of
from shortcut_probe.cues.insertion import ANYWHERE, END, MAX_SPELLINGS, START, Insertable
from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.errors import UserError, suggest
from shortcut_probe.own_code import blaming, own_object

NEGATION = r"(?i)\b(?:no|not|never|none|nobody|nothing|nowhere|neither|nor|cannot|without)\b|n['’]t\b"  # noqa: RUF001


class Negation(Cue):
    type = "negation"
    carries_meaning = True

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.contains(NEGATION).to_numpy()

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in re.finditer(NEGATION, text)]


@dataclass(frozen=True)
class Regex(Insertable):
    """An edit puts in what the pattern matched elsewhere, at the end of the text where those matches are."""

    type = "regex"
    place: str = field(default=ANYWHERE, compare=False)

    @property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.value)

    def found_in(self, texts: Iterable[str]) -> list[bool]:
        return patterns.contains(self.value, pl.Series(texts, dtype=pl.String))

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [(start, end) for start, end in patterns.spans(self.value, text) if start < end]

    def as_in(self, examples: pl.DataFrame) -> Self:
        texts = self.texts(examples).filter(self.detect(examples)).head(MAX_SPELLINGS)
        cuts = [(text[:a], text[a:b].strip(), text[b:]) for text in texts for a, b in self.spans(text)[:1]]
        cuts = [cut for cut in cuts if cut[1]]
        starts, ends = (all(not cut[side].strip() for cut in cuts) for side in (0, 2))
        spellings = tuple(cut[1] for cut in cuts) or self.spellings
        return replace(self, spellings=spellings, place=START if starts else END if ends else ANYWHERE)

    def spec(self, has_pairs: bool) -> str:
        return ("both:" if self.field == BOTH else "") + super().spec(has_pairs)


@dataclass(frozen=True)
class Column(Cue):
    type, meaning = "column", "column"
    column: str = ""

    @property
    def cells(self) -> list[str]:
        return [self.value]

    def column_of(self, examples: pl.DataFrame) -> pl.Series:
        if self.column not in (others := other_columns(examples)):
            fix = suggest(self.column, others) if others else "It has no others than its texts and label."
            raise UserError(f"the cue's column '{self.column}' is not in the file. {fix}")
        return examples[others[self.column]].fill_null("")

    def known(self, examples: pl.DataFrame) -> np.ndarray:
        """Rows from a file without the column have nulls in it, or nothing at all."""
        if self.column not in (others := other_columns(examples)) or self.column_of(examples).eq("").all():
            return np.zeros(len(examples), dtype=bool)
        return examples[others[self.column]].is_not_null().to_numpy()

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        cells, keys = self.column_of(examples), {*map(label_key, self.cells)}
        return cells.is_in([cell for cell in cells.unique() if label_key(cell) in keys]).to_numpy()

    def terms_to_report(self, examples: pl.DataFrame) -> Sequence[str]:
        """Return the words that best tell the examples with this value from the others."""
        has_cue = self.detect(examples)
        return Lexicon(texts_of(examples, BOTH), has_cue.astype(int), 2).telling(has_cue)

    @property
    def aliases(self) -> list[str]:
        return [*super().aliases, f"column:{self.column}"]

    def description(self) -> tuple[str, str]:
        return f"column {self.column}", f'"{self.value}"'

    def spec(self, has_pairs: bool) -> str:
        return f"{self.type}:{self.column}={self.value}"


class Function(Cue):
    """Its value is module:function. The module may lie in the current folder."""

    type = "function"
    runs_user_code = True

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        function, keys = (
            own_object(self.value),
            ", ".join(dict.fromkeys([*other_columns(examples), "text", "text_pair"])),
        )
        with blaming(
            f"the cue {self.value} failed",
            f"It is given a dict with the keys {keys}, and returns True or False.",
        ):
            return np.array([bool(function(row)) for row in as_dicts(examples)], dtype=bool)


def as_dicts(examples: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """As a user's function gets them."""
    return examples.select(
        **(other_columns(examples) | {"text": "text", "text_pair": "text_pair"})
    ).iter_rows(named=True)
