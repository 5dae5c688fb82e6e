"""What a user can say about a model, and what the data says about its task."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string import Formatter
from typing import Any

import polars as pl

from shortcut_probe.errors import UserError

HYPOTHESIS = "This example is {}."
# How a classifier gets a text: bare, in its chat template, or in that with the opening of a reply.
OFF, ON, GENERATION = CHAT_FORMS = ("off", "on", "generation")


@dataclass(frozen=True)
class ModelOptions:
    tokenizer: Any = None  # a folder, a hub id or a loaded tokenizer
    max_length: int | None = None  # by default, as many tokens as the model reads
    pair_template: str | None = None
    chat_template: str | None = None  # one of CHAT_FORMS
    prompt: str | None = None
    zero_shot: str | None = None  # the hypothesis, with {} for a label
    target: str | None = None  # the one label of a multi-label or one-logit model to audit
    allow_pickle: bool = False

    def within(self, *limits: int) -> int:
        return min(*limits, self.max_length or sys.maxsize)


@dataclass(frozen=True)
class Task:
    """Some models have no labels of their own, and take the data's."""

    labels: Sequence[str]
    columns: Sequence[str]  # the file's names for its one or two texts
    target: str | None = None
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)  # the user's rows, by the file's role
    renamed: Mapping[str, str] = field(default_factory=dict)  # the file's name for a label -> the model's

    @property
    def has_pairs(self) -> bool:
        return len(self.columns) > 1

    @cached_property
    def texts(self) -> set[tuple[str, str | None]]:
        """Return every text or pair of the user's files."""
        return {row for table in self.tables.values() for row in table.select("text", "text_pair").rows()}


def require_fields(flag: str, template: str, fields: Sequence[str]) -> None:
    try:
        # A field with a format, such as {text:.20}, could cut its text.
        found = {name + (form or "") for _, name, form, _ in Formatter().parse(template) if name is not None}
    except ValueError:
        found = set()
    if found != set(fields):
        wanted = " and ".join(f"{{{name}}}" for name in fields)
        raise UserError(f"{flag} must hold {wanted}, and no other field. Write any other brace twice.")


def require_words(flag: str, labels: Sequence[str]) -> None:
    if all(label.lstrip("-").isdecimal() for label in labels):
        raise UserError(
            f"With {flag}, the model reads the labels' names, but these are numbers. Give each a word: "
            f"--labels {' '.join(f'{label}=...' for label in labels)}"
        )
