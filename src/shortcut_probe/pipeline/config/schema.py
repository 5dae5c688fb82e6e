"""The building blocks of the config's schema."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, TypeVar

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
    def check(name: str, info: ValidationInfo) -> str:
        known = [*names, *(info.context or {}).get(kind, ())]  # with the user's own
        if name not in known:
            raise ValueError(f"there is no {kind} '{name}'. {suggest(name, known)}")
        return name

    return check


def _share(value: float) -> float:
    if not 0 <= value <= 1:
        fix = f" For {value:g}%, write {value / 100:g}." if 1 < value <= 100 else ""
        raise ValueError(f"this is a share from 0 to 1, not {value:g}.{fix}")
    return value


def _name(value: str) -> str:
    # Names reach paths, spreadsheets and LaTeX, so they hold nothing that those would interpret.
    if not re.fullmatch(r"\w[\w.-]*", value):
        raise ValueError(f"'{value}' is not a usable name. Use letters, digits, '_', '-' and '.'.")
    return value


def _once_each(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())


MAX_RUNS = 5000
T = TypeVar("T")
# One value stands for a list of one, and a repeated value counts once.
Several = Annotated[
    list[T],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    AfterValidator(_once_each),
]
Name = Annotated[str, AfterValidator(_name)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, AfterValidator(_share)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        if value is None:  # a heading whose keys are all commented out
            return {}
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"there is no key '{key}'. {suggest(str(key), cls.model_fields)}")
        return value
