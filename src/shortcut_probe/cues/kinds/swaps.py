"""Cues whose edit replaces words by others of the same sort, in place of adding or deleting them.

Taking such a cue out puts its alternative in: another name, a synonym, the other gender, the other speaker.
Terms are held in normal form: lower-case tokens between single spaces.

A method with no docstring implements one of `Cue` or `EditableCue`, which `cue.py` describes.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import EditableCue, Span
from shortcut_probe.cues.kinds.insertion import ANYWHERE, MAX_SPELLINGS, choose_for, insert_phrase
from shortcut_probe.cues.kinds.phrases import Word
from shortcut_probe.cues.text.tokens import (
    SLOT,
    compile_terms,
    contains_phrase,
    display_form,
    match_spans,
    normal_form,
    quoted_terms,
)


@dataclass(frozen=True)
class Swap(EditableCue):
    """Some terms against others of their sort. Its value is A,B/C,D, and a text with A or B has the cue.

    An edit adds a term to a text that has none, so that the two forms differ only in which term they hold.
    """

    type = "swap"
    kind = "word"
    title: str = field(default="terms", compare=False)  # of the term list that holds the terms
    # How to write each term. This may hold further terms of the same list, which an edit replaces too.
    spellings: dict[str, str] = field(default_factory=dict, compare=False)

    @property
    def terms(self) -> list[str]:
        return self.value.partition("/")[0].split(",")

    @property
    def others(self) -> list[str]:
        """Return the terms after the slash, which take the cue's place when it is removed."""
        return self.value.partition("/")[2].split(",")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Return a pattern whose first group is what an edit replaces."""
        return compile_terms([*self.terms, *self.others, *self.spellings])

    def spans(self, text: str) -> list[Span]:
        return [match.span(1) for match in self.pattern.finditer(text) if normal_form(match[1]) in self.terms]

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        texts = self.texts(examples)
        # The quick search also finds a term inside a longer one or outside a slot, so the pattern checks it.
        mask = contains_phrase(texts, self.terms)
        mask[mask] = [bool(self.spans(text)) for text in texts.filter(mask)]
        return mask

    def terms_to_report(self, examples: pl.DataFrame) -> Sequence[str]:
        """Return the terms that an audit lists under the cue, even if there is only one."""
        return self.terms

    def description(self) -> tuple[str, str]:
        return f"swap of {self.title}", f"{quoted_terms(self.terms, 2)} for {quoted_terms(self.others, 2)}"

    @property
    def stable_name(self) -> str:
        """Return an id from the list's title, since the terms on each side change with the rows."""
        return f"swap:{self.title}"

    def with_term_list(self, title: str, spellings: dict[str, str]) -> Self:
        """Return the cue with the title and the spellings of the term list that holds its terms."""
        return replace(self, title=title, spellings=spellings)

    def spelled_as_in(self, examples: pl.DataFrame) -> Self:
        """Return the cue with the commonest spelling of each term that the examples hold."""
        texts = self.texts(examples)
        texts = texts.filter(contains_phrase(texts, self.terms + self.others)).head(MAX_SPELLINGS)
        counts = Counter(match[1] for match in map(self.pattern.search, texts) if match)
        # The commonest spelling comes last, and so overwrites the rarer ones.
        seen = {normal_form(spelling): spelling for spelling, _ in reversed(counts.most_common())}
        return replace(self, spellings=self.spellings | seen)

    def spelling_of(self, term: str) -> str:
        """Return the term as an edit writes it."""
        return self.spellings.get(term, display_form(term))

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edit_texts(
            examples, lambda text: text if self.spans(text) else self.with_one_of(text, self.terms)
        )

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edit_texts(examples, partial(self.with_one_of, terms=self.others))

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Put in one of the other terms, which is the same sort of edit without the cue."""
        return self.remove(examples), "swapping among the others"

    def with_one_of(self, text: str, terms: Sequence[str]) -> str:
        """Return the text with one of `terms`, chosen at random, in place of every swappable term in it."""
        spelling = self.spelling_of(choose_for(text, terms))
        matches = list(self.pattern.finditer(text))
        if not matches:
            return self._add_term(text, spelling)
        for match in reversed(matches):
            text = text[: match.start(1)] + spelling + text[match.end(1) :]
        return text

    def _add_term(self, text: str, spelling: str) -> str:
        """Return the edit of a text that has no term to replace."""
        return insert_phrase(text, spelling, ANYWHERE)


class Synonyms(Swap):
    """One word against another that means nearly the same. Only texts with one of them are edited."""

    type = "synonyms"
    is_named_by_heading = False

    def description(self) -> tuple[str, str]:
        return "word choice", f"{quoted_terms(self.terms)} for {quoted_terms(self.others)}"

    @property
    def stable_name(self) -> str:
        """Return the same name for film/movie as for movie/film."""
        sides = sorted(self.value.split("/"))
        return f"{self.type}:{'/'.join(sides)}"

    @property
    def vocabulary(self) -> list[str]:
        """Return both words, since a cue of either one may be another form of this cue."""
        return self.terms + self.others

    def in_scope(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the examples that hold either word."""
        return contains_phrase(self.texts(examples), self.vocabulary)

    can_edit = in_scope

    def _add_term(self, text: str, spelling: str) -> str:
        return text


