"""The config's schema and defaults. docs/configuration.md describes every key."""

import math
import re
from collections.abc import Callable, Collection
from pathlib import Path
from string import Formatter
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from shortcut_probe.errors import suggest
from shortcut_probe.study.registry import METHODS, SHORTCUTS, SOURCES

RESERVED_NAMES = ("cache", "logs", "measured")


def _one_of(kind: str, names: Collection[str]) -> Callable[[str], str]:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"there is no {kind} '{name}'. {suggest(name, names)}")
        return name

    return check


def _ratio(value: float) -> float:
    if not 0 <= value <= 1:
        fix = f" For {value:g}%, write {value / 100:g}." if 1 < value <= 100 else ""
        raise ValueError(f"a ratio is a share from 0 to 1, not {value:g}.{fix}")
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
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
Name = Annotated[str, AfterValidator(_name)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Folder = Annotated[Path, AfterValidator(Path.expanduser)]
SourceName = Annotated[str, AfterValidator(_one_of("source", SOURCES))]
# Half of the rows for each label, and half of those for each value of the shortcut attribute.
BalancedCount = Annotated[int, Field(ge=20, multiple_of=4)]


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


class Sizes(Section):
    train: Annotated[int, Field(ge=4)] = 2000
    eval: Annotated[int, Field(ge=4)] = 500
    track: Annotated[int, Field(ge=4)] = 100
    probe: BalancedCount = 100
    pool: BalancedCount = 200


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


class Snapshots(Section):
    count: Count = 10
    pooling: Literal["mean", "head"] = "mean"


class LinearProbe(Section):
    C: Positive = 1.0
    standardize: bool = True


class Probe(LinearProbe):
    test_fraction: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    permutations: Count = 20
    deep_fraction: Annotated[float, Field(gt=0, le=1)] = 1 / 3
    seed: Seed = 0


class Cdre(LinearProbe):
    weight: Positive = 0.1
    warmup_steps: Annotated[int, Field(ge=0)] = 50
    refit_every: Count = 10
    design: Literal["crossed", "applied"] = "crossed"


class Jtt(Section):
    first_epochs: Count = 2
    upweight: Positive = 5.0


class LexicalOverlap(Section):
    threshold: Annotated[float, Field(ge=0, lt=1)] | None = None


class Experiment(Section):
    """One grid of runs: models x shortcuts x ratios x methods x seeds."""

    source: SourceName = "synthetic"
    models: Several[Model] = [Model(id="distilbert/distilgpt2")]
    shortcuts: Several[Annotated[str, AfterValidator(_one_of("shortcut", SHORTCUTS))]] = ["capitalization"]
    ratios: Several[Annotated[float, AfterValidator(_ratio)]] = [0.0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    methods: Several[Annotated[str, AfterValidator(_one_of("method", METHODS))]] = ["baseline"]
    seeds: Several[Seed] = [42]
    precision: Literal["auto", "fp32"] = "auto"
    sizes: Sizes = Sizes()
    tokens: Tokens = Tokens()
    training: Training = Training()
    snapshots: Snapshots = Snapshots()
    probe: Probe = Probe()
    cdre: Cdre = Cdre()
    jtt: Jtt = Jtt()
    lexical_overlap: LexicalOverlap = LexicalOverlap()

    @property
    def steps(self) -> int:
        rows_per_step = self.training.batch_size * self.training.accumulation
        return math.ceil(self.sizes.train / rows_per_step) * self.training.epochs

    def options(self, name: str) -> dict[str, Any]:
        """The settings of a method or a shortcut: the section that has its name, if there is one."""
        section = getattr(self, name, None)
        return section.model_dump() if section else {}


class Study(Experiment):
    """The top level of a config. Each experiment starts from these values and overrides some."""

    name: Name = "study"
    data_dir: Folder | None = None
    results_dir: Annotated[Folder, AfterValidator(_results_dir)] = Path("results")
    hub: dict[SourceName, Repository] = {}
    keep: Literal["final", "all"] = "final"
    parallel_runs: Count = 1
    save_every_minutes: Annotated[float, Field(ge=0)] = 10.0
    experiments: dict[Name, dict[str, Any] | None] = {}

    @model_validator(mode="after")
    def _refuse_reserved_name(self) -> Self:
        if self.name.lower() in RESERVED_NAMES:
            raise ValueError(f"the results folder keeps '{self.name}' for itself. Choose another `name`.")
        return self
