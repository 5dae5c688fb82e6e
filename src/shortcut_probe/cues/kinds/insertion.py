"""Putting a piece of text into another, and the base class of the cues that are such a piece.

Every random choice of an edit is seeded by the text that it edits. So a text is always edited in the same
way, and the model's stored answers for it serve again.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import re
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, EditableCue, Span
from shortcut_probe.cues.text.tokens import TOKEN, UNSPACED, display_form

# The places in a text where a cue may belong.
START = "start"
END = "end"
ANYWHERE = "anywhere"

SHARE_AT_ENDS = 0.4  # of the insertions ANYWHERE, this share goes to the start or the end of the text
MAX_SPELLINGS = 200  # how many examples a cue learns its spellings from
WORD_GAP = re.compile(rf"\s+|(?<=[{UNSPACED}])(?=[{UNSPACED}])")

# What a placebo inserts in place of the cue.
PLACEBO_OPENINGS = ("Well,", "Anyway:", "So")
PLACEBO_WORDS = ("anyway", "though", "really")
PLACEBO_MARKS = (";", ",", "-", "~")


def rng_for(text: str) -> np.random.Generator:
    """Return a random generator that is seeded by the text."""
    return np.random.default_rng(zlib.crc32(text.encode()))


def choose_for(text: str, choices: Sequence[str]) -> str:
    """Return one of the choices at random, and always the same one for this text."""
    rng = rng_for(f"{text} ")  # the space makes this draw independent of the draw of a place in the text
    return choices[int(rng.integers(len(choices)))]


def insert_phrase(text: str, phrase: str, place: str) -> str:
    """Return the text with the phrase at its START, at its END, or ANYWHERE at random."""
    position = 0 if place == START else len(text)
    if place == ANYWHERE:
        rng = rng_for(text)
        gaps = [gap.start() for gap in WORD_GAP.finditer(text)]
        positions = gaps if gaps and rng.random() > SHARE_AT_ENDS else [0, len(text)]
        position = positions[rng.integers(len(positions))]

    before = text[:position]
    after = text[position:].lstrip() if position else text
    is_final_mark = not after and not re.search(r"\w", phrase)
    if is_final_mark and re.search(r"[^.]\.$", before):
        return before[:-1] + phrase  # the mark takes the place of a single full stop
    return _join(_join(before, phrase), after)


def _join(first: str, second: str) -> str:
    """Join two pieces of text by a space, unless one is empty or they meet at an unspaced character."""
    if first and second and not re.search(f"[{UNSPACED}]", first[-1] + second[0]):
        return f"{first} {second}"
    return first + second


@dataclass(frozen=True)
class Insertable(EditableCue):
    """A cue that is a piece of text. A pattern finds it, and an edit inserts or deletes it."""

    place = ANYWHERE  # where in a text an edit puts it
    # The ways that real texts write it. A common spelling is repeated, so that edits choose it more often.
    spellings: tuple[str, ...] = field(default=(), compare=False, kw_only=True)

    @property
    @abstractmethod
    def pattern(self) -> re.Pattern[str]:
        """Return the pattern that matches the cue in a raw text."""

    @property
    def forms(self) -> Sequence[str]:
        """Return what an edit may insert: the spellings seen in real texts, or else the cue's terms."""
        return self.spellings or [display_form(term) for term in self.terms]

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return np.array(self.found_in(self.texts(examples)), dtype=bool)

    def found_in(self, texts: Iterable[str]) -> list[bool]:
        """Return whether the pattern matches in each text."""
        return [bool(self.pattern.search(text)) for text in texts]

    def spans(self, text: str) -> list[Span]:
        return [match.span() for match in self.pattern.finditer(text) if match[0]]

    def matches(self, examples: pl.DataFrame) -> list[re.Match[str]]:
        """Return the first match in each example that has one, for up to MAX_SPELLINGS examples."""
        searches = map(self.pattern.search, self.texts(examples))
        matches = (match for match in searches if match and match[0].strip())
        return list(islice(matches, MAX_SPELLINGS))

    def spelled_as_in(self, examples: pl.DataFrame) -> Self:
        """Return the cue with the examples' matches as its spellings, if there are any."""
        spellings = tuple(match[0].strip() for match in self.matches(examples))
        return replace(self, spellings=spellings or self.spellings)

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edit_texts(examples, self._with_cue)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edit_texts(examples, self._without_cue, both_texts=self.field == BOTH)

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Insert a filler word, or a mark if the cue is one, which shares the fewest tokens with the cue."""
        cue_text = " ".join(self.forms).lower()
        cue_tokens = set(re.findall(TOKEN, cue_text))
        choices: Sequence[str] = PLACEBO_MARKS
        if re.search(r"\w", cue_text):
            choices = PLACEBO_OPENINGS if self.place == START else PLACEBO_WORDS

        def shared_tokens(choice: str) -> int:
            return len(cue_tokens.intersection(re.findall(TOKEN, choice.lower())))

        phrase = min(choices, key=shared_tokens)
        edited = self.edit_texts(examples, lambda text: insert_phrase(text, phrase, self.place))
        return edited, f'adding "{phrase}"'

    def _with_cue(self, text: str) -> str:
        """Return the text with the cue inserted, unless it has the cue or no spelling is known."""
        if self.found_in([text])[0] or not self.forms:
            return text
        return insert_phrase(text, choose_for(text, self.forms), self.place)

    def _without_cue(self, text: str) -> str:
        """Return the text with every match deleted, unless nothing would be left.

        Deleting a match can make a new one, as when a text ends with the cue twice, so this repeats.
        """
        shorter = text
        for start, end in reversed(self.spans(text)):
            before = shorter[:start]
            after = shorter[end:]
            if before.endswith(" "):
                after = after.removeprefix(" ")
            shorter = before + after
        if shorter == text or not shorter.strip():
            return text
        return self._without_cue(shorter.strip())
