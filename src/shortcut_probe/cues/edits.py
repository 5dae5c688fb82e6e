"""Writing a cue into a text and taking it out, and a placebo edit that should mean nothing."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from shortcut_probe.cues.cue import TOKEN, Cue

Edit = Callable[[str], str]
PLACEBOS = ("Item 7:", "(part b)")  # the first that shares no token with the cue


@dataclass(frozen=True)
class Edits:
    insert: Edit
    remove: Edit
    placebo: Edit
    placebo_name: str
    both_texts: bool = False


def edits_for(cue: Cue, examples: list[str]) -> Edits | None:
    """None if no edit can change the cue and leave the meaning.

    `examples` have the cue, and show its spelling.
    """
    if cue.type == "case":
        to_case, from_case = {
            "upper": (str.upper, str.lower),
            "lower": (str.lower, str.upper),
            "capital": (_capital, _small),
        }[cue.value]
        return Edits(
            to_case,
            from_case,
            lambda text: text.replace(" ", "  "),
            "doubling every space",
            cue.value != "capital",
        )
    if cue.type not in ("opening", "closing", "punctuation", "word", "bigram"):
        return None
    pattern = re.compile(phrase_pattern(cue), re.IGNORECASE)
    found = next(filter(None, map(pattern.search, examples)), None)
    spelling = found[0] if found else str(cue.value)
    placebo = next(
        text
        for text in PLACEBOS
        if text == PLACEBOS[-1] or not set(re.findall(TOKEN, text.lower())) & set(cue.value.split())
    )

    def adding(phrase: str) -> Edit:
        return lambda text: f"{phrase} {text}" if cue.type == "opening" else f"{text} {phrase}"

    def remove(text: str) -> str:
        shorter = pattern.sub("", text).strip()
        return remove(shorter) if shorter and shorter != text else text

    return Edits(
        lambda text: text if pattern.search(text) else adding(spelling)(text),
        remove,
        adding(placebo),
        f'adding "{placebo}"',
    )


def phrase_pattern(cue: Cue) -> str:
    tokens = [
        rf"(?<!\w){re.escape(token)}(?!\w|'\w)" if re.match(r"\w", token) else re.escape(token)
        for token in cue.value.split()
    ]
    return "^" * (cue.type == "opening") + r"\s*".join(tokens) + "$" * (cue.type == "closing")


def _capital(text: str) -> str:
    return re.sub(
        r"[^\W\d_]", lambda letter: letter[0].upper(), text.lower() if text.isupper() else text, count=1
    )


def _small(text: str) -> str:
    return re.sub(r"[^\W\d_]", lambda letter: letter[0].lower(), text, count=1)
