"""How a text is typed: its spacing, quotes, markup and typos. None of these changes its meaning."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.insertion import draws

OPENING, CLOSING = "\N{LEFT DOUBLE QUOTATION MARK}", "\N{RIGHT DOUBLE QUOTATION MARK}"
APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"
TAG, LONG_WORD = r"</?[a-zA-Z][a-zA-Z0-9]*(?: [^<>]{0,80})?/?>", r"\b[^\W\d_]{4,30}\b"


def _one_word(text: str, edit: Callable[[str], str]) -> str:
    if not (words := list(re.finditer(LONG_WORD, text))):
        return text
    word = words[draws(text).integers(len(words))]
    return text[: word.start()] + edit(word[0]) + text[word.end() :]


def _curled(text: str) -> str:
    return re.sub(r'(^|\s)"', rf"\1{OPENING}", text).replace('"', CLOSING).replace("'", APOSTROPHE)


@dataclass(frozen=True)
class Typing:
    description: tuple[str, str]
    pattern: str  # for both polars and `re`
    insert: Callable[[str], str]
    remove: Callable[[str], str]
    # Other marks in the same places. A model that any strange mark upsets does not lean on these ones.
    placebo: Callable[[str], str] | None = None


FORMATS = {
    "space-before-punctuation": Typing(
        ("spacing", "a space before punctuation"),
        r"\b [.,!?;:]+(?:\s|$)",
        partial(re.sub, r"(?<=\w)(?=[.,!?;:]+(?:\s|$))", " "),
        partial(re.sub, r"(?<=\w) (?=[.,!?;:]+(?:\s|$))", ""),
    ),
    "double-space": Typing(
        ("spacing", "two spaces in a row"),
        "  ",
        lambda text: re.sub(r"(?<=[.,!?;:]) ", "  ", text).replace(" ", "  ", 1),
        partial(re.sub, "  +", " "),
    ),
    "line-break": Typing(
        ("spacing", "a line break"),
        "\n",
        lambda text: text[: len(text) // 2] + text[len(text) // 2 :].replace(" ", "\n", 1),
        lambda text: " ".join(filter(None, map(str.strip, text.split("\n")))),
    ),
    "curly-quotes": Typing(
        ("quotes", "curly in place of straight"),
        f"[{OPENING}{CLOSING}{APOSTROPHE}]",
        _curled,
        lambda text: text.translate(str.maketrans(OPENING + CLOSING + APOSTROPHE, '""\'')),
    ),
    "quoted": Typing(
        ("quotes", "around the whole text"),
        r'(?s)^".+"$',
        '"{}"'.format,
        lambda text: text[1:-1] if re.fullmatch('(?s)".+"', text) else text,
        "|{}|".format,
    ),
    "html": Typing(
        ("markup", "HTML tags"),
        TAG,
        "<p>{}<br /></p>".format,
        lambda text: re.sub(f"(?:{TAG} ?)+", " ", text).strip() or text,
        "|q^{}|zq ~^|~q^".format,
    ),
    "markdown": Typing(
        ("markup", "Markdown's bold"),
        r"\*\*[^*\n]+\*\*",
        partial(_one_word, edit="**{}**".format),
        lambda text: text.replace("**", ""),
        partial(_one_word, edit="^^{}^^".format),
    ),
}


def with_a_wider_space(cue: EditableCue, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """The placebo of an edit of form. A larger one could have a gap of its own, and hide the cue's."""
    return cue.edited(examples, lambda text: text.replace(" ", "  ", 1)), "doubling one space"


class Format(EditableCue):
    type, meaning = "format", "kept"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.contains(FORMATS[self.value].pattern).to_numpy()

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in re.finditer(FORMATS[self.value].pattern, text)]

    def description(self) -> tuple[str, str]:
        return FORMATS[self.value].description

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edited(self.remove(examples), FORMATS[self.value].insert)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edited(examples, FORMATS[self.value].remove)

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        if edit := FORMATS[self.value].placebo:
            return self.edited(examples, edit), "other marks in the same places"
        return (examples, "no edit") if self.value == "double-space" else with_a_wider_space(self, examples)


class Typo(EditableCue):
    """Two letters of a word change places. The typos that a text already has are not found."""

    type, meaning = "typo", "kept"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return np.zeros(len(examples), dtype=bool)

    def description(self) -> tuple[str, str]:
        return self.type, "two letters change places"

    def is_edit(self, present: pl.DataFrame, absent: pl.DataFrame) -> np.ndarray:
        return (self.texts(present) != self.texts(absent)).to_numpy()

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edited(examples, partial(_one_word, edit=lambda w: w[0] + w[2] + w[1] + w[3:]))

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return examples

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """A model that cannot read the misspelt word has lost no more than that word."""
        return self.edited(examples, partial(_one_word, edit=lambda _: "")), "leaving that word out"
