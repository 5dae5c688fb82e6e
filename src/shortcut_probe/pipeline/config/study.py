"""The config keys that apply to a whole study, and those that name a model.

`experiment.py` has the keys that describe a grid of runs. docs/configuration.md describes every key.
"""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.config.own import OwnShortcut, OwnSource
from shortcut_probe.pipeline.config.schema import (
    Count,
    Folder,
    Name,
    Section,
    Seed,
    Share,
    one_of,
)
from shortcut_probe.pipeline.registry import SHORTCUTS

RESERVED_NAMES = ("cache", "logs", "measured")  # folders of `results/` that belong to no study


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
    """A model that a study fetches."""

    name: Name | None = None

    @property
    def title(self) -> str:
        """Return the model's name in the tables: `name`, or the id's last part without unsafe characters."""
        from_id = re.sub(r"[^\w.-]+", "_", Path(self.id).name).lstrip(".-")
        return self.name or from_id or "model"


class StudyModel(Model):
    """An entry of `models`. The study trains it, unless it is fine-tuned already or answers a prompt."""

    finetuned: bool = False  # whether to take it as it is, head included
    prompt: str | None = None  # makes a language model classify, with {text} for the text
    labels: dict[str, str] = {}  # from the checkpoint's name for a label, or an answer word, to the source's
    # The rest describe a fine-tuned checkpoint.
    base: Repository | None = None  # the model that it was tuned from
    ratio: Share | None = None  # its place in the tables, with `seed`
    seed: Seed | None = None

    @field_validator("labels", mode="before")
    @classmethod
    def _refuse_booleans(cls, labels: Any) -> Any:
        """Refuse a word that YAML has read as a Boolean, since its spelling is lost."""
        words = [*labels, *labels.values()] if isinstance(labels, dict) else []
        if any(isinstance(word, bool) for word in words):
            raise ValueError(
                'YAML reads a bare yes, no, true or false as a Boolean. Put it in quotes: "yes".'
            )
        return labels

    @model_validator(mode="after")
    def _refuse_ignored_keys(self) -> Self:
        """Refuse a key that would have no effect on this kind of model, such as `labels` on a new head."""
        if self.finetuned and self.prompt is not None:
            raise ValueError("`finetuned` is for a classifier, and `prompt` for a language model. Give one.")
        ignored = ["base", "ratio", "seed"]
        if self.prompt is None:
            ignored.append("labels")
        for key in ignored:
            if not self.finetuned and getattr(self, key) not in (None, {}):
                raise ValueError(f"`{key}` describes a fine-tuned checkpoint. Add `finetuned: true`.")
        return self

    @property
    def has_head(self) -> bool:
        """Whether the model answers as it comes, so that it needs no training."""
        return self.finetuned or self.prompt is not None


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
    parallel_runs: Count | Literal["auto"] = "auto"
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
