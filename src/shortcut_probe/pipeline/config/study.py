"""The config keys that all analyses share. docs/configuration.md describes every key.

`Study` has the keys that apply to the whole config. `Experiment` has those that describe a grid of runs,
which each entry of `experiments` may override.
"""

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

RESERVED_NAMES = ("cache", "logs", "measured")  # folders of `results/` that belong to no study


def _check_pair_template(value: str) -> str:
    """Require the two text fields, with no format spec, conversion or attribute access on either."""
    fields = [part[1:] for part in Formatter().parse(value) if part[1] is not None]
    if sorted(fields) != [("text", "", None), ("text_pair", "", None)]:
        raise ValueError("the template must hold {text} and {text_pair} once each, and no other field.")
    return value


def _check_results_dir(path: Path) -> Path:
    if set("{}") & set(str(path)):
        raise ValueError("Snakemake reads '{' and '}' in a path as a wildcard. Choose another folder.")
    return path


def _check_installed(package: str) -> str:
    if not find_spec(package):
        raise ValueError(f"{package} is not installed. Run `pip install {package}`.")
    return package


SourceName = Annotated[str, AfterValidator(one_of("source", SOURCES))]


class Repository(Section):
    """A model or a data set, given by its id on the Hugging Face hub or by a local folder."""

    short_form = "id"

    id: Annotated[str, Field(min_length=1)]
    revision: str = "main"


class Model(Repository):
    """An entry of `models`."""

    name: Name | None = None

    @property
    def title(self) -> str:
        """Return the model's name in the tables: `name`, or the id's last part without unsafe characters."""
        from_id = re.sub(r"[^\w.-]+", "_", Path(self.id).name).lstrip(".-")
        return self.name or from_id or "model"


class Checkpoint(Model):
    """An entry of `models` that may have been fine-tuned elsewhere."""

    finetuned: bool = False  # whether to take it as it is, head included, and not to train it
    labels: dict[str, str] = {}  # from the checkpoint's name for a label to the source's
    base: Repository | None = None  # the model that it was tuned from

    @model_validator(mode="after")
    def _refuse_ignored_keys(self) -> Self:
        """Refuse a key that would have no effect without `finetuned: true`, such as `labels`."""
        if not self.finetuned:
            for key in sorted(self.model_fields_set - {*Model.model_fields, "finetuned"}):
                if getattr(self, key) not in (None, {}):
                    raise ValueError(f"`{key}` describes a fine-tuned checkpoint. Add `finetuned: true`.")
        return self


class TokenKeys(Section):
    """The section `tokens`: where a text is cut, and how a pair of texts is joined for a decoder."""

    max_length: Annotated[int, Field(ge=8)] = 128
    pair_template: Annotated[str, AfterValidator(_check_pair_template)] = "{text}\n{text_pair}"


class Training(Section):
    """The section `training`. Its fields are part of every run's cache key."""

    epochs: Count = 3
    batch_size: Count = 32
    accumulation: Count = 2  # batches in one optimiser step
    learning_rate: Positive = 2e-5
    decay: Literal["linear", "none"] = "linear"  # of the learning rate
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    clip_norm: Positive = 1.0
    # The rank of LoRA's adapters. 0 trains all weights, and is left out of the key.
    lora: Annotated[int, Field(ge=0, exclude_if=lambda rank: not rank)] = 0


class LinearProbe(Section):
    """The keys of the section `probe` that every linear probe has."""

    C: Positive = 1.0  # the inverse strength of the penalty, as in scikit-learn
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
        """Return how many runs the grid has. Each analysis multiplies in its own keys."""
        return len(self.seeds)

    def conflict(self) -> str | None:
        """Describe the first settings that are each valid but cannot work together, or return None."""
        return None


class Study(Section):
    """The keys that apply to the whole study, and that no experiment can override."""

    name: Name = "study"
    analysis: Literal["entanglement", "separability"] = "entanglement"
    data_dir: Folder | None = None
    results_dir: Annotated[Folder, AfterValidator(_check_results_dir)] = Path("results")
    hub: dict[SourceName, Repository] = {}
    sources: dict[Name, OwnSource] = {}
    cues: dict[Name, OwnShortcut] = {}
    keep: Literal["none", "final", "all"] = "final"
    random_weights: bool = False
    allow_pickle: bool = False
    log_with: Annotated[Literal["tensorboard", "wandb"], AfterValidator(_check_installed)] | None = None
    style: str | None = None
    parallel_runs: Count = 1
    gpus_per_run: Count = 1
    token_budget: Annotated[int, Field(ge=16)] = 4096
    gradient_checkpointing: bool = False
    save_every_minutes: Annotated[float, Field(ge=0)] = 10.0
    experiments: dict[Name, dict[str, Any] | None] = {}

    @model_validator(mode="after")
    def _refuse_reserved_names(self) -> Self:
        """Refuse a study, source or cue whose name this package uses for something else."""
        if self.name.lower() in RESERVED_NAMES:
            raise ValueError(f"the results folder keeps '{self.name}' for itself. Choose another `name`.")
        for key, own, built_in in (("sources", self.sources, SOURCES), ("cues", self.cues, SHORTCUTS)):
            taken = set(own) & set(built_in)
            if taken:
                raise ValueError(f"{key}: '{min(taken)}' is built in. Give yours another name.")
        return self
