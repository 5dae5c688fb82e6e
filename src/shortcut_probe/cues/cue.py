"""A cue: something that an example has or lacks. Examples are rows with `text`, `text_pair` and more."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import polars as pl

BOTH = "both"


def texts_of(examples: pl.DataFrame, field: str) -> pl.Series:
    both = pl.concat_str("text", "text_pair", separator="\n", ignore_nulls=True)
    return examples.select(both).to_series() if field == BOTH else examples[field]


@dataclass(frozen=True)
class Cue(ABC):
    type: ClassVar[str]
    kind: ClassVar[str] = "form"  # or "word", or "topic"
    # What becomes of a text's meaning with it: "kept" or "unknown". Else "trait", "topic" or "column".
    meaning: ClassVar[str] = "unknown"
    is_broad: ClassVar[bool] = False  # several labels may lean toward it
    can_be_listed: ClassVar[bool] = True  # if one list holds its terms, it is a cue of that list
    most_rows: ClassVar[int | None] = None  # of the training rows, if it is slow to detect
    runs_user_code: ClassVar[bool] = False  # detecting it calls a function that its spec names
    value: str = ""
    field: str = field(default="text", kw_only=True)  # where it is looked for: text, text_pair or BOTH

    @abstractmethod
    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        """A mask of the examples that have the cue."""

    def known(self, examples: pl.DataFrame) -> np.ndarray:
        """A mask of the examples that hold what `detect` needs."""
        return np.ones(len(examples), dtype=bool)

    def can_detect(self, examples: pl.DataFrame) -> bool:
        return bool(self.known(examples).any())

    def degree(self, examples: pl.DataFrame) -> np.ndarray:
        """The higher, the more plainly an example has it."""
        return self.detect(examples).astype(float)

    def applies(self, examples: pl.DataFrame) -> np.ndarray:
        """A mask of the examples that either have the cue or lack it. Most cues leave no third way."""
        return np.ones(len(examples), dtype=bool)

    @property
    def terms(self) -> list[str]:
        """The words or phrases that it consists of, as tokens apart by spaces."""
        return []

    @property
    def vocabulary(self) -> list[str]:
        """The terms that another cue must share, to be another form of this one."""
        return self.terms

    @property
    def carries_meaning(self) -> bool:
        """Return whether the cue is made of words, as opposed to punctuation or a matter of form."""
        return any(character.isalnum() for term in self.terms for character in term)

    def terms_to_report(self, examples: pl.DataFrame) -> Sequence[str]:
        """Return the terms that an audit lists under the cue. A single term is in its name already."""
        return self.terms if len(self.terms) > 1 else ()

    @property
    def aliases(self) -> list[str]:
        """Return further names by which a ruling may accept the cue, besides its id, spec and name."""
        return [f"word:{self.terms[0]}"] if len(self.terms) == 1 else []

    @property
    def is_named_by_heading(self) -> bool:
        """Return whether the part of its name before the colon is enough to tell it from other cues."""
        return bool(self.stable_name)

    def in_scope(self, examples: pl.DataFrame) -> np.ndarray:
        """A mask of the examples with the cue, or with what an edit puts in its place."""
        return self.detect(examples)

    def titled(self, title: str, spellings: dict[str, str]) -> Self:
        """As a cue of the list with that title."""
        return self

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where in a text it shows."""
        return []

    def name(self, text_columns: Sequence[str]) -> str:
        subject, detail = self.description()
        has_place = len(text_columns) > 1 and self.field != BOTH
        place = f" in {text_columns[self.field == 'text_pair']}" if has_place else ""
        return subject + place + (f": {detail}" if detail else "")

    def description(self) -> tuple[str, str]:
        return self.type, self.value and f'"{self.value}"'

    def spec(self, has_pairs: bool) -> str:
        """How `--cue` and a config write it."""
        place = "first:" if has_pairs and self.field == "text" else ""
        return place + self.type + (f":{self.value}" if self.value else "")

    def id(self, has_pairs: bool) -> str:
        """Its spec, without the parts that depend on the rows that it was found in."""
        place = "first:" if has_pairs and self.field == "text" else ""
        return place + self.stable_name if self.stable_name else self.spec(has_pairs)

    @property
    def stable_name(self) -> str:
        return ""

    def texts(self, examples: pl.DataFrame) -> pl.Series:
        return texts_of(examples, self.field)


@dataclass(frozen=True)
class EditableCue(Cue):
    """A cue that can be written into a text and taken out of it, with the rest left as it was."""

    @abstractmethod
    def insert(self, examples: pl.DataFrame) -> pl.DataFrame: ...

    @abstractmethod
    def remove(self, examples: pl.DataFrame) -> pl.DataFrame: ...

    @abstractmethod
    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """The examples after an edit of the same sort that should mean nothing, and that edit in words."""

    def can_edit(self, examples: pl.DataFrame) -> np.ndarray:
        """A mask of those that are worth trying. Most cues can be put into any text."""
        return np.ones(len(examples), dtype=bool)

    def is_edit(self, present: pl.DataFrame, absent: pl.DataFrame) -> np.ndarray:
        """A text with no letters has no case, and one that is only the cue cannot lose it."""
        return self.detect(present) & ~self.detect(absent)

    def as_in(self, examples: pl.DataFrame) -> Self:
        """The same cue, but written as these examples write it."""
        return self

    def edited(self, examples: pl.DataFrame, edit: Callable[[str], str], *fields: str) -> pl.DataFrame:
        own = "text_pair" if self.field == BOTH and not examples["text_pair"].has_nulls() else "text"
        return examples.with_columns(
            pl.Series(name, [text and edit(text) for text in examples[name]], pl.String)
            for name in fields or [own if self.field == BOTH else self.field]
        )
