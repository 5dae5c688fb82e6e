"""Cues that a user defines: by a regular expression, by a function that detects, or by one that edits.

A user's regular expression must not be able to run for ever. So polars matches it where it can, in time
proportional to the text, and otherwise the `regex` package matches it under a time limit.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np
import polars as pl
import regex

from shortcut_probe.cues.cue import BOTH, TEXT_FIELDS, Cue, EditableCue, Span
from shortcut_probe.cues.kinds.insertion import ANYWHERE, END, MAX_SPELLINGS, START, Insertable
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.errors import UserError, shortened
from shortcut_probe.own_code import explain_user_failures, load_user_object

# A slow pattern gets MAX_SECONDS for one text. For many texts it gets that once, and a little more for each.
MAX_SECONDS = 2.0
MIN_SECONDS = 1e-3
SECONDS_PER_TEXT = 1e-4
SECONDS_PER_CHARACTER = 2e-6
# polars would accept this syntax, but mean something else by it than Python does: \< and \>, set operations
# in a character class, possessive repeats, and verbose mode.
AMBIGUOUS_SYNTAX = re.compile(r"\\[<>]|\[[^]]*(\[|&&|--|~~)|[*+?}]\+|\(\?[a-z]*x")
# Two private-use characters, which polars writes around each match to show where it lies.
MATCH_START = "\U000f0000"
MATCH_END = "\U000f0001"

MAX_FAILED_SHARE = 0.02  # a user's edit may fail on this share of rows, which moves a gap by a point or less
REPEATED_ROWS = 100  # this many rows are edited twice, to check that the edit is deterministic
EDIT_USAGE = (
    "It is given a row as a dict, and whether the row should have the cue. It returns the new text, or for a "
    "pair both texts."
)


@dataclass(frozen=True)
class Regex(Insertable):
    """A match of a regular expression. Its edit inserts what the pattern has matched in other texts."""

    type = "regex"
    place: str = field(default=ANYWHERE, compare=False)

    @property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.value)

    def found_in(self, texts: Iterable[str]) -> list[bool]:
        """Return whether the pattern matches in each text, or raise a UserError if it is too slow."""
        if _polars_can_match(self.value):
            return pl.Series(texts, dtype=pl.String).str.contains(self.value).to_list()
        deadline = time.monotonic() + MAX_SECONDS
        has_match = []
        for text in texts:
            deadline += SECONDS_PER_TEXT + SECONDS_PER_CHARACTER * len(text)
            has_match.append(bool(_timed_spans(self.value, text, deadline - time.monotonic())))
        return has_match

    def spans(self, text: str) -> list[Span]:
        """Return the spans of the matches that are not empty."""
        if _polars_can_match(self.value) and MATCH_START not in text and MATCH_END not in text:
            spans = _polars_spans(self.value, text)
        else:
            spans = _timed_spans(self.value, text, MAX_SECONDS)
        return [(start, end) for start, end in spans if start < end]

    def spelled_as_in(self, examples: pl.DataFrame) -> Self:
        """Return the cue with the examples' matches as its spellings.

        If all those matches open their texts, or all close them, an edit inserts the cue in that place too.
        """
        spellings = []
        all_before = ""
        all_after = ""
        for text in self.texts(examples).filter(self.detect(examples)).head(MAX_SPELLINGS):
            for start, end in self.spans(text)[:1]:
                spelling = text[start:end].strip()
                if spelling:
                    spellings.append(spelling)
                    all_before += text[:start]
                    all_after += text[end:]
        place = ANYWHERE
        if not all_before.strip():
            place = START
        elif not all_after.strip():
            place = END
        return replace(self, spellings=tuple(spellings) or self.spellings, place=place)

    def spec(self, has_pairs: bool) -> str:
        prefix = "both:" if self.field == BOTH else ""
        return prefix + super().spec(has_pairs)


@cache
def _polars_can_match(pattern: str) -> bool:
    """Return whether polars reads the pattern as Python does. It has no look-around or back-references."""
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError:
        return False
    return not AMBIGUOUS_SYNTAX.search(pattern)


def _polars_spans(pattern: str, text: str) -> list[Span]:
    """Return the spans of the matches. polars reports none, so they are read from marks around each match."""
    marked = pl.Series([text]).str.replace_all(pattern, MATCH_START + "${0}" + MATCH_END).item()
    marks = re.finditer(f"[{MATCH_START}{MATCH_END}]", marked)
    positions = [mark.start() - earlier_marks for earlier_marks, mark in enumerate(marks)]
    return list(zip(positions[::2], positions[1::2], strict=True))


def _timed_spans(pattern: str, text: str, seconds: float) -> list[Span]:
    """Return the spans of the matches, or raise a UserError if finding them takes longer than `seconds`."""
    timeout = min(max(seconds, MIN_SECONDS), MAX_SECONDS)
    try:
        return [match.span() for match in regex.finditer(pattern, text, timeout=timeout)]
    except TimeoutError:
        raise UserError(
            f"the regex {shortened(pattern)} is too slow: it tries the same text in too many ways. Avoid a "
            "repeat inside a repeat, or leave out look-arounds and back-references."
        ) from None


class Function(Cue):
    """The rows for which a user's function returns True.

    Its value is module:function, and the module may lie in the current folder.
    """

    type = "function"
    runs_user_code = True

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        function = load_user_object(self.value)
        keys = ", ".join(_row_keys(examples))
        usage = f"It is given a dict with the keys {keys}, and returns True or False."
        with explain_user_failures(f"the cue {self.value} failed", usage):
            return np.array([bool(function(row)) for row in _row_dicts(examples)], dtype=bool)


@dataclass(frozen=True)
class OwnEdit(EditableCue):
    """A study's cue that the user's own function writes into a row and takes out of it.

    Its value is module:function. No spec names this kind: it is made from a shortcut's `edit` in a config.
    """

    type = "edit"
    detector: Cue = field(kw_only=True)  # the cue that the function writes

    @classmethod
    def around(cls, detector: Cue, function: str) -> Self:
        """Return a cue that `detector` detects, and that the function named as module:function edits."""
        return cls(function, detector=detector, field=BOTH)

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.detector.detect(examples)

    def applies(self, examples: pl.DataFrame) -> np.ndarray:
        return self.detector.applies(examples)

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._call_edit(examples, present=True)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._call_edit(examples, present=False)

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Leave the examples as they are, since no harmless counterpart of a user's edit is known."""
        return examples, "no edit"

    def checked_forms(self, examples: pl.DataFrame) -> list[pl.DataFrame]:
        """Return the examples without the cue and with it.

        Raise a UserError if the detector disagrees with the edit too often, or if the edit is random.
        """
        without_cue = self.remove(examples)
        with_cue = self.insert(examples)
        for present, rows in ((False, without_cue), (True, with_cue)):
            has_failed = self.detect(rows) != present
            if has_failed.mean() > MAX_FAILED_SHARE:
                example = shortened(self.texts(rows.filter(has_failed))[0])
                raise UserError(
                    f"after {self.value}(row, {present}), {has_failed.sum():,} of {len(rows):,} rows "
                    f"{'lack' if present else 'still have'} the cue, such as {example!r}. Make the edit and "
                    "the cue agree."
                )
        if not self.insert(examples.head(REPEATED_ROWS)).equals(with_cue.head(REPEATED_ROWS)):
            raise UserError(
                f"{self.value} gives another text each time. Seed its choices with the row's text."
            )
        return [without_cue, with_cue]

    def _call_edit(self, examples: pl.DataFrame, present: bool) -> pl.DataFrame:
        """Return the examples with the texts that the user's function gives, after checking their shape."""
        edit = load_user_object(self.value)
        new_rows = []
        for row in _row_dicts(examples):
            text_count = 1 if row["text_pair"] is None else 2
            with explain_user_failures(f"the edit {self.value} failed", EDIT_USAGE):
                result = edit(row, present)
            texts = result if isinstance(result, list | tuple) else [result]
            if len(texts) != text_count or not all(isinstance(text, str) for text in texts):
                raise UserError(f"the edit {self.value} returned {shortened(repr(result))}. {EDIT_USAGE}")
            new_rows.append((texts[0], texts[1] if text_count == 2 else None))
        schema = dict.fromkeys(TEXT_FIELDS, pl.String)
        return examples.with_columns(pl.DataFrame(new_rows, schema, orient="row").get_columns())


def _row_keys(examples: pl.DataFrame) -> dict[str, str]:
    """Return the keys of the dict that a user's function is given, each with the column that fills it."""
    return other_columns(examples) | {name: name for name in TEXT_FIELDS}


def _row_dicts(examples: pl.DataFrame) -> Iterator[dict[str, Any]]:
    """Return the rows as a user's function gets them: the texts, and the file's other columns by name."""
    return examples.select(**_row_keys(examples)).iter_rows(named=True)
