"""The config of a user's own data, cues and methods."""

import json
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

from shortcut_probe.pipeline.config.schema import Section, Several


def _code_name(value: str) -> str:
    if not re.fullmatch(r"[\w.]+:\w+", value):
        raise ValueError(f"write it as module:name, not '{value}'.")
    return value


CodeName = Annotated[str, AfterValidator(_code_name)]


class OwnMethod(BaseModel):
    """Its other keys are its settings. A list holds the candidates for one."""

    model_config = ConfigDict(extra="allow", frozen=True)
    __pydantic_extra__: dict[str, Several[JsonValue]]
    code: CodeName = Field(alias="class")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return _typed({"class": value} if isinstance(value, str) else value)


def _typed(value: Any) -> Any:
    """YAML leaves 1e-3 as text, and so does --config every number within braces."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_typed, value)]
    is_typed = isinstance(value, str) and re.fullmatch(
        r"true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", value
    )
    return json.loads(value) if is_typed else value


class ReadKeys(Section):
    text: Several[str] | None = None
    label: str | None = None
    no_label: list[str] | None = None
    encoding: str | None = None
    part: str | None = None
    target: str | None = Field(default=None, exclude_if=lambda target: target is None)
    threshold: float | None = Field(default=None, exclude_if=lambda threshold: threshold is None)


class ChallengeSet(ReadKeys):
    file: str
    subcase: str | None = None  # a column

    @property
    def source(self) -> "OwnSource":
        return OwnSource(train=self.file, **self.model_dump(exclude={"file", "subcase"}))

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str) else value


class OwnSource(ReadKeys):
    """Files, or hub ids. Without `validation`, a share of the training rows is set aside."""

    train: str
    validation: str | None = None
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    validation_part: str | None = None

    @property
    def paths(self) -> dict[str, str]:
        return {split: path for split in ("train", "validation") if (path := getattr(self, split))}

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"train": value} if isinstance(value, str) else value


class OwnShortcut(Section):
    label: str
    cue: str | None = Field(default=None, exclude_if=lambda cue: cue is None)
    edit: bool | str = Field(default=False, exclude_if=lambda edit: not edit)  # or a function that does it
    regex: str | None = None
    column: str | None = None
    value: str | None = None
    function: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_booleans(cls, value: Any) -> Any:
        """YAML reads a bare true or false as a Boolean, but files hold text."""
        if not isinstance(value, dict):
            return value
        texts = {key: str(item).lower() if isinstance(item, bool) else item for key, item in value.items()}
        return texts | {"edit": _typed(texts.get("edit", False))}

    @model_validator(mode="after")
    def _require_one_way(self) -> Self:
        if sum(map(bool, (self.cue, self.regex, self.column, self.function))) != 1:
            raise ValueError("give exactly one of `cue`, `regex`, `column` and `function`.")
        if (self.column is None) != (self.value is None):
            raise ValueError("`column` and `value` go together: rows with that value have the cue.")
        for key, name in (("function", self.function), ("edit", self.edit_function)):
            if name and not re.fullmatch(r"[\w.]+:\w+", name):
                raise ValueError(f"write `{key}` as module:function, not '{name}'.")
        if self.column and self.edit:
            raise ValueError("an edit changes the text, so it cannot change a `column`. Leave `edit` out.")
        try:
            re.compile(self.regex or "")
        except re.error as error:
            raise ValueError(f"`regex` is not a regular expression ({error}).") from None
        return self

    @property
    def function_name(self) -> str | None:
        kind, _, name = self.spec.removeprefix("first:").partition(":")
        return name if kind == "function" else None

    @property
    def edit_function(self) -> str | None:
        return self.edit if isinstance(self.edit, str) else None

    @property
    def functions(self) -> list[str]:
        return [name for name in (self.function_name, self.edit_function) if name]

    def without_function(self) -> dict[str, Any]:
        """Functions count by what they return."""
        keys = self.model_dump(exclude={"function", "cue"} if self.function_name else None)
        return keys | ({"edit": "own"} if self.edit_function else {})

    @property
    def spec(self) -> str:
        if self.column:
            return f"column:{self.column}={self.value}"
        return self.cue or (f"both:regex:{self.regex}" if self.regex else f"function:{self.function}")
