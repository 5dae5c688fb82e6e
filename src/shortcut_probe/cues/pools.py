"""Cues that pool words which may each be too rare to rank. Their value is the terms, apart by commas."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.insertion import ANYWHERE, MAX_SPELLINGS, Insertable, pick, put
from shortcut_probe.cues.phrases import Word
from shortcut_probe.cues.tokens import SLOT, compiled, holds, pattern_of, spaced, tokens_of, written

MOSTLY_ONE, FAMILY = 0.6, "family"


def listed(terms: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(terms) - shown} more" if len(terms) > shown else ""
    return ", ".join(f'"{written(term)}"' for term in terms[:shown]) + more


def any_of(terms: Sequence[str]) -> re.Pattern[str]:
    return compiled(f"({pattern_of(*terms)})")


@dataclass(frozen=True)
class Terms(Insertable):
    type, kind = "terms", "word"
    title: str = field(default=FAMILY, compare=False)

    @property
    def terms(self) -> list[str]:
        return self.value.split(",")

    @property
    def forms(self) -> Sequence[str]:
        return self.spellings or [*map(written, self.terms)]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return any_of(self.terms)

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return holds(self.texts(examples), self.terms)

    def as_seen(self, examples: pl.DataFrame) -> Self | None:
        """With the terms that these examples hold, the commonest first. None if that is mostly one term."""
        tokens = " " + tokens_of(self.texts(examples).filter(self.detect(examples))).list.join(" ") + " "
        rows = Counter({term: tokens.str.contains(f" {term} ", literal=True).sum() for term in self.terms})
        if max(rows.values()) >= MOSTLY_ONE * rows.total():
            return None
        return replace(self, value=",".join(term for term, count in rows.most_common() if count))

    def description(self) -> tuple[str, str]:
        return self.title, listed(self.terms)

    def titled(self, title: str, spellings: dict[str, str]) -> Self:
        return replace(self, title=title)

    @property
    def is_named_by_heading(self) -> bool:
        return self.title != FAMILY

    @property
    def stable_name(self) -> str:
        """A family goes by its commonest terms, which come first."""
        return (
            f"{FAMILY}:{','.join(sorted(self.terms[:3]))}" if self.title == FAMILY else f"list:{self.title}"
        )


@dataclass(frozen=True)
class Swap(EditableCue):
    """Some terms against others of their kind: A,B/C,D. A text with none of them is first given one."""

    type, kind = "swap", "word"
    title: str = field(default="terms", compare=False)
    spellings: dict[str, str] = field(default_factory=dict, compare=False)

    @property
    def terms(self) -> list[str]:
        return self.value.partition("/")[0].split(",")

    @property
    def others(self) -> list[str]:
        return self.value.partition("/")[2].split(",")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Its group is what an edit replaces."""
        return any_of([*self.terms, *self.others, *self.spellings])

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span(1) for match in self.pattern.finditer(text) if spaced(match[1]) in self.terms]

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        mask = holds(texts := self.texts(examples), self.terms)
        mask[mask] = [bool(self.spans(text)) for text in texts.filter(mask)]
        return mask

    def terms_to_report(self, examples: pl.DataFrame) -> Sequence[str]:
        return self.terms

    def description(self) -> tuple[str, str]:
        return f"swap of {self.title}", f"{listed(self.terms, 2)} for {listed(self.others, 2)}"

    @property
    def stable_name(self) -> str:
        return f"swap:{self.title}"

    def titled(self, title: str, spellings: dict[str, str]) -> Self:
        return replace(self, title=title, spellings=spellings)

    def as_in(self, examples: pl.DataFrame) -> Self:
        texts = self.texts(examples)
        texts = texts.filter(holds(texts, [*self.terms, *self.others])).head(MAX_SPELLINGS)
        found = Counter(match[1] for match in map(self.pattern.search, texts) if match)
        return replace(
            self, spellings=self.spellings | {spaced(form): form for form, _ in found.most_common()[::-1]}
        )

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edited(examples, lambda text: text if self.spans(text) else self.filled(text, self.terms))

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edited(examples, lambda text: self.filled(text, self.others))

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        return self.remove(examples), "swapping among the others"

    def filled(self, text: str, terms: Sequence[str]) -> str:
        term = pick(terms, text)
        form, matches = self.spellings.get(term, written(term)), list(self.pattern.finditer(text))
        for match in reversed(matches):
            text = text[: match.start(1)] + form + text[match.end(1) :]
        return text if matches else self._added(text, form)

    def _added(self, text: str, form: str) -> str:
        return put(text, form, ANYWHERE)


class Synonyms(Swap):
    """One word against another that means nearly the same. Only texts with one of them are edited."""

    type = "synonyms"
    is_named_by_heading = False

    def description(self) -> tuple[str, str]:
        return "word choice", f"{listed(self.terms)} for {listed(self.others)}"

    @property
    def stable_name(self) -> str:
        return f"{self.type}:{'/'.join(sorted(self.value.split('/')))}"

    def can_edit(self, examples: pl.DataFrame) -> np.ndarray:
        return holds(self.texts(examples), self.vocabulary)

    in_scope = can_edit

    @property
    def vocabulary(self) -> list[str]:
        return [*self.terms, *self.others]

    def _added(self, text: str, form: str) -> str:
        return text


@dataclass(frozen=True)
class Slot(Swap):
    """A swap of what fills the slot of a set phrase."""

    type, can_be_listed = "slot", False
    frame: Word = field(default_factory=Word)

    @property
    def vocabulary(self) -> list[str]:
        return [*self.terms, *self.others, *self.frame.terms]

    def in_scope(self, examples: pl.DataFrame) -> np.ndarray:
        return self.frame.detect(examples)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return self.frame.pattern

    def description(self) -> tuple[str, str]:
        return f'slot in "{written(self.frame.value)}"', listed(self.terms)

    @property
    def aliases(self) -> list[str]:
        return [*super().aliases, self.description()[0]]

    @property
    def stable_name(self) -> str:
        return f"slot:{self.frame.value}"

    def spec(self, has_pairs: bool) -> str:
        return f"{super().spec(has_pairs)} in {self.frame.type}:{self.frame.value}"

    def as_in(self, examples: pl.DataFrame) -> Self:
        frames = [match[0].replace(match[1], SLOT).strip() for match in self.frame.matches(examples)]
        return replace(super().as_in(examples), frame=replace(self.frame, spellings=tuple(frames[:1])))

    def fillers(self, examples: pl.DataFrame) -> list[str]:
        """Of each example, or "" for one that lacks the phrase."""
        return [spaced(match[1]) if match else "" for match in map(self.pattern.search, self.texts(examples))]

    def _added(self, text: str, form: str) -> str:
        return put(text, self.frame.forms[0].replace(SLOT, form), self.frame.place)


class Style(Cue):
    """A text has it if more of its words are among the terms before the slash than after it."""

    type, meaning, is_broad, can_be_listed = "style", "trait", True, False

    @property
    def vocabulary(self) -> list[str]:
        return []  # its words are everywhere

    @property
    def stable_name(self) -> str:
        return self.type

    @property
    def terms(self) -> list[str]:
        return self.value.partition("/")[0].split(",")

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        tokens = tokens_of(self.texts(examples))
        typical, other = (
            tokens.list.eval(pl.element().is_in(side.split(","))).list.sum() for side in self.value.split("/")
        )
        return (typical > other).to_numpy()

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in any_of(self.terms).finditer(text)]

    def description(self) -> tuple[str, str]:
        return self.type, listed(self.terms, 5)
