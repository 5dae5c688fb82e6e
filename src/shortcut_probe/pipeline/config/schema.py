"""The base class and the field types from which the config's pydantic schema is built.

A validator raises a `ValueError`, whose text the user sees after the name of the key.
"""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from shortcut_probe.errors import suggest


def one_of(kind: str, names: Collection[str]) -> Callable[[str, ValidationInfo], str]:
    """Return a validator that accepts only `names`, and the user's own names of this kind.

    `kind` is a word such as "source". The validation's context holds the user's names under that word.
    """

    def check(name: str, info: ValidationInfo) -> str:
        own_names = (info.context or {}).get(kind, ())
        known = [*names, *own_names]
        if name not in known:
            raise ValueError(f"there is no {kind} '{name}'. {suggest(name, known)}")
        return name

    return check


def _check_share(value: float) -> float:
    """Refuse a value outside 0 to 1, with a hint if it looks like a percentage."""
    if not 0 <= value <= 1:
        fix = f" For {value:g}%, write {value / 100:g}." if 1 < value <= 100 else ""
        raise ValueError(f"this is a share from 0 to 1, not {value:g}.{fix}")
    return value


def _check_name(value: str) -> str:
    """Refuse a name with a character that a path, a spreadsheet or LaTeX would interpret."""
    if not re.fullmatch(r"\w[\w.-]*", value):
        raise ValueError(f"'{value}' is not a usable name. Use letters, digits, '_', '-' and '.'.")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _without_repeats(values: list[Any]) -> list[Any]:
    """Drop repeated values, in order. They are compared by `repr`, since some cannot be hashed."""
    return list({repr(value): value for value in values}.values())


MAX_RUNS = 5000  # in one study
T = TypeVar("T")
# A list, in which a repeated value counts once. One value stands for a list of one.
AnyNumberOf = Annotated[list[T], BeforeValidator(_as_list), AfterValidator(_without_repeats)]
# The same, but not empty.
Several = Annotated[list[T], Field(min_length=1), BeforeValidator(_as_list), AfterValidator(_without_repeats)]
Name = Annotated[str, AfterValidator(_check_name)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, AfterValidator(_check_share)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]


class Section(BaseModel):
    """A group of config keys. It cannot be changed, and it refuses a key that it does not declare."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    short_form: ClassVar[str | None] = None  # the key that gets a bare string, such as a path, given alone

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        """Expand a short form, and suggest the nearest key for a misspelt one, as pydantic would not."""
        if value is None:  # a heading whose keys are all commented out
            return {}
        if isinstance(value, str) and cls.short_form:
            return {cls.short_form: value}
        if isinstance(value, dict):
            for key in value:
                if key not in cls.model_fields:
                    raise ValueError(f"there is no key '{key}'. {suggest(str(key), cls.model_fields)}")
        return value
