"""The interface that every kind of cue implements.

A cue is something that an example has or lacks: a word, a footer, upper case, a topic, a value in a column.
Examples are the rows of a table with the columns `text` and `text_pair` (null for single texts), and perhaps
more. A mask is a boolean array with one entry for each example.

The audit asks whether a model's answers depend on a cue. It edits each text into a form with an
`EditableCue` and a form without it, and compares the answers. For any other `Cue`, it can only compare the
rows that have the cue with those that lack it, which is weaker evidence.

A cue goes by three strings. All of them are stored in audits, baselines or rulings, so they must not change:

    spec    length:at-least-12          defines it, for `--cue` and `registry.parse_cue`
    id      length                      recognises it in a later audit, where the bound may differ
    name    length: at least 12 words   is what a report shows

A new kind sets `type`, implements `detect`, and gets a line in `registry.KINDS`. The rest has defaults.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import polars as pl

from shortcut_probe.cues.text.tokens import compile_terms, match_spans

TEXT_FIELDS = ("text", "text_pair")
BOTH = "both"  # in place of one of those fields: the two texts of a pair together

Span = tuple[int, int]  # the start and the end of a part of a text, in characters


def text_fields(examples: pl.DataFrame) -> list[str]:
    """Return the columns that hold text: one for single texts, and two for pairs."""
    return ["text"] if examples["text_pair"].has_nulls() else list(TEXT_FIELDS)


def texts_of(examples: pl.DataFrame, field: str) -> pl.Series:
    """Return the texts in a field. For BOTH, the two texts of a pair are joined by a line break."""
    if field != BOTH:
        return examples[field]
    return examples.select(pl.concat_str(TEXT_FIELDS, separator="\n", ignore_nulls=True)).to_series()


@dataclass(frozen=True)
class Cue(ABC):
    """Something that an example has or lacks. Cues are immutable and hashable, so they can key a dict."""

    type: ClassVar[str]  # the first part of a spec, such as "word" in word:great
    kind: ClassVar[str] = "form"  # how a scan classes it: "form", "word" or "topic"
    # How the cue bears on what a text means, which decides whether relying on it can be a fault:
    #   "kept"      an edit leaves the meaning as it was, as with letter case
    #   "unknown"   it may carry meaning, as a word may
    #   "trait"     it is a property of the whole text, such as its length
    #   "style"     it is a way of writing, which may be part of what the label means
    #   "topic"     it is what the text is about
    #   "column"    it is not in the text at all
    meaning: ClassVar[str] = "unknown"
    is_broad: ClassVar[bool] = False  # whether it may point at several labels at once
    can_be_listed: ClassVar[bool] = True  # whether it belongs to a term list that holds all of its terms
    most_rows: ClassVar[int | None] = None  # for a slow cue, how many training rows to detect it in
    runs_user_code: ClassVar[bool] = False  # whether detecting it calls a function that its spec names

    value: str = ""  # the rest of a spec, such as "great" in word:great
    field: str = field(default="text", kw_only=True)  # where it is looked for: text, text_pair or BOTH

    # Which examples have it

    @abstractmethod
    def detect(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the examples that have the cue."""

    def degree(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a score for each example, which is higher the more plainly the example has the cue."""
        return self.detect(examples).astype(float)

    def known(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the examples that hold what `detect` needs, such as a column of their file."""
        return np.ones(len(examples), dtype=bool)

    def can_detect(self, examples: pl.DataFrame) -> bool:
        """Return whether any of the examples holds what `detect` needs."""
        return bool(self.known(examples).any())

    def applies(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the examples that count as either having or lacking the cue in a study.

        For most cues that is every example. A text with no speaker has neither speaker's prefix.
        """
        return np.ones(len(examples), dtype=bool)

    def in_scope(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the examples that have the cue, or the alternative that an edit swaps it for."""
        return self.detect(examples)

    def texts(self, examples: pl.DataFrame) -> pl.Series:
        """Return the texts in which the cue is looked for."""
        return texts_of(examples, self.field)

    def spans(self, text: str) -> list[Span]:
        """Return the parts of a text in which the cue shows. By default these are its terms, if any."""
        return match_spans(compile_terms(self.terms), text) if self.terms else []

    def highlights(self, text: str, text_pair: str | None) -> list[list[list[int]]]:
        """Return what a page highlights: for each text of an example, a list of [start, end]."""
        return [
            [list(span) for span in self.spans(content)] if self.field in (name, BOTH) else []
            for name, content in zip(TEXT_FIELDS, (text, text_pair), strict=True)
            if content is not None
        ]

    # What it is made of

    @property
    def terms(self) -> list[str]:
        """Return the words or phrases that the cue consists of, each as lower-case tokens between spaces."""
        return []

    @property
    def vocabulary(self) -> list[str]:
        """Return the terms with which another cue must share a token to count as a form of this one."""
        return self.terms

    @property
    def carries_meaning(self) -> bool:
        """Return whether the cue is made of words, as opposed to punctuation or a matter of form."""
        return any(character.isalnum() for character in "".join(self.terms))

    @property
    def is_letter_case(self) -> bool:
        """Return whether the cue is a letter case, whose edit rewrites a text's letters and adds nothing."""
        return self.type == "case"

    @property
    def is_topic(self) -> bool:
        """Return whether the cue is what a text is about."""
        return self.meaning == "topic"

    @property
    def is_column(self) -> bool:
        """Return whether the cue is read from another column of the file, which the model never sees."""
        return self.meaning == "column"

    @property
    def is_group(self) -> bool:
        """Return whether the cue is a group of rows, by topic or by column, and not a feature of a text."""
        return self.is_topic or self.is_column

    # What it is called

    def spec(self, has_pairs: bool) -> str:
        """Return the cue as `--cue` and a config write it."""
        suffix = f":{self.value}" if self.value else ""
        return self._field_prefix(has_pairs) + self.type + suffix

    def id(self, has_pairs: bool) -> str:
        """Return the name by which a later audit recognises the cue."""
        if self.stable_name:
            return self._field_prefix(has_pairs) + self.stable_name
        return self.spec(has_pairs)

    @property
    def stable_name(self) -> str:
        """Return an id for a cue whose spec depends on the rows that it was found in, and otherwise ""."""
        return ""

    def name(self, text_columns: Sequence[str]) -> str:
        """Return the cue's name in a report, such as `word in hypothesis: "not"`.

        `text_columns` are the user's own names for the one or two text columns.
        """
        heading, detail = self.description()
        if len(text_columns) > 1 and self.field != BOTH:
            heading += f" in {text_columns[TEXT_FIELDS.index(self.field)]}"
        return f"{heading}: {detail}" if detail else heading

    def description(self) -> tuple[str, str]:
        """Return the two parts of the cue's name: a heading, and a detail that may be empty."""
        return self.type, f'"{self.value}"' if self.value else ""

    @property
    def aliases(self) -> list[str]:
        """Return further names by which a ruling may accept the cue, besides its id, spec and name."""
        return [f"word:{self.terms[0]}"] if len(self.terms) == 1 else []

    @property
    def is_named_by_heading(self) -> bool:
        """Return whether the part of its name before the colon is enough to tell it from other cues."""
        return bool(self.stable_name)

    def terms_to_report(self, examples: pl.DataFrame) -> Sequence[str]:
        """Return the terms that an audit lists under the cue. A single term is in its name already."""
        return self.terms if len(self.terms) > 1 else ()

    def with_term_list(self, title: str, spellings: dict[str, str]) -> Self:
        """Return the cue as a member of a term list. Only cues of several terms take the list's title.

        `spellings` maps each term of the list to the way that the list writes it.
        """
        return self

    def _field_prefix(self, has_pairs: bool) -> str:
        """Return "first:" for a cue in the first text of a pair. A bare spec means the second text."""
        return "first:" if has_pairs and self.field == "text" else ""


@dataclass(frozen=True)
class EditableCue(Cue):
    """A cue that can be written into a text and taken out of it, with the rest left as it was.

    An edit returns the same rows in the same order. It must always turn a given text into the same new
    text, because the model's answers are stored by text.
    """

    @abstractmethod
    def insert(self, examples: pl.DataFrame) -> pl.DataFrame:
        """Return the examples with the cue written in."""

    @abstractmethod
    def remove(self, examples: pl.DataFrame) -> pl.DataFrame:
        """Return the examples with the cue taken out, or replaced by its alternative."""

    def placebo(self, examples: pl.DataFrame) -> tuple[pl.DataFrame, str]:
        """Return the examples after a similar edit that should mean nothing, and that edit in words.

        The placebo's effect is subtracted from the cue's, so that a model which any edit upsets is not said
        to rely on this cue. The default is tiny, since a larger edit could have an effect of its own and
        hide the cue's.
        """
        return self.edit_texts(examples, lambda text: text.replace(" ", "  ", 1)), "doubling one space"

    def can_edit(self, examples: pl.DataFrame) -> np.ndarray:
        """Return a mask of the examples that are worth trying to edit. Most cues fit into any text."""
        return np.ones(len(examples), dtype=bool)

    def is_edit(self, present: pl.DataFrame, absent: pl.DataFrame) -> np.ndarray:
        """Return a mask of the rows whose edit worked, given the results of `insert` and of `remove`.

        An edit can fail: a text with no letters has no case, and one that is only the cue cannot lose it.
        """
        return self.detect(present) & ~self.detect(absent)

    def spelled_as_in(self, examples: pl.DataFrame) -> Self:
        """Return the same cue, set to write itself as these examples write it, capitals and all."""
        return self

    def edit_texts(
        self, examples: pl.DataFrame, edit: Callable[[str], str], both_texts: bool = False
    ) -> pl.DataFrame:
        """Apply `edit` to the texts in the cue's field, or in both fields. Empty and null texts are skipped.

        Without `both_texts`, a cue that is looked for in BOTH is written into an example's last text.
        """
        fields: Sequence[str] = [self.field]
        if both_texts:
            fields = TEXT_FIELDS
        elif self.field == BOTH:
            fields = text_fields(examples)[-1:]
        return examples.with_columns(
            pl.Series(name, [edit(text) if text else text for text in examples[name]], pl.String)
            for name in fields
        )
