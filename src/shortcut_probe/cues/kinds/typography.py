"""Cues in how a text is typed: its letter case, spacing, quotes, markup and typos.

None of these changes what a text means, so a model's answer should not depend on them.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue, Span
from shortcut_probe.cues.kinds.insertion import rng_for
from shortcut_probe.cues.text.tokens import match_spans

CASES = {"upper": "all upper case", "lower": "all lower case", "capital": "starts with a capital"}
LETTER = r"[^\W\d_]"
LONG_WORD = rf"\b{LETTER}{{4,30}}\b"
HTML_TAG = r"</?[a-zA-Z][a-zA-Z0-9]*(?: [^<>]{0,80})?/?>"
OPENING_QUOTE = "\N{LEFT DOUBLE QUOTATION MARK}"
CLOSING_QUOTE = "\N{RIGHT DOUBLE QUOTATION MARK}"
CURLY_APOSTROPHE = "\N{RIGHT SINGLE QUOTATION MARK}"
CURLY_MARKS = OPENING_QUOTE + CLOSING_QUOTE + CURLY_APOSTROPHE


class Case(EditableCue):
    """Letter case. Its value is a key of CASES.

    Upper and lower case are each other's opposite, and their edits change both texts of a pair. "capital"
    concerns only the first letter of one text.
    """

    type = "case"
    meaning = "kept"
    stable_name = type

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        text = pl.first()
        has_upper = text.str.contains(r"\p{Uppercase}")
        has_lower = text.str.contains(r"[\p{Lowercase}\p{Lt}]")
        conditions = {
            "upper": has_upper & ~has_lower,
            "lower": has_lower & ~has_upper,
            "capital": text.str.contains(r"^\P{L}*\p{Lu}") & has_lower,
        }
        return self.texts(examples).to_frame().select(conditions[self.value]).to_series().to_numpy()

    def description(self) -> tuple[str, str]:
        return "letter case", CASES[self.value]

    def spans(self, text: str) -> list[Span]:
        first_letter = re.search(LETTER, text)
        if not first_letter:
            return []
        return [first_letter.span() if self.value == "capital" else (0, len(text))]

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        if self.value == "capital":
            return self.edit_texts(examples, _capitalise_first_letter)
        return self.edit_texts(examples, str.upper if self.value == "upper" else str.lower, both_texts=True)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        if self.value == "capital":
            return self.edit_texts(examples, _lower_first_letter)
        return self.edit_texts(examples, str.lower if self.value == "upper" else str.upper, both_texts=True)


def _capitalise_first_letter(text: str) -> str:
    """Return the text with a capital first letter. Upper-case text would not count, so it is lowered."""
    if text.isupper():
        text = text.lower()
    return re.sub(LETTER, lambda letter: letter[0].upper(), text, count=1)


def _lower_first_letter(text: str) -> str:
    return re.sub(LETTER, lambda letter: letter[0].lower(), text, count=1)


def _edit_one_word(edit: Callable[[str], str], text: str) -> str:
    """Apply the edit to one random word of four letters or more. A text with no such word stays as it is."""
    words = list(re.finditer(LONG_WORD, text))
    if not words:
        return text
    word = words[rng_for(text).integers(len(words))]
    return text[: word.start()] + edit(word[0]) + text[word.end() :]


def _double_spaces(text: str) -> str:
    """Double the space after each punctuation mark, and the first space, so that any text has one doubled."""
    return re.sub(r"(?<=[.,!?;:]) ", "  ", text).replace(" ", "  ", 1)


def _break_line(text: str) -> str:
    """Turn the first space in the second half of the text into a line break."""
    middle = len(text) // 2
    return text[:middle] + text[middle:].replace(" ", "\n", 1)


def _join_lines(text: str) -> str:
    lines = [line.strip() for line in text.split("\n")]
    return " ".join(filter(None, lines))


def _curl_quotes(text: str) -> str:
    opened = re.sub(r'(^|\s)"', rf"\1{OPENING_QUOTE}", text)
    return opened.replace('"', CLOSING_QUOTE).replace("'", CURLY_APOSTROPHE)


@dataclass(frozen=True)
class FormatRule:
    """How to name, detect, insert and remove one habit of formatting."""

    description: tuple[str, str]  # the heading and the detail of the cue's name
    pattern: str  # which must mean the same to polars and to Python's `re`
    insert: Callable[[str], str]
    remove: Callable[[str], str]
    # Puts other marks in the same places. A model that any strange mark upsets does not rely on these ones.
    placebo: Callable[[str], str] | None = None


FORMATS = {
    "space-before-punctuation": FormatRule(
        description=("spacing", "a space before punctuation"),
        pattern=r"\b [.,!?;:]+(?:\s|$)",
        insert=partial(re.sub, r"(?<=\w)(?=[.,!?;:]+(?:\s|$))", " "),
        remove=partial(re.sub, r"(?<=\w) (?=[.,!?;:]+(?:\s|$))", ""),
    ),
    "double-space": FormatRule(
        description=("spacing", "two spaces in a row"),
        pattern="  ",
        insert=_double_spaces,
        remove=partial(re.sub, "  +", " "),
    ),
    "line-break": FormatRule(
        description=("spacing", "a line break"),
        pattern="\n",
        insert=_break_line,
        remove=_join_lines,
    ),
    "curly-quotes": FormatRule(
        description=("quotes", "curly in place of straight"),
        pattern=f"[{CURLY_MARKS}]",
        insert=_curl_quotes,
        remove=lambda text: text.translate(str.maketrans(CURLY_MARKS, '""\'')),
    ),
    "quoted": FormatRule(
        description=("quotes", "around the whole text"),
        pattern=r'(?s)^".+"$',
        insert='"{}"'.format,
        remove=lambda text: text[1:-1] if re.fullmatch('(?s)".+"', text) else text,
        placebo="|{}|".format,
    ),
    "html": FormatRule(
        description=("markup", "HTML tags"),
        pattern=HTML_TAG,
        insert="<p>{}<br /></p>".format,
        remove=lambda text: re.sub(f"(?:{HTML_TAG} ?)+", " ", text).strip() or text,
        placebo="|q^{}|zq ~^|~q^".format,  # the same tags, with each character replaced by another
    ),
    "markdown": FormatRule(
        description=("markup", "Markdown's bold"),
        pattern=r"\*\*[^*\n]+\*\*",
        insert=partial(_edit_one_word, "**{}**".format),
        remove=lambda text: text.replace("**", ""),
        placebo=partial(_edit_one_word, "^^{}^^".format),
    ),
}


class Format(EditableCue):
    """A habit of spacing, quoting or markup. Its value is a key of FORMATS."""

    type = "format"
    meaning = "kept"

    @property
    def _rule(self) -> FormatRule:
        return FORMATS[self.value]

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.contains(self._rule.pattern).to_numpy()

    def spans(self, text: str) -> list[Span]:
        return match_spans(re.compile(self._rule.pattern), text)

    def description(self) -> tuple[str, str]:
        return self._rule.description

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        """Write the cue in afresh, so that a text which has it already does not get it twice."""
        return self.edit_texts(self.remove(examples), self._rule.insert)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edit_texts(examples, self._rule.remove)

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Use the format's own placebo if it has one, and otherwise double one space."""
        if self._rule.placebo:
            return self.edit_texts(examples, self._rule.placebo), "other marks in the same places"
        if self.value == "double-space":  # the default placebo doubles a space, which is this very cue
            return examples, "no edit"
        return super().placebo(examples)


class Typo(EditableCue):
    """The second and third letters of one word change places.

    This cue exists only as an edit: the typos that a text already has are neither detected nor removed.
    """

    type = "typo"
    meaning = "kept"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return np.zeros(len(examples), dtype=bool)

    def description(self) -> tuple[str, str]:
        return self.type, "two letters change places"

    def is_edit(self, present: pl.DataFrame, absent: pl.DataFrame) -> np.ndarray:
        """Return a mask of the texts that the edit changed, since `detect` cannot confirm a typo."""
        return (self.texts(present) != self.texts(absent)).to_numpy()

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        misspell = partial(_edit_one_word, lambda word: word[0] + word[2] + word[1] + word[3:])
        return self.edit_texts(examples, misspell)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return examples

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Delete the same word. A model that cannot read the misspelt word has lost no more than that."""
        return self.edit_texts(examples, partial(_edit_one_word, lambda word: "")), "leaving that word out"
