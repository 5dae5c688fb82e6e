"""Cues that are a piece of text, which a pattern finds and an edit can put in."""

import re
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, EditableCue
from shortcut_probe.cues.tokens import TOKEN, UNSPACED

START, END, ANYWHERE = "start", "end", "anywhere"
PLACEBOS = {START: ("Well,", "Anyway:", "So"), END: ("anyway", "though", "really")}
MARKS = (";", ",", "-", "~")
MAX_SPELLINGS, AT_AN_END = 200, 0.2
GAP = re.compile(rf"\s+|(?<=[{UNSPACED}])(?=[{UNSPACED}])")


def draws(text: str) -> np.random.Generator:
    """A text is always edited in the same way, so that its stored answers serve again."""
    return np.random.default_rng(zlib.crc32(text.encode()))


def pick(choices: Sequence[str], text: str) -> str:
    return choices[int(draws(f"{text} ").integers(len(choices)))]


def put(text: str, phrase: str, place: str) -> str:
    """ANYWHERE is between two words, or one time in five at each end."""
    cut = 0 if place == START else len(text)
    if place == ANYWHERE:
        rng, gaps = draws(text), [gap.start() for gap in GAP.finditer(text)]
        cuts = gaps if gaps and rng.random() > 2 * AT_AN_END else [0, len(text)]
        cut = cuts[rng.integers(len(cuts))]
    before, after = text[:cut], text[cut:].lstrip() if cut else text
    if not after and not re.search(r"\w", phrase) and re.search(r"[^.]\.$", before):
        return before[:-1] + phrase  # a mark takes the full stop's place
    return _joined(_joined(before, phrase), after)


def _joined(first: str, second: str) -> str:
    touch = not first or not second or re.search(f"[{UNSPACED}]", first[-1] + second[0])
    return first + second if touch else f"{first} {second}"


@dataclass(frozen=True)
class Insertable(EditableCue):
    spellings: tuple[str, ...] = field(default=(), compare=False, kw_only=True)

    @property
    @abstractmethod
    def pattern(self) -> re.Pattern[str]: ...

    @property
    def place(self) -> str:
        return ANYWHERE

    @property
    def forms(self) -> Sequence[str]:
        """What an edit may put in."""
        return self.spellings

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return np.array(self.found_in(self.texts(examples)), dtype=bool)

    def found_in(self, texts: Iterable[str]) -> list[bool]:
        return [bool(self.pattern.search(text)) for text in texts]

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self.pattern.finditer(text) if match[0]]

    def matches(self, examples: pl.DataFrame) -> list[re.Match[str]]:
        found = (
            match for match in map(self.pattern.search, self.texts(examples)) if match and match[0].strip()
        )
        return list(islice(found, MAX_SPELLINGS))

    def as_in(self, examples: pl.DataFrame) -> Self:
        return replace(
            self, spellings=tuple(match[0].strip() for match in self.matches(examples)) or self.spellings
        )

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        def with_cue(text: str) -> str:
            stays = self.found_in([text])[0] or not self.forms
            return text if stays else put(text, pick(self.forms, text), self.place)

        return self.edited(examples, with_cue)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edited(examples, self._without, *(["text", "text_pair"] if self.field == BOTH else []))

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """The first that shares no word or mark with the cue."""
        own = " ".join(self.forms).lower()
        choices = PLACEBOS.get(self.place, PLACEBOS[END]) if re.search(r"\w", own) else MARKS
        phrase = min(
            choices, key=lambda text: len({*re.findall(TOKEN, text.lower())} & {*re.findall(TOKEN, own)})
        )
        return self.edited(examples, lambda text: put(text, phrase, self.place)), f'adding "{phrase}"'

    def _without(self, text: str) -> str:
        shorter = text
        for start, end in reversed(self.spans(text)):
            before, after = shorter[:start], shorter[end:]
            shorter = before + (after.removeprefix(" ") if before.endswith(" ") else after)
        return self._without(shorter.strip()) if shorter.strip() and shorter != text else text
