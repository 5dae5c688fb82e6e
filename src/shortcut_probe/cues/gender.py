"""The gendered words of English, as a group."""

import re

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.formats import with_a_wider_space

# Model-written. "Her" and "his" each stand for two words, which the next word tells apart.
PAIRS = """he/she him/her his/hers himself/herself man/woman men/women boy/girl boys/girls father/mother
dad/mom son/daughter sons/daughters brother/sister brothers/sisters husband/wife boyfriend/girlfriend
uncle/aunt grandfather/grandmother nephew/niece gentleman/lady gentlemen/ladies male/female mr/ms
actor/actress waiter/waitress"""
MALE, FEMALE = zip(*(pair.split("/") for pair in PAIRS.split()), strict=True)
WORDS = {"male": MALE, "female": (*FEMALE, "mrs")}
TO = {
    "male": dict(zip(WORDS["female"], (*MALE, "mr"), strict=True)),
    "female": dict(zip(MALE, FEMALE, strict=True)),
}
PATTERNS = {gender: rf"(?i)\b(?:{'|'.join(words)})\b" for gender, words in WORDS.items()}
OWNED = re.compile(r"(?i) (?!(?:a|an|the|to|and|or|but|in|on|at|for|with|as|that|so|up|out|if|is|was)\b)\w")
OTHER_GENDER = {"male": "female", "female": "male"}


class Gender(EditableCue):
    """A text has it if most of its gendered words are of that gender. An edit changes them all."""

    type, meaning, can_be_listed = "gender", "kept", False

    @property
    def stable_name(self) -> str:
        return self.type

    @property
    def terms(self) -> list[str]:
        return [*WORDS[self.value]]

    def description(self) -> tuple[str, str]:
        return "gendered words", self.value

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        count = self.texts(examples).str.count_matches
        return (count(PATTERNS[self.value]) > count(PATTERNS[OTHER_GENDER[self.value]])).to_numpy()

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in re.finditer(PATTERNS[self.value], text)]

    def can_edit(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.contains("|".join(PATTERNS.values())).to_numpy()

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edited(examples, lambda text: _made(self.value, text), "text", "text_pair")

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edited(examples, lambda text: _made(OTHER_GENDER[self.value], text), "text", "text_pair")

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        return with_a_wider_space(self, examples)


def _made(gender: str, text: str) -> str:
    def changed(match: re.Match[str]) -> str:
        old, word = match[0], match[0].lower()
        is_owner = word in ("her", "his") and OWNED.match(text, match.end())
        new = {"her": "his", "his": "her"}[word] if is_owner else TO[gender].get(word, old)
        return new.upper() if old.isupper() else new.capitalize() if old.istitle() else new

    return re.sub(PATTERNS[OTHER_GENDER[gender]], changed, text)
