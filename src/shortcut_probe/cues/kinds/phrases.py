"""Cues that are a word, a mark, a phrase, or any one of several terms.

Their values are in normal form: lower-case tokens between single spaces. They match whole tokens in any
letter case. An edit inserts or deletes them.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from shortcut_probe.cues.kinds.insertion import END, START, Insertable
from shortcut_probe.cues.text.tokens import (
    SLOT,
    compile_caseless,
    compile_terms,
    contains_phrase,
    display_form,
    phrase_pattern,
    quoted_terms,
    token_lines,
)

FAMILY = "family"  # the title of related terms that a search grouped, as opposed to those of a term list
DOMINANT_SHARE = 0.6  # a term with this share of a group's occurrences is a cue by itself


@dataclass(frozen=True)
class Word(Insertable):
    """One word anywhere in a text. Its subclasses cover any other fixed run of tokens."""

    type = "word"
    kind = "word"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        if SLOT in self.value.split():
            return super().detect(examples)  # only the slower search by pattern can fill a slot
        return contains_phrase(self.texts(examples), [self.value], self._anchors(padding=""))

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        start, end = self._anchors(padding=r"\s*")
        return compile_caseless(start + phrase_pattern(self.value) + end)

    @property
    def terms(self) -> list[str]:
        return [self.value]

    def description(self) -> tuple[str, str]:
        text = display_form(self.value)
        # A bigram or a phrase of unspaced characters reads as one word.
        is_one_word = self.kind == "word" and " " not in text
        return "word" if is_one_word else self.type, f'"{text}"'

    def _anchors(self, padding: str) -> tuple[str, str]:
        """Return the patterns before and after the cue that tie it to its place, with `padding` between."""
        start = f"^{padding}" if self.place == START else ""
        end = f"{padding}$" if self.place == END else ""
        return start, end


class Phrase(Word):
    """Several tokens in a row, anywhere in a text."""

    type = "phrase"

    def id(self, has_pairs: bool) -> str:
        """Return a word's id, since audits may find the same tokens as a word, a bigram or a phrase."""
        return Word(self.value, field=self.field).id(has_pairs)


class Bigram(Phrase):
    """Two tokens in a row, as the scan counts them."""

    type = "bigram"


class Punctuation(Word):
    """A mark anywhere in a text."""

    type = "punctuation"
    kind = "form"


class Closing(Word):
    """The tokens that a text ends with, such as a footer."""

    type = "closing"
    kind = "form"
    place = END

    def description(self) -> tuple[str, str]:
        return f"{self.type} phrase", quoted_terms(self.terms)


class Opening(Closing):
    """The tokens that a text starts with, such as a greeting."""

    type = "opening"
    place = START


@dataclass(frozen=True)
class Terms(Insertable):
    """Any one of several terms, each of which may be too rare to be noticed alone. Its value is A,B,C."""

    type = "terms"
    kind = "word"
    title: str = field(default=FAMILY, compare=False)  # FAMILY, or the title of the term list that holds them

    @property
    def terms(self) -> list[str]:
        return self.value.split(",")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return compile_terms(self.terms)

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return contains_phrase(self.texts(examples), self.terms)

    def narrowed_to(self, examples: pl.DataFrame) -> Self | None:
        """Return the cue with only the terms that these examples hold, the commonest first.

        Return None if they hold none, or if one term accounts for most of the occurrences.
        """
        lines = token_lines(self.texts(examples).filter(self.detect(examples)))
        counts = Counter({term: lines.str.contains(f" {term} ", literal=True).sum() for term in self.terms})
        if max(counts.values()) >= DOMINANT_SHARE * counts.total():
            return None
        return replace(self, value=",".join(term for term, count in counts.most_common() if count))

    def description(self) -> tuple[str, str]:
        return self.title, quoted_terms(self.terms)

    def with_term_list(self, title: str, spellings: dict[str, str]) -> Self:
        """Return the cue under the title of the term list that holds its terms."""
        return replace(self, title=title)

    @property
    def is_named_by_heading(self) -> bool:
        """Return whether the title alone tells it from other cues. Many cues are titled "family"."""
        return self.title != FAMILY

    @property
    def stable_name(self) -> str:
        """Return the list's title, or for a family its first three terms, which are its commonest."""
        if self.title != FAMILY:
            return f"list:{self.title}"
        return f"{FAMILY}:{','.join(sorted(self.terms[:3]))}"
