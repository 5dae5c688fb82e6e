"""Cues in what the web adds to a text: links, mentions, hashtags and retweet marks.

Each may be honest evidence, as a link is of spam. So, like a word, none is a shortcut merely for predicting
the label.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shortcut_probe.cues.kinds.insertion import END, START, Insertable

HANDLE = r"@\w{1,50}"


@dataclass(frozen=True)
class WebMarkRule:
    """How to name, find and write one kind of mark."""

    description: str
    pattern: str
    place: str
    default_form: str  # what an edit inserts if no text has such a mark


WEB_MARKS = {
    # A link does not take in the punctuation after it.
    "link": WebMarkRule(
        "a link", r"(?i)\b(?:https?://|www\.)\S*[^\s.,;:!?)\]\"']", END, "https://example.com/a"
    ),
    # The handle of a retweet belongs to that mark, and an e-mail address is no mention.
    "mention": WebMarkRule("a mention", rf"(?<![\w@])(?<!\bRT ){HANDLE}", START, "@user"),
    # It needs a letter, since "#1" is a rank. After "&" or "/", it is part of an HTML entity or of a link.
    "hashtag": WebMarkRule("a hashtag", r"(?<![\w&/#])#\d{0,20}[^\W\d]\w*", END, "#news"),
    "retweet": WebMarkRule("a retweet mark", rf"\bRT {HANDLE}:?", START, "RT @user:"),
}


@dataclass(frozen=True)
class WebMark(Insertable):
    """Any mark of one kind. Its value is a key of WEB_MARKS."""

    type = "web"

    @property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(WEB_MARKS[self.value].pattern)

    @property
    def place(self) -> str:  # type: ignore[override]
        """Return where in a text an edit puts the mark."""
        return WEB_MARKS[self.value].place

    @property
    def forms(self) -> Sequence[str]:
        return self.spellings or [WEB_MARKS[self.value].default_form]

    def description(self) -> tuple[str, str]:
        return "web mark", WEB_MARKS[self.value].description
