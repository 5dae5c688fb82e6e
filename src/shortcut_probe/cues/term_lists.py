"""Lists of terms that can stand for one another, such as names, places and identity terms.

The audit swaps the terms of a list for each other, to see whether the model treats them differently. The
built-in lists are in `term_lists.toml`, and a user adds or replaces lists with `--terms`.
"""

import os
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from shortcut_probe.cues.text.tokens import normal_form
from shortcut_probe.data.reading.decoding import read_lines
from shortcut_probe.errors import UserError

IDENTITY = "identity terms"
LISTS_OF_PEOPLE = (IDENTITY, "names")
MAX_TERMS = 1000

TermLists = dict[str, dict[str, str]]  # a list's title -> each term in normal form -> its spelling


def load_term_lists(user_lists: Any) -> TermLists:
    """Return the built-in lists and the user's. A user's list replaces a built-in one of the same title.

    `user_lists` is None, a dict from a title to its terms, or one or more paths. Each file holds one term a
    line, and its name gives the title.
    """
    if isinstance(user_lists, str | os.PathLike):
        user_lists = [user_lists]
    if not isinstance(user_lists, Mapping):
        user_lists = {Path(path).stem.replace("_", " "): read_lines(path) for path in user_lists or ()}
    return _built_in_lists() | {title: _spellings(title, terms) for title, terms in user_lists.items()}


def is_built_in(title: str, lists: TermLists) -> bool:
    """Return whether the list with this title is a built-in one that the user has not changed."""
    return lists[title] == _built_in_lists().get(title)


@cache
def _built_in_lists() -> TermLists:
    source = files("shortcut_probe.cues").joinpath("term_lists.toml").read_text("utf-8")
    return {title: _spellings(title, terms.split(",")) for title, terms in tomllib.loads(source).items()}


def _spellings(title: str, terms: Iterable[str]) -> dict[str, str]:
    """Return a dict from each term's normal form to its spelling, or refuse a list that cannot be used."""
    spellings = {normal_form(term): " ".join(term.split()) for term in terms if term.strip()}
    has_separator = any("," in term or "/" in term for term in spellings)  # these divide a spec's terms
    if has_separator or not 2 <= len(spellings) <= MAX_TERMS:
        raise UserError(f"--terms: list 2 to {MAX_TERMS:,} {title}, one a line, with no comma or slash.")
    return spellings
