"""The cue in what surrounds an email or a forum post: its headers, the lines that it quotes, its signature.

These surroundings say who wrote a message and where, which often gives its label away. The edit moves a
message's subject and body into the surroundings of another message, called the donor.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue, Span
from shortcut_probe.cues.kinds.insertion import MAX_SPELLINGS, choose_for
from shortcut_probe.cues.kinds.traits import Style
from shortcut_probe.cues.text.tokens import quoted_terms

FIELD = r"[A-Z][\w-]{1,30}:[ \t].*\n(?:[ \t]+\S.*\n)*"  # "Name: value", with any indented lines after it
# Two or more fields before a blank line. One of mail's own fields must be among them, since a dialogue or a
# prompt has such lines too.
HEADERS = re.compile(rf"(?=(?:{FIELD})*?(?:From|To|Sent|Date|Message-I[Dd]):)(?:{FIELD}){{2,}}(?=\s*\n)")
SUBJECT = re.compile(r"(?mi)^(?:subject|title):.*\n")
# A line that starts with a quoting mark and is not a table's row, or a line that introduces a quotation.
QUOTED = re.compile(r"(?m)^(?:[ \t]*(?:>|\|(?!.*\|$)|:[ >]).*|In article .*|.*(?:writes|wrote):[ \t]*)$\n?")
# A rule such as "--", with the last 1 to 12 lines of the text after it.
SIGNATURE = re.compile(r"\n[ \t]*(?:-{2,}|[_=*~]{3,})[ \t]*(?:\n.*){1,12}\Z")


class Message(NamedTuple):
    """A text, split into the parts of a message. A part that it lacks is empty."""

    body: str
    subject: str = ""  # kept apart from the other headers, since it is what the writer has to say
    headers: str = ""
    quoted: str = ""
    signature: str = ""

    @classmethod
    def parse(cls, text: str) -> "Message":
        """Split a text into its parts. A single line, or a text that would have no body, is all body."""
        if "\n" not in text:
            return cls(body=text)
        header_match = HEADERS.match(text)
        body_start = header_match.end() if header_match else 0
        signature_match = SIGNATURE.search(text, body_start)
        body_end = signature_match.start() if signature_match else len(text)
        headers = text[:body_start]
        middle = text[body_start:body_end]
        body = QUOTED.sub("", middle).strip()
        if not body:
            return cls(body=text)
        return cls(
            body=body,
            subject="".join(SUBJECT.findall(headers)),
            headers=SUBJECT.sub("", headers),
            quoted="".join(f"{line.rstrip()}\n" for line in QUOTED.findall(middle)),
            signature=text[body_end:],
        )

    @property
    def surroundings(self) -> str:
        """Return all of the message but its subject and its body."""
        return self.headers + self.quoted + self.signature

    def in_surroundings_of(self, donor: "Message") -> str:
        """Return the text of a message with this subject and body, and with the donor's other parts."""
        top = donor.headers + self.subject
        if top:
            top += "\n"
        return top + donor.quoted + self.body + donor.signature


def surroundings_of(texts: pl.Series) -> pl.Series:
    """Return each text's headers, quoted lines and signature, or "" for a text that has none."""
    return pl.Series("text", [Message.parse(text).surroundings for text in texts], pl.String)


@dataclass(frozen=True)
class Headers(EditableCue):
    """A style of surroundings. Its value is A,B/C,D.

    A message has the cue if its surroundings hold more of the words before the slash than of those after it.
    The edits need donors, which `spelled_as_in` collects. With none, they only strip the surroundings.
    """

    type = "headers"
    meaning = "kept"
    can_be_listed = False
    stable_name = type
    donors_with_cue: tuple[str, ...] = field(default=(), compare=False, repr=False)
    donors_without_cue: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def terms(self) -> list[str]:
        return Style(self.value).terms

    def description(self) -> tuple[str, str]:
        return "headers, signatures and quoted lines", quoted_terms(self.terms)

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return Style(self.value).detect(surroundings_of(self.texts(examples)).to_frame())

    def spans(self, text: str) -> list[Span]:
        matches = [HEADERS.match(text), *QUOTED.finditer(text), SIGNATURE.search(text)]
        return sorted(match.span() for match in matches if match)

    def spelled_as_in(self, examples: pl.DataFrame) -> Self:
        """Return the cue with donors from among the examples that have surroundings."""
        messages = examples.filter(surroundings_of(self.texts(examples)) != "")
        texts = self.texts(messages)
        has_cue = self.detect(messages)
        return replace(
            self,
            donors_with_cue=tuple(texts.filter(has_cue).head(MAX_SPELLINGS)),
            donors_without_cue=tuple(texts.filter(~has_cue).head(MAX_SPELLINGS)),
        )

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._with_donors(examples, self.donors_with_cue)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._with_donors(examples, self.donors_without_cue)

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Use a donor without the cue, which changes the surroundings as much as `insert` does."""
        return self.remove(examples), "those of another message without the cue"

    def _with_donors(self, examples: pl.DataFrame, donors: tuple[str, ...]) -> pl.DataFrame:
        """Give each message the surroundings of one of the donors, chosen at random."""

        def move(text: str) -> str:
            donor = choose_for(text, donors) if donors else ""
            return Message.parse(text).in_surroundings_of(Message.parse(donor))

        return self.edit_texts(examples, move)
