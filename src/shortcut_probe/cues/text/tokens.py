"""Splitting texts into tokens, and finding phrases in them as whole tokens.

A token is a word with any apostrophes inside it, a single mark, or a single character of a script that has no
spaces. Cues hold their phrases in a normal form: lower-case tokens between single spaces, as in "hi , tom".
"""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import polars as pl
import regex

# The patterns from here to TOKEN must mean the same to polars and to Python's `re`.
# Chinese and Japanese have no spaces, so each character is a token, and a word is a run of them.
UNSPACED = "\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\uf900-\ufaff"
LETTER = rf"[^\W{UNSPACED}]"  # a letter, digit or underscore, in a script that has spaces
APOSTROPHE = "['\N{RIGHT SINGLE QUOTATION MARK}]"
TOKEN = rf"[{UNSPACED}]|{LETTER}+(?:{APOSTROPHE}{LETTER}+)*|[^\w\s]"
# This matches at any position that is not inside a token. Unlike \b, it does not split "don't".
BOUNDARY = rf"(?-i:(?!(?<={LETTER}){APOSTROPHE}?{LETTER})(?!(?<={LETTER}{APOSTROPHE}){LETTER}))"

SLOT = "___"  # in a phrase, this stands for any one to four words
SLOT_GROUP = r"(\S{1,30}?(?: \S{1,30}?){0,3}?)"
SENTENCE_ENDS = set(".!?\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}")


def tokens_of(texts: pl.Series) -> pl.Series:
    """Return each text as a list of lower-case tokens."""
    return texts.str.to_lowercase().str.extract_all(TOKEN)


def token_lines(texts: pl.Series) -> pl.Series:
    """Return each text in normal form, with a space at each end so that every token lies between two."""
    return " " + tokens_of(texts).list.join(" ") + " "


def normal_form(text: str) -> str:
    """Return the text's tokens in lower case, joined by single spaces."""
    return " ".join(re.findall(TOKEN, text.lower()))


def display_form(phrase: str) -> str:
    """Return a phrase in normal form as a reader expects it, with no spaces in a script that has none."""
    return re.sub(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])", "", phrase)


def quoted_terms(terms: Sequence[str], shown: int = 3) -> str:
    """Return the first terms for a cue's name, as in `"a", "b", "c" and 4 more`."""
    quoted = ", ".join(f'"{display_form(term)}"' for term in terms[:shown])
    return f"{quoted} and {len(terms) - shown} more" if len(terms) > shown else quoted


def words_of(tokens: Iterable[str]) -> list[str]:
    """Return the tokens that are not marks, followed by each pair of neighbouring unspaced characters.

    The pairs stand in for the words of Chinese and Japanese, which are not segmented.
    """
    line = " ".join(tokens)
    pairs = [] if line.isascii() else re.findall(f"(?=([{UNSPACED}] [{UNSPACED}]))", line)
    return [token for token in line.split() if token[0].isalnum()] + pairs


def is_unspaced(token: str) -> bool:
    """Return whether the token is of a script that is written without spaces."""
    return bool(re.match(f"[{UNSPACED}]", token))


def match_spans(pattern: re.Pattern[str], text: str) -> list[tuple[int, int]]:
    """Return the start and the end of each match of the pattern."""
    return [match.span() for match in pattern.finditer(text)]


def phrase_pattern(*phrases: str) -> str:
    """Return a regular expression that finds any of these phrases in a raw text, as whole tokens.

    The phrases are in normal form, and the longest is tried first. Each slot becomes a capturing group.
    """
    lookahead = ""
    if not any(phrase.startswith(SLOT) for phrase in phrases):
        # A check of the first character spares most positions in a text the costlier check of the boundary.
        initials = "".join(sorted({phrase[0] for phrase in phrases}))
        lookahead = f"(?=[{re.escape(initials)}])"
    longest_first = sorted(phrases, key=len, reverse=True)
    choices = "|".join(map(_tokens_pattern, longest_first))
    return f"{lookahead}{BOUNDARY}(?:{choices}){BOUNDARY}"


def _tokens_pattern(phrase: str) -> str:
    """Return a pattern for one phrase's tokens. Spaces are needed between words, and optional elsewhere."""
    tokens = phrase.split()
    parts = [SLOT_GROUP if token == SLOT else re.escape(token) for token in tokens]
    is_word = [token[0].isalnum() and not is_unspaced(token) for token in tokens]
    gaps = [r"\s+" if all(neighbours) else r"\s*" for neighbours in pairwise(is_word)]
    return "".join(part + gap for part, gap in zip(parts, [*gaps, ""], strict=True))


def compile_caseless(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that ignores letter case.

    This uses the `regex` package. `re` takes milliseconds to compile the character ranges in each BOUNDARY,
    and an audit compiles hundreds of them.
    """
    return cast(re.Pattern[str], regex.compile(pattern, regex.IGNORECASE))


def compile_terms(terms: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern that finds any of the terms in any letter case, as its first group."""
    return compile_caseless(f"({phrase_pattern(*terms)})")


def contains_phrase(
    texts: pl.Series, phrases: Sequence[str], anchors: tuple[str, str] = ("", "")
) -> np.ndarray:
    """Return a mask of the texts that hold any of the phrases, as whole tokens.

    The phrases are in normal form and have no slots. `anchors` go before and after them in the pattern, so
    ("^", "") asks for a phrase at the start of a text.
    """
    # Tokenising is the slow part, so it is done only for the texts that hold a phrase's longest token.
    longest_tokens = [max(phrase.split(), key=len) for phrase in phrases]
    mask = texts.str.to_lowercase().str.contains_any(longest_tokens).to_numpy().copy()
    choices = "|".join(pl.escape_regex(f" {phrase} ") for phrase in phrases)
    start, end = anchors
    mask[mask] = token_lines(texts.filter(mask)).str.contains(f"{start}(?:{choices}){end}").to_numpy()
    return mask
