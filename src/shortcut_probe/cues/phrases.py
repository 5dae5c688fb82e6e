"""Words, marks and phrases. Their value is their tokens, in lower case and apart by spaces."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.insertion import END, START, Insertable
from shortcut_probe.cues.tokens import SLOT, compiled, holds, pattern_of, written


@dataclass(frozen=True)
class Word(Insertable):
    type, kind = "word", "word"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        if SLOT in self.value.split():
            return super().detect(examples)
        return holds(self.texts(examples), [self.value], self._anchors(""))

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return compiled(pattern_of(self.value).join(self._anchors(r"\s*")))

    @property
    def forms(self) -> Sequence[str]:
        return self.spellings or [written(self.value)]

    @property
    def terms(self) -> list[str]:
        return [self.value]

    def description(self) -> tuple[str, str]:
        text = written(self.value)
        return "word" if self.kind == "word" and " " not in text else self.type, f'"{text}"'

    def _anchors(self, space: str) -> tuple[str, str]:
        return f"^{space}" if self.place == START else "", f"{space}$" if self.place == END else ""


class Phrase(Word):
    type = "phrase"

    def id(self, has_pairs: bool) -> str:
        """The same tokens may be found as a word, a bigram or a phrase."""
        return Word(self.value, field=self.field).id(has_pairs)


class Bigram(Phrase):
    type = "bigram"


class Punctuation(Word):
    type, kind = "punctuation", "form"


class Closing(Word):
    type, kind, place = "closing", "form", END

    def description(self) -> tuple[str, str]:
        return f"{self.type} phrase", super().description()[1]


class Opening(Closing):
    type, place = "opening", START


class SpeakerPrefix(EditableCue):
    """The entanglement paper's. A text has it if Speaker 1 says it, and lacks it if Speaker 2 does."""

    type, meaning = "speaker_prefix", "kept"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.starts_with("Speaker 1: ").to_numpy()

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [(0, len("Speaker 1:"))] if text.startswith("Speaker 1: ") else []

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
