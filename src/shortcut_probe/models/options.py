"""What a user can say about a model, and what the data says about its task."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import Formatter
from typing import Any

from shortcut_probe.errors import UserError

HYPOTHESIS = "This example is {}."


@dataclass(frozen=True)
class ModelOptions:
    tokenizer: Any = None  # a folder, a hub id or a loaded tokenizer
    max_length: int = 256
    pair_template: str | None = None
    prompt: str | None = None
    zero_shot: str | None = None  # the hypothesis, with {} for a label
    target: str | None = None  # the one label of a multi-label or one-logit model to audit
    allow_pickle: bool = False


@dataclass(frozen=True)
class Task:
    """Some models have no labels of their own, and take the data's."""

    labels: Sequence[str]
    has_pairs: bool


def require_fields(flag: str, template: str, fields: Sequence[str]) -> None:
    try:
        found = {name for _, name, _, _ in Formatter().parse(template) if name is not None}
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
