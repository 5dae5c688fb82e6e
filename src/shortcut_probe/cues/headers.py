"""What surrounds a message: its headers, the lines that it quotes, and its signature."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.insertion import MAX_SPELLINGS, pick
from shortcut_probe.cues.pools import Style, listed

FIELD = r"[A-Z][\w-]{1,30}:[ \t].*\n(?:[ \t]+\S.*\n)*"
# One of mail's own fields must be among them, since a dialogue or a prompt has such lines too.
HEADERS = re.compile(rf"(?=(?:{FIELD})*?(?:From|To|Sent|Date|Message-I[Dd]):)(?:{FIELD}){{2,}}(?=\s*\n)")
SUBJECT = re.compile(r"(?mi)^(?:subject|title):.*\n")
QUOTED = re.compile(r"(?m)^(?:[ \t]*(?:>|\|(?!.*\|$)|:[ >]).*|In article .*|.*(?:writes|wrote):[ \t]*)$\n?")
SIGNATURE = re.compile(r"\n[ \t]*(?:-{2,}|[_=*~]{3,})[ \t]*(?:\n.*){1,12}\Z")


class Message(NamedTuple):
    headers: str
    subject: str  # which is what the writer has to say, as the body is
    quoted: str
    body: str
    signature: str

    @classmethod
    def of(cls, text: str) -> "Message":
        headers = found[0] if (found := HEADERS.match(text)) else ""
        signature = found[0] if (found := SIGNATURE.search(text, len(headers))) else ""
        rest = text[len(headers) : len(text) - len(signature)]
        if "\n" not in text or not (body := QUOTED.sub("", rest).strip()):
            return cls("", "", "", text, "")
        quoted = "".join(f"{line.rstrip()}\n" for line in QUOTED.findall(rest))
        return cls(SUBJECT.sub("", headers), "".join(SUBJECT.findall(headers)), quoted, body, signature)

    @property
    def surroundings(self) -> str:
        return self.headers + self.quoted + self.signature

    def within(self, other: "Message") -> str:
        top = other.headers + self.subject
        return (top and f"{top}\n") + other.quoted + self.body + other.signature


def surroundings_of(texts: pl.Series) -> pl.Series:
    return pl.Series("text", [Message.of(text).surroundings for text in texts], pl.String)


@dataclass(frozen=True)
class Headers(EditableCue):
    """A text has it if its surroundings have that style. An edit gives the body another message's."""

    type, meaning, can_be_listed = "headers", "kept", False
    # Messages without the cue, and with it.
    donors: tuple[tuple[str, ...], ...] = field(default=((), ()), compare=False, repr=False)

    @property
    def stable_name(self) -> str:
        return self.type

    @property
    def terms(self) -> list[str]:
        return Style(self.value).terms

    def description(self) -> tuple[str, str]:
        return "headers, signatures and quoted lines", listed(self.terms)

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return Style(self.value).detect(surroundings_of(self.texts(examples)).to_frame())

    def spans(self, text: str) -> list[tuple[int, int]]:
        found = [HEADERS.match(text), *QUOTED.finditer(text), SIGNATURE.search(text)]
        return sorted(match.span() for match in found if match)

    def as_in(self, examples: pl.DataFrame) -> Self:
        examples = examples.filter(surroundings_of(self.texts(examples)) != "")
        texts, has = self.texts(examples), self.detect(examples)
        return replace(self, donors=tuple(tuple(texts.filter(m).head(MAX_SPELLINGS)) for m in (~has, has)))

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._moved(examples, self.donors[1])

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._moved(examples, self.donors[0])

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        return self.remove(examples), "those of another message without the cue"

    def _moved(self, examples: pl.DataFrame, donors: tuple[str, ...]) -> pl.DataFrame:
        return self.edited(
            examples, lambda text: Message.of(text).within(Message.of(pick(donors or [""], text)))
        )