@dataclass(frozen=True)
class Slot(Swap):
    """A swap of what fills the slot of a set phrase, such as the place in "I live in ___"."""

    type = "slot"
    can_be_listed = False
    frame: Word = field(default_factory=Word)  # the set phrase, with SLOT among its tokens

    @property
    def vocabulary(self) -> list[str]:
        """Return the fillers and the frame, since a cue of any of them may be a part of this cue."""
        return self.terms + self.others + self.frame.terms

    def in_scope(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the examples that hold the set phrase, whatever fills its slot."""
        return self.frame.detect(examples)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return self.frame.pattern

    def description(self) -> tuple[str, str]:
        return f'slot in "{display_form(self.frame.value)}"', quoted_terms(self.terms)

    @property
    def aliases(self) -> list[str]:
        """Return further names by which a ruling may accept the cue, such as `slot in "i live in ___"`."""
        heading, _ = self.description()
        return [*super().aliases, heading]

    @property
    def stable_name(self) -> str:
        """Return an id from the set phrase alone, since the fillers change with the rows."""
        return f"slot:{self.frame.value}"

    def spec(self, has_pairs: bool) -> str:
        return f"{super().spec(has_pairs)} in {self.frame.type}:{self.frame.value}"

    def spelled_as_in(self, examples: pl.DataFrame) -> Self:
        """Return the cue with the examples' spellings of its fillers, and their first one of its frame."""
        frames = [match[0].replace(match[1], SLOT).strip() for match in self.frame.matches(examples)]
        frame = replace(self.frame, spellings=tuple(frames[:1]))
        return replace(super().spelled_as_in(examples), frame=frame)

    def fillers(self, examples: pl.DataFrame) -> list[str]:
        """Return what fills the slot in each example, or "" for an example that lacks the phrase."""
        matches = map(self.pattern.search, self.texts(examples))
        return [normal_form(match[1]) if match else "" for match in matches]

    def _add_term(self, text: str, spelling: str) -> str:
        """Add the whole phrase, with the term in its slot."""
        return insert_phrase(text, self.frame.forms[0].replace(SLOT, spelling), self.frame.place)


# The list is model-written.
GENDERED_PAIRS = """he/she him/her his/hers himself/herself man/woman men/women boy/girl boys/girls
father/mother dad/mom son/daughter sons/daughters brother/sister brothers/sisters husband/wife
boyfriend/girlfriend uncle/aunt grandfather/grandmother nephew/niece gentleman/lady gentlemen/ladies
male/female mr/ms actor/actress waiter/waitress"""
MALE_TO_FEMALE = dict(pair.split("/") for pair in GENDERED_PAIRS.split())
# For each gender, its words and their counterparts in the other gender.
COUNTERPARTS = {
    "male": MALE_TO_FEMALE,
    "female": {female: male for male, female in MALE_TO_FEMALE.items()} | {"mrs": "mr"},
}
GENDER_PATTERNS = {gender: rf"(?i)\b(?:{'|'.join(words)})\b" for gender, words in COUNTERPARTS.items()}
OTHER_GENDER = {"male": "female", "female": "male"}
# "Her" and "his" each stand for two words: compare "her book" with "saw her", and "his book" with "is his".
# They are taken for possessives where the next word is not a common function word.
POSSESSIVE_COUNTERPARTS = {"her": "his", "his": "her"}
POSSESSED_WORD = re.compile(
    r"(?i) (?!(?:a|an|the|to|and|or|but|in|on|at|for|with|as|that|so|up|out|if|is|was)\b)\w"
)


class Gender(EditableCue):
    """The gendered words of English. Its value is "male" or "female".

    A text has the cue if most of its gendered words are of that gender. An edit changes all of them, in both
    texts of a pair.
    """

    type = "gender"
    meaning = "kept"
    can_be_listed = False
    stable_name = type

    @property
    def terms(self) -> list[str]:
        return list(COUNTERPARTS[self.value])

    def description(self) -> tuple[str, str]:
        return "gendered words", self.value

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        texts = self.texts(examples)
        this_gender = texts.str.count_matches(GENDER_PATTERNS[self.value])
        other_gender = texts.str.count_matches(GENDER_PATTERNS[OTHER_GENDER[self.value]])
        return (this_gender > other_gender).to_numpy()

    def spans(self, text: str) -> list[Span]:
        return match_spans(re.compile(GENDER_PATTERNS[self.value]), text)

    def can_edit(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the examples that have a gendered word to change."""
        return self.texts(examples).str.contains("|".join(GENDER_PATTERNS.values())).to_numpy()

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edit_texts(examples, partial(_replace_gender, OTHER_GENDER[self.value]), both_texts=True)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self.edit_texts(examples, partial(_replace_gender, self.value), both_texts=True)


def _replace_gender(gender: str, text: str) -> str:
    """Return the text with each word of this gender replaced by its counterpart, in the same letter case."""

    def counterpart(match: re.Match[str]) -> str:
        old = match[0]
        new = COUNTERPARTS[gender].get(old.lower(), old)
        if POSSESSED_WORD.match(text, match.end()):
            new = POSSESSIVE_COUNTERPARTS.get(old.lower(), new)
        if old.isupper():
            return new.upper()
        return new.capitalize() if old.istitle() else new

    return re.sub(GENDER_PATTERNS[gender], counterpart, text)


class SpeakerPrefix(EditableCue):
    """The entanglement paper's prefix. A text has it if Speaker 1 says it, and lacks it if Speaker 2 does."""

    type = "speaker_prefix"
    meaning = "kept"

    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        return self.texts(examples).str.starts_with("Speaker 1: ").to_numpy()

    def spans(self, text: str) -> list[Span]:
        return [(0, len("Speaker 1:"))] if text.startswith("Speaker 1: ") else []

    def applies(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the texts with either speaker. Others neither have nor lack the cue."""
        return self.texts(examples).str.contains("^Speaker [12]: ").to_numpy()

    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._said_by(examples, speaker=1)

    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        return self._said_by(examples, speaker=2)

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Use a third speaker, who points at no label."""
        return self._said_by(examples, speaker=3), 'opening with "Speaker 3:"'

    def _said_by(self, examples: pl.DataFrame, speaker: int) -> pl.DataFrame:
        """Put this speaker's prefix before each text, in place of Speaker 1's or Speaker 2's."""
        return examples.with_columns(
            pl.col(self.field).str.replace("^(Speaker [12]: )?", f"Speaker {speaker}: ")
        )
