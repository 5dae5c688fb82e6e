"""Writing a cue into a text and taking it out, and a placebo edit that should mean nothing."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from shortcut_probe.cues.cue import TOKEN, Cue

Edit = Callable[[str], str]
# The placebo is the first that shares no word or mark with the cue. It is of the same sort, and adds no
# meaning.
PLACEBOS = {
    "marks": (";", ",", "-", "~"),
    "opening": ("Well,", "Anyway:", "So"),
    "words": ("anyway", "though", "really"),
}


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
    sort = "marks" if not re.search(r"\w", cue.value) else "opening" if cue.type == "opening" else "words"
    placebo = min(
        PLACEBOS[sort], key=lambda text: len(set(re.findall(TOKEN, text.lower())) & set(cue.value.split()))
    )

    def adding(phrase: str) -> Edit:
        if cue.type == "opening":
            return lambda text: f"{phrase} {text}"
        if sort == "marks":  # in place of a full stop, and spaced as that was
            return lambda text: text[:-1] + phrase if re.search(r"[^.]\.$", text) else f"{text} {phrase}"
        return lambda text: f"{text} {phrase}"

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
