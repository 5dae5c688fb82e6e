"""The config of a user's own data sources and cues."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from shortcut_probe.pipeline.schema import Section, Several


class OwnSource(Section):
    """Files, or hub ids. Without `validation`, a share of the training rows is set aside."""

    train: str
    validation: str | None = None
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    text: Several[str] | None = None
    label: str | None = None
    no_label: list[str] | None = None
    encoding: str | None = None
    part: str | None = None
    validation_part: str | None = None
    target: str | None = Field(default=None, exclude_if=lambda target: target is None)
    threshold: float | None = Field(default=None, exclude_if=lambda threshold: threshold is None)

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
    edit: bool = Field(default=False, exclude_if=lambda edit: not edit)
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
        return {key: str(item).lower() if isinstance(item, bool) else item for key, item in value.items()}

    @model_validator(mode="after")
    def _require_one_way(self) -> Self:
        if sum(map(bool, (self.cue, self.regex, self.column, self.function))) != 1:
            raise ValueError("give exactly one of `cue`, `regex`, `column` and `function`.")
        if (self.column is None) != (self.value is None):
            raise ValueError("`column` and `value` go together: rows with that value have the cue.")
        if self.function and not re.fullmatch(r"[\w.]+:\w+", self.function):
            raise ValueError(f"write `function` as module:function, not '{self.function}'.")
        try:
            re.compile(self.regex or "")
        except re.error as error:
            raise ValueError(f"`regex` is not a regular expression ({error}).") from None
        return self

    @property
    def function_name(self) -> str | None:
        kind, _, name = self.spec.removeprefix("first:").partition(":")
        return name if kind == "function" else None

    def without_function(self) -> dict[str, Any]:
        return self.model_dump(exclude={"function", "cue"} if self.function_name else None)

    @property
    def spec(self) -> str:
        if self.column:
            return f"column:{self.column}={self.value}"
        return self.cue or (f"both:regex:{self.regex}" if self.regex else f"function:{self.function}")
