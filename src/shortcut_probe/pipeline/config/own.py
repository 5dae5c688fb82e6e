"""The config keys for a user's own data sets, cues and training methods.

docs/own-data.md shows them in use. A *cue* is something that a text has or lacks, such as a word. An *edit*
puts the cue into a text, or takes it out. The fields of a cue are part of cache keys, so an optional field
with `exclude_if` is left out of the dump until a user sets it, which keeps the keys from before it existed.
"""

import json
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

from shortcut_probe.pipeline.config.schema import Section, Several

CODE_NAME_PATTERN = r"[\w.]+:\w+"  # module:name
JSON_SCALAR_PATTERN = r"true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?"


def _check_code_name(value: str) -> str:
    if not re.fullmatch(CODE_NAME_PATTERN, value):
        raise ValueError(f"write it as module:name, not '{value}'.")
    return value


CodeName = Annotated[str, AfterValidator(_check_code_name)]


class OwnMethod(BaseModel):
    """An entry of `own_methods`. Each key but `class` is a setting, and a list holds the values to try."""

    model_config = ConfigDict(extra="allow", frozen=True)
    __pydantic_extra__: dict[str, Several[JsonValue]]
    code: CodeName = Field(alias="class")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        """Accept a bare "module:name" for a method without settings."""
        return _parse_scalars({"class": value} if isinstance(value, str) else value)


def _parse_scalars(value: Any) -> Any:
    """Return a value in which each string that spells a number or a Boolean has become one.

    YAML leaves 1e-3 as text, and `--config` does so with every number within braces. No schema declares the
    types of a user's settings, so pydantic would not convert them.
    """
    if isinstance(value, dict):
        return {key: _parse_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_parse_scalars(item) for item in value]
    if isinstance(value, str) and re.fullmatch(JSON_SCALAR_PATTERN, value):
        return json.loads(value)
    return value


class ReadKeys(Section):
    """How to read a user's labelled file. docs/files.md describes the keys, and how each is guessed."""

    text: Several[str] | None = None
    label: str | None = None
    no_label: list[str] | None = None
    encoding: str | None = None
    part: str | None = None
    target: str | None = Field(default=None, exclude_if=lambda target: target is None)
    threshold: float | None = Field(default=None, exclude_if=lambda threshold: threshold is None)


class ChallengeSet(ReadKeys):
    """An entry of `challenge_sets`: a file of rows that are only scored, and never trained on."""

    short_form = "file"

    file: str
    subcase: str | None = None  # a column that names each row's template

    @property
    def source(self) -> "OwnSource":
        """Return the file as a source with one split, so that it is fetched like any other."""
        return OwnSource(train=self.file, **self.model_dump(exclude={"file", "subcase"}))


class OwnSource(ReadKeys):
    """An entry of `sources`: a user's data set, whose splits are files or hub ids.

    Without `validation`, the share `validation_share` of the training rows is set aside for evaluation.
    `probe` holds the rows on which probes are fitted, and `pool` those that a method may fit or be chosen on.
    """

    short_form = "train"

    train: str
    validation: str | None = None
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    validation_part: str | None = None
    probe: str | None = Field(default=None, exclude_if=lambda path: path is None)
    probe_part: str | None = Field(default=None, exclude_if=lambda part: part is None)
    pool: str | None = Field(default=None, exclude_if=lambda path: path is None)
    pool_part: str | None = Field(default=None, exclude_if=lambda part: part is None)

    @property
    def paths(self) -> dict[str, str]:
        """Return the path or hub id of each split that is given."""
        paths = {"train": self.train, "validation": self.validation, "probe": self.probe, "pool": self.pool}
        return {split: path for split, path in paths.items() if path}

    @property
    def parts(self) -> dict[str, str | None]:
        """Return the part of its file that each split is read from."""
        return {
            "train": self.part,
            "validation": self.validation_part,
            "probe": self.probe_part,
            "pool": self.pool_part,
        }


class OwnShortcut(Section):
    """An entry of `cues`. Exactly one of `cue`, `regex`, `column` and `function` says which rows have it."""

    label: str  # the label at which the cue points
    # A cue as an audit names it, such as "closing:sent from my phone".
    cue: str | None = Field(default=None, exclude_if=lambda cue: cue is None)
    # Whether to plant the cue by editing texts, or a function that edits them, as module:name.
    edit: bool | str = Field(default=False, exclude_if=lambda edit: not edit)
    regex: str | None = None
    column: str | None = None
    value: str | None = None
    function: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_booleans(cls, value: Any) -> Any:
        """Turn YAML's bare true and false back into text, as a file holds them. Only `edit` is a Boolean."""
        if not isinstance(value, dict):
            return value
        texts = {key: str(item).lower() if isinstance(item, bool) else item for key, item in value.items()}
        return texts | {"edit": _parse_scalars(texts.get("edit", False))}

    @model_validator(mode="after")
    def _check_definition(self) -> Self:
        """Refuse a cue that is defined in no way, in two ways, or with keys that do not fit together."""
        if sum(map(bool, (self.cue, self.regex, self.column, self.function))) != 1:
            raise ValueError("give exactly one of `cue`, `regex`, `column` and `function`.")
        if (self.column is None) != (self.value is None):
            raise ValueError("`column` and `value` go together: rows with that value have the cue.")
        for key, name in (("function", self.function), ("edit", self.edit_function)):
            if name and not re.fullmatch(CODE_NAME_PATTERN, name):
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
        """Return the user's function that detects the cue, whether `function` or `cue` names it."""
        kind, _, name = self.spec.removeprefix("first:").partition(":")
        return name if kind == "function" else None

    @property
    def edit_function(self) -> str | None:
        """Return the user's function that edits a text, if there is one."""
        return self.edit if isinstance(self.edit, str) else None

    @property
    def functions(self) -> list[str]:
        """Return those of the detecting and the editing function that the cue has."""
        return [name for name in (self.function_name, self.edit_function) if name]

    def without_function(self) -> dict[str, Any]:
        """Return the keys without the functions' names. A cache key has a function's results instead."""
        keys = self.model_dump(exclude={"function", "cue"} if self.function_name else None)
        if self.edit_function:
            keys["edit"] = "own"
        return keys

    @property
    def spec(self) -> str:
        """Return the cue in the notation of an audit's `--cue`, such as "column:channel=chat"."""
        if self.column:
            return f"column:{self.column}={self.value}"
        if self.regex:
            return f"both:regex:{self.regex}"
        return self.cue or f"function:{self.function}"
