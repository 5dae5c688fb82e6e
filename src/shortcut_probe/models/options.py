"""What a user can say about how to run a model, and what the user's data says about its task.

The command line imports this module to build its help, so it must not import any large library.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string import Formatter
from typing import TYPE_CHECKING, Any

from shortcut_probe.errors import UserError

if TYPE_CHECKING:
    import polars as pl

HYPOTHESIS = "This example is {}."  # the default for zero-shot classification, with {} for a label

# The forms in which a classifier may get a text.
OFF = "off"  # bare
ON = "on"  # inside the tokenizer's chat template
GENERATION = "generation"  # inside the template, and followed by the opening of the assistant's reply
CHAT_FORMS = (OFF, ON, GENERATION)

# The roles of a model that is no classifier of texts.
JUDGE = "judge"  # picks the better of two answers to a prompt
SCORER = "scorer"  # gives one answer to a prompt a score
ROLES = (JUDGE, SCORER)


@dataclass(frozen=True)
class ModelOptions:
    """How to open and run a model. Each field is the command-line flag of the same name."""

    tokenizer: Any = None  # a folder, a hub id or a loaded tokenizer. By default, the model's own.
    max_length: int | None = None  # in tokens. By default, as many as the model reads.
    pair_template: str | None = None  # joins a pair into one text, with {text} and {text_pair}
    chat_template: str | None = None  # one of CHAT_FORMS. By default, the form is worked out.
    prompt: str | None = None  # makes a language model classify, with {text} for the text
    zero_shot: str | None = None  # makes an NLI model classify: the hypothesis, with {} for a label
    target: str | None = None  # the one label of a multi-label or one-logit model to audit
    allow_pickle: bool = False
    model_name: str | None = None  # which of a server's models to ask

    def token_limit(self, *limits: int) -> int:
        """Return the smallest of these limits on tokens and the user's `max_length`, if there is one."""
        return min(*limits, self.max_length or sys.maxsize)


@dataclass(frozen=True)
class Task:
    """The classification task, as the user's files show it.

    A function or a prompted model has no labels of its own, and takes these.
    """

    labels: Sequence[str]  # with a target: its absence, and then the target
    columns: Sequence[str]  # the file's names for its one or two columns of text
    target: str | None = None  # the one label that is audited against its absence
    tables: Mapping[str, "pl.DataFrame"] = field(default_factory=dict)  # the user's rows, by the file's role
    renamed: Mapping[str, str] = field(default_factory=dict)  # the file's name for a label -> the model's
    role: str | None = None  # one of ROLES, which have no labels, or None for a classifier

    @property
    def has_pairs(self) -> bool:
        return len(self.columns) > 1

    def require_choice(self) -> None:
        """Refuse a task of one label, for a model that chooses among the labels that it is given."""
        if len(self.labels) == 1:
            raise UserError(
                f"The rows have only the label {self.labels[0]}, so the model would have no choice. Add its "
                "other answer, as in --labels unsafe=unsafe."
            )

    @cached_property
    def texts(self) -> set[tuple[str, str | None]]:
        """Return every text or pair of the user's files."""
        return {row for table in self.tables.values() for row in table.select("text", "text_pair").rows()}


def template_fields(template: str) -> set[str]:
    """Return the names of the fields in a template for `str.format`, or none if a brace lacks its partner."""
    try:
        # A format is counted as part of the name, and so refused, because {text:.20} would cut the text.
        parts = Formatter().parse(template)
        return {f"{name}{spec}" for _, name, spec, _ in parts if name is not None}
    except ValueError:
        return set()


def require_fields(flag: str, template: str, fields: Sequence[str]) -> None:
    """Refuse a template for `str.format` unless it has exactly these fields. `flag` names it in the error."""
    if template_fields(template) != set(fields):
        wanted = " and ".join(f"{{{name}}}" for name in fields)
        raise UserError(f"{flag} must hold {wanted}, and no other field. Write any other brace twice.")
