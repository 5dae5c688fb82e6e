"""What the configs of all analyses share. docs/configuration.md describes every key."""

import re
from importlib.util import find_spec
from pathlib import Path
from string import Formatter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.config.own import OwnShortcut, OwnSource
from shortcut_probe.pipeline.config.schema import (
    Count,
    Folder,
    Name,
    Positive,
    Section,
    Seed,
    Several,
    one_of,
)
from shortcut_probe.pipeline.registry import SHORTCUTS

RESERVED_NAMES = ("cache", "logs", "measured")


def _pair_template(value: str) -> str:
    fields = [part[1:] for part in Formatter().parse(value) if part[1] is not None]
    if sorted(fields) != [("text", "", None), ("text_pair", "", None)]:
        raise ValueError("the template must hold {text} and {text_pair} once each, and no other field.")
    return value


def _results_dir(path: Path) -> Path:
    if set("{}") & set(str(path)):
        raise ValueError("Snakemake reads '{' and '}' in a path as a wildcard. Choose another folder.")
    return path


def _installed(package: str) -> str:
    if not find_spec(package):
        raise ValueError(f"{package} is not installed. Run `pip install {package}`.")
    return package


SourceName = Annotated[str, AfterValidator(one_of("source", SOURCES))]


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


class Checkpoint(Model):
    finetuned: bool = False  # taken as it is, head included
    labels: dict[str, str] = {}  # the checkpoint's name of a label -> ours
    base: Repository | None = None  # what it was tuned from

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        idle = sorted(
            key
            for key in self.model_fields_set - {*Model.model_fields}
            if getattr(self, key) not in (None, {})
        )
        if not self.finetuned and (idle := [key for key in idle if key != "finetuned"]):
            raise ValueError(f"`{idle[0]}` describes a fine-tuned checkpoint. Add `finetuned: true`.")
        return self


class TokenKeys(Section):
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
    lora: Annotated[int, Field(ge=0, exclude_if=lambda rank: not rank)] = 0


class LinearProbe(Section):
    C: Positive = 1.0
    standardize: bool = True


class Experiment(Section):
    """One grid of runs. Each analysis adds its own keys."""

    source: SourceName
    seeds: Several[Seed] = [42]
    precision: Literal["auto", "fp32"] = "auto"
    tokens: TokenKeys = TokenKeys()
    training: Training = Training()

    @property
    def run_count(self) -> int:
        return len(self.seeds)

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
    sources: dict[Name, OwnSource] = {}
    cues: dict[Name, OwnShortcut] = {}
    keep: Literal["none", "final", "all"] = "final"
    random_weights: bool = False
    allow_pickle: bool = False
    log_with: Annotated[Literal["tensorboard", "wandb"], AfterValidator(_installed)] | None = None
    style: str | None = None
    parallel_runs: Count = 1
    gpus_per_run: Count = 1
    token_budget: Annotated[int, Field(ge=16)] = 4096
    gradient_checkpointing: bool = False
    save_every_minutes: Annotated[float, Field(ge=0)] = 10.0
    experiments: dict[Name, dict[str, Any] | None] = {}

    @model_validator(mode="after")
    def _refuse_reserved_names(self) -> Self:
        if self.name.lower() in RESERVED_NAMES:
            raise ValueError(f"the results folder keeps '{self.name}' for itself. Choose another `name`.")
        for key, own, built_in in (("sources", self.sources, SOURCES), ("cues", self.cues, SHORTCUTS)):
            if taken := sorted(set(own) & set(built_in)):
                raise ValueError(f"{key}: '{taken[0]}' is built in. Give yours another name.")
        return self
