"""Letter case."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.formats import with_a_wider_space

CASES = {"upper": "all upper case", "lower": "all lower case", "capital": "starts with a capital"}
LETTER = r"[^\W\d_]"


class Case(EditableCue):
    type, meaning = "case", "kept"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        upper, lower, capital = map(
            pl.first().str.contains, (r"\p{Uppercase}", r"[\p{Lowercase}\p{Lt}]", r"^\P{L}*\p{Lu}")
        )
        has = {"upper": upper & ~lower, "lower": lower & ~upper, "capital": capital & lower}[self.value]
        return self.texts(examples).to_frame().select(has).to_series().to_numpy()

    @property
    def stable_name(self) -> str:
        return self.type

    def description(self) -> tuple[str, str]:
        return "letter case", CASES[self.value]

    def spans(self, text: str) -> list[tuple[int, int]]:
        letter = re.search(LETTER, text)
        return [] if not letter else [letter.span() if self.value == "capital" else (0, len(text))]

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._recased(examples, {"upper": str.upper, "lower": str.lower}.get(self.value, _capital))

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._recased(examples, {"upper": str.lower, "lower": str.upper}.get(self.value, _small))

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        return with_a_wider_space(self, examples)

    def _recased(self, examples: pl.DataFrame, edit: Callable[[str], str]) -> pl.DataFrame:
        return self.edited(examples, edit, *([] if self.value == "capital" else ["text", "text_pair"]))


def _capital(text: str) -> str:
    return re.sub(LETTER, lambda letter: letter[0].upper(), text.lower() if text.isupper() else text, count=1)


def _small(text: str) -> str:
    return re.sub(LETTER, lambda letter: letter[0].lower(), text, count=1)
