"""Lists of terms that can stand for one another: the built-in ones, and the user's."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from shortcut_probe.cues.tokens import spaced
from shortcut_probe.data.reading.lines import read_lines
from shortcut_probe.errors import UserError

IDENTITY = "identity terms"
OF_PEOPLE = (IDENTITY, "names")
MAX_TERMS = 1000
Kinds = dict[str, dict[str, str]]  # a kind -> each term's tokens -> its spelling


def kinds_with(own: Any) -> Kinds:
    """`own` is files of one term a line, each named for its kind, or a dict from a kind to its terms."""
    if not isinstance(own, Mapping):
        paths = [own] if isinstance(own, str | os.PathLike) else own or ()
        own = {Path(path).stem.replace("_", " "): read_lines(path) for path in paths}
    return _built_in() | {name: _terms(name, terms) for name, terms in own.items()}


def is_built_in(kind: str, kinds: Kinds) -> bool:
    return kinds[kind] == _built_in().get(kind)


@cache
def _built_in() -> Kinds:
    lists = tomllib.loads(files("shortcut_probe.cues").joinpath("kinds.toml").read_text("utf-8"))
    return {name: _terms(name, terms.split(",")) for name, terms in lists.items()}


def _terms(name: str, listed: Iterable[str]) -> dict[str, str]:
    terms = {spaced(term): " ".join(term.split()) for term in listed if term.strip()}
    if not 2 <= len(terms) <= MAX_TERMS or any({*term} & {*",/"} for term in terms):
        raise UserError(f"--terms: list 2 to {MAX_TERMS:,} {name}, one a line, with no comma or slash.")
    return terms
