"""What counts as a token. The patterns serve both polars and Python's `re`."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import cast

import numpy as np
import polars as pl
import regex

# Chinese and Japanese have no spaces, so each character is a token, and a word is a run of them.
UNSPACED = "\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\uf900-\ufaff"
LETTER = rf"[^\W{UNSPACED}]"
APOSTROPHE = "['\N{RIGHT SINGLE QUOTATION MARK}]"
TOKEN = rf"[{UNSPACED}]|{LETTER}+(?:{APOSTROPHE}{LETTER}+)*|[^\w\s]"
# Not inside a token.
BOUNDARY = rf"(?-i:(?!(?<={LETTER}){APOSTROPHE}?{LETTER})(?!(?<={LETTER}{APOSTROPHE}){LETTER}))"
SLOT = "___"  # in a phrase, it stands for up to four words
STOPS = set(".!?\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}")


def tokens_of(texts: pl.Series) -> pl.Series:
    return texts.str.to_lowercase().str.extract_all(TOKEN)


def spaced(text: str) -> str:
    """Its tokens, in lower case and apart by spaces."""
    return " ".join(re.findall(TOKEN, text.lower()))


def written(tokens: str) -> str:
    """Tokens as a reader expects them, with no spaces in a script that has none."""
    return re.sub(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])", "", tokens)


def words_of(tokens: Iterable[str]) -> list[str]:
    """The words among the tokens, and each pair of unspaced characters."""
    line = " ".join(tokens)
    pairs = [] if line.isascii() else re.findall(f"(?=([{UNSPACED}] [{UNSPACED}]))", line)
    return [token for token in line.split() if token[0].isalnum()] + pairs


def is_unspaced(token: str) -> bool:
    return bool(re.match(f"[{UNSPACED}]", token))


def pattern_of(*phrases: str) -> str:
    """What finds any of these phrases in a text, as whole tokens. A slot is a group."""

    def of(phrase: str) -> str:
        tokens = phrase.split()
        parts = [
            r"(\S{1,30}?(?: \S{1,30}?){0,3}?)" if token == SLOT else re.escape(token) for token in tokens
        ]
        are_words = [token[0].isalnum() and not is_unspaced(token) for token in tokens]
        gaps = [r"\s+" if first and second else r"\s*" for first, second in pairwise(are_words)]
        return "".join(part + gap for part, gap in zip(parts, [*gaps, ""], strict=True))

    # The lookahead spares most places in a text the rest.
    starts = (
        ""
        if any(p.startswith(SLOT) for p in phrases)
        else f"(?=[{re.escape(''.join(sorted({p[0] for p in phrases})))}])"
    )
    return f"{starts}{BOUNDARY}(?:{'|'.join(map(of, sorted(phrases, key=len, reverse=True)))}){BOUNDARY}"


def compiled(pattern: str) -> re.Pattern[str]:
    """In any case. `re` takes milliseconds over the ranges in each boundary, and an audit has hundreds."""
    return cast(re.Pattern[str], regex.compile(pattern, regex.IGNORECASE))


def holds(texts: pl.Series, phrases: Sequence[str], anchors: tuple[str, str] = ("", "")) -> np.ndarray:
    """A mask of the texts that hold any of the phrases, as whole tokens."""
    mask = (
        texts.str.to_lowercase()
        .str.contains_any([max(p.split(), key=len) for p in phrases])
        .to_numpy()
        .copy()
    )
    choices = "|".join(pl.escape_regex(f" {phrase} ") for phrase in phrases)
    lines = " " + tokens_of(texts.filter(mask)).list.join(" ") + " "
    mask[mask] = lines.str.contains(f"(?:{choices})".join(anchors)).to_numpy()
    return mask
