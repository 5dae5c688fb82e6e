"""What the configs of all analyses share. docs/configuration.md describes every key."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from string import Formatter
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from shortcut_probe.errors import suggest
from shortcut_probe.study.registry import SOURCES

RESERVED_NAMES = ("cache", "logs", "measured")


def one_of(kind: str, names: Collection[str]) -> Callable[[str], str]:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"there is no {kind} '{name}'. {suggest(name, names)}")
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


def _pair_template(value: str) -> str:
    fields = [part[1:] for part in Formatter().parse(value) if part[1] is not None]
    if sorted(fields) != [("text", "", None), ("text_pair", "", None)]:
        raise ValueError("the template must hold {text} and {text_pair} once each, and no other field.")
    return value


def _results_dir(path: Path) -> Path:
    if set("{}") & set(str(path)):
        raise ValueError("Snakemake reads '{' and '}' in a path as a wildcard. Choose another folder.")
    return path


T = TypeVar("T")
# One value stands for a list of one, and a repeated value counts once.
Several = Annotated[
    list[T],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    AfterValidator(
        lambda values: [value for index, value in enumerate(values) if value not in values[:index]]
    ),
]
Name = Annotated[str, AfterValidator(_name)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, AfterValidator(_share)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]
SourceName = Annotated[str, AfterValidator(one_of("source", SOURCES))]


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


class Repository(Section):
    id: Annotated[str, Field(min_length=1)]
    revision: str = "main"

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


class Model(Repository):
    name: Name | None = None

    @property
    def title(self) -> str:
        return self.name or re.sub(r"[^\w.-]+", "_", Path(self.id).name).lstrip(".-") or "model"


class Tokens(Section):
    max_length: Annotated[int, Field(ge=8)] = 128
    pair_template: Annotated[str, AfterValidator(_pair_template)] = "{text}\n{text_pair}"


class Training(Section):
    epochs: Count = 3
    batch_size: Count = 32
    accumulation: Count = 2
    learning_rate: Positive = 2e-5
    decay: Literal["linear", "none"] = "linear"
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    clip_norm: Positive = 1.0


class LinearProbe(Section):
    C: Positive = 1.0
    standardize: bool = True


class Experiment(Section):
    """One grid of runs. Each analysis adds its own keys."""

    source: SourceName
    seeds: Several[Seed] = [42]
    precision: Literal["auto", "fp32"] = "auto"
    tokens: Tokens = Tokens()
    training: Training = Training()

    def conflict(self) -> str | None:
        """The first pair of settings that are each valid but cannot work together."""
        return None


class Study(Section):
    """The keys that belong to the top level alone."""

    name: Name = "study"
    analysis: Literal["entanglement", "separability"] = "entanglement"
    data_dir: Folder | None = None
    results_dir: Annotated[Folder, AfterValidator(_results_dir)] = Path("results")
    hub: dict[SourceName, Repository] = {}
    keep: Literal["final", "all"] = "final"
    parallel_runs: Count = 1
    gpus_per_run: Count = 1
    token_budget: Annotated[int, Field(ge=16)] = 4096
    gradient_checkpointing: bool = False
    save_every_minutes: Annotated[float, Field(ge=0)] = 10.0
    experiments: dict[Name, dict[str, Any] | None] = {}

    @model_validator(mode="after")
    def _refuse_reserved_name(self) -> Self:
        if self.name.lower() in RESERVED_NAMES:
            raise ValueError(f"the results folder keeps '{self.name}' for itself. Choose another `name`.")
        return self
