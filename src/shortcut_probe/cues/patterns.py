"""Matching a user's regular expression, which must not be able to run for ever."""

import re
import time
from functools import cache

import polars as pl
import regex

from shortcut_probe.errors import UserError, shortened

SECONDS, SECONDS_PER_CHARACTER = 2.0, 2e-6
# polars would accept these, but mean something else by them than Python does.
READ_OTHERWISE = re.compile(r"\\[<>]|\[[^]]*(\[|&&|--|~~)|[*+?}]\+|\(\?[a-z]*x")
START, END = "\U000f0000", "\U000f0001"  # private characters


@cache
def is_linear(pattern: str) -> bool:
    """polars takes time in proportion to the text, but knows no look-around and no back-references."""
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError:
        return False
    return not READ_OTHERWISE.search(pattern)


def contains(pattern: str, texts: pl.Series) -> list[bool]:
    if is_linear(pattern):
        return texts.str.contains(pattern).to_list()
    deadline = time.monotonic() + SECONDS
    found = []
    for text in texts:
        deadline += SECONDS_PER_CHARACTER * (len(text) + 50)
        found.append(bool(_timed(pattern, text, deadline - time.monotonic())))
    return found


def spans(pattern: str, text: str) -> list[tuple[int, int]]:
    if not is_linear(pattern) or START in text or END in text:
        return _timed(pattern, text, SECONDS)
    marked = pl.Series([text]).str.replace_all(pattern, f"{START}${{0}}{END}").item()
    places = [mark.start() - number for number, mark in enumerate(re.finditer(f"[{START}{END}]", marked))]
    return list(zip(places[::2], places[1::2], strict=True))


def _timed(pattern: str, text: str, seconds: float) -> list[tuple[int, int]]:
    try:
        return [
            match.span() for match in regex.finditer(pattern, text, timeout=min(max(seconds, 1e-3), SECONDS))
        ]
    except TimeoutError:
        raise UserError(
            f"the regex {shortened(pattern)} is too slow: it tries the same text in too many ways. Avoid a "
            "repeat inside a repeat, or leave out look-arounds and back-references."
        ) from None
