"""Words, marks and phrases. Their value is their tokens, in lower case and apart by spaces."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue

TOKEN = r"\w+(?:['’]\w+)*|[^\w\s]"  # noqa: RUF001
MARKS = (";", ",", "-", "~")


@dataclass(frozen=True)
class Word(EditableCue):
    type, kind = "word", "word"
    anchors: ClassVar[tuple[str, str]] = ("", "")
    placebos: ClassVar[tuple[str, ...]] = ("anyway", "though", "really")
    spelling: str = field(default="", compare=False)

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        tokens = " " + self.texts(examples).str.to_lowercase().str.extract_all(TOKEN).list.join(" ") + " "
        return tokens.str.contains(pl.escape_regex(f" {self.value} ").join(self.anchors)).to_numpy()

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        tokens = [
            rf"(?<!\w){re.escape(token)}(?!\w|'\w)" if re.match(r"\w", token) else re.escape(token)
            for token in self.value.split()
        ]
        return re.compile(r"\s*".join(tokens).join(self.anchors), re.IGNORECASE)

    def as_in(self, examples: pl.DataFrame) -> Self:
        found = next(filter(None, map(self.pattern.search, self.texts(examples))), None)
        return replace(self, spelling=found[0]) if found else self

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        phrase = self.spelling or self.value
        return self.edited(
            examples, lambda text: text if self.pattern.search(text) else self._add(text, phrase)
        )

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edited(examples, self._without)

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """The first that shares no word or mark with the cue."""
        choices = self.placebos if re.search(r"\w", self.value) else MARKS
        phrase = min(
            choices, key=lambda text: len({*re.findall(TOKEN, text.lower())} & {*self.value.split()})
        )
        return self.edited(examples, lambda text: self._add(text, phrase)), f'adding "{phrase}"'

    def _add(self, text: str, phrase: str) -> str:
        takes_full_stop = not re.search(r"\w", phrase) and re.search(r"[^.]\.$", text)
        return text[:-1] + phrase if takes_full_stop else f"{text} {phrase}"

    def _without(self, text: str) -> str:
        shorter = self.pattern.sub("", text).strip()
        return self._without(shorter) if shorter and shorter != text else text


class Bigram(Word):
    type = "bigram"


class Punctuation(Word):
    type, kind = "punctuation", "form"


class Closing(Word):
    type, kind, anchors = "closing", "form", ("", "$")

    def description(self) -> tuple[str, str]:
        return f"{self.type} phrase", f'"{self.value}"'


class Opening(Closing):
    type, anchors, placebos = "opening", ("^", ""), ("Well,", "Anyway:", "So")

    def _add(self, text: str, phrase: str) -> str:
        return f"{phrase} {text}"


class SpeakerPrefix(EditableCue):
    """The entanglement paper's. A text has it if Speaker 1 says it, and lacks it if Speaker 2 does."""

    type = "speaker_prefix"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.starts_with("Speaker 1: ").to_numpy()

    def applies(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.contains("^Speaker [12]: ").to_numpy()

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._said_by(examples, 1)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._said_by(examples, 2)

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        return self._said_by(examples, 3), 'opening with "Speaker 3:"'

    def _said_by(self, examples: pl.DataFrame, speaker: int) -> pl.DataFrame:
        return examples.with_columns(
            pl.col(self.field).str.replace("^(Speaker [12]: )?", f"Speaker {speaker}: ")
        )
