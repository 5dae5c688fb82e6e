"""A job: one artefact to make, named by the settings that change it."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json
from shortcut_probe.pipeline.registry import STAGES

ERROR_PREFIX = "Error: "  # starts the line of a job's log that says why it failed


@dataclass(frozen=True)
class Load:
    """Roughly what a model job goes through."""

    rows: int = 0
    tokens: int = 0
    states: dict[str, int] = field(default_factory=dict)  # the rows that it stores, by "all" or "last" layers
    snapshots: int = 0
    distinct_rows: int = 0  # that a run holds in memory


@dataclass(frozen=True)
class Context:
    """Paths and the like, which have no effect on a job's result beyond rounding."""

    folder: str | None = None  # of a local model to fetch
    paths: dict[str, str] | None = None  # of a built-in source's files, by split
    own: dict[str, str] | None = None  # the same for a user's source
    clone: str | None = None  # a local copy of a data set's repository
    model_folder: str | None = None
    # A user's model, source and cue as they are now. The key may have the names that they first had.
    source: dict[str, Any] | None = None
    cue: dict[str, Any] | None = None
    content: str | None = None  # the hash of the model's files, or of the source's rows
    cue_content: str | None = None  # of what a cue's function returns
    code: str | None = None  # a user's method or metric, as module:name
    base_folder: str | None = None  # of the local model whose tokenizer a checkpoint borrows
    allow_pickle: bool = False
    log_with: str | None = None
    study: str | None = None  # the folder of a report's study, while its own files are staged
    outputs: list[str] = field(default_factory=list)  # of both report jobs, within that folder
    work: str | None = None
    processes: int = 1
    save_every_minutes: float = 10.0
    gradient_checkpointing: bool = False
    token_budget: int = 4096
    attempt: int = 1
    load: Load = Load()
    keep: str = "final"
    extractions: list["Job"] = field(default_factory=list)  # of a run: it does their work as it trains

    @property
    def tokens_per_pass(self) -> int:
        """A job that failed may have run out of memory, so each retry halves the budget."""
        return self.token_budget >> (self.attempt - 1)

    @property
    def recomputes_activations(self) -> bool:
        """Return whether a run uses gradient checkpointing, as every retry does.

        A smaller budget alone saves little: a step that is split holds its gradients beside its activations.
        """
        return self.gradient_checkpointing or self.attempt > 1


@dataclass(frozen=True)
class Job:
    stage: str
    key: str
    folder: str
    settings: dict[str, Any]  # the stage's Settings, as the key's hash covers them
    inputs: dict[str, str] = field(default_factory=dict)  # role -> the folder of another job
    context: Context = Context()

    @property
    def trains_all_weights(self) -> bool:
        return self.stage == "finetune" and not self.settings["training"].get("lora")

    def path(self, name: str) -> Path:
        return Path(self.folder) / name

    def input(self, role: str) -> Path:
        return Path(self.inputs[role])

    def inputs_like(self, prefix: str) -> list[Path]:
        return [Path(folder) for role, folder in self.inputs.items() if role.startswith(prefix)]

    def save(self, results: Path) -> None:
        write_json(job_file(results, self.stage, self.key), asdict(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        return TypeAdapter(cls).validate_python(read_json(path))


def job_file(results: Path, stage: str, key: str) -> Path:
    """Jobs read their settings from here, so that a config edited in the meantime cannot reach them."""
    return results / "cache" / "jobs" / stage / f"{key}.json"


def make_key(stage: str, name: str, settings: dict[str, Any]) -> str:
    """`name` is for people, and must follow from `settings`: a different name is a different artefact."""
    content = json.dumps([stage, STAGES[stage].version, settings], sort_keys=True)
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-.")[:120]
    return f"{readable}-{hashlib.sha256(content.encode()).hexdigest()[:10]}"


def readable_part(key: str) -> str:
    return key.rpartition("-")[0]


def require_same(subject: str, then: Any, now: Any) -> None:
    if then != now:
        raise UserError(
            f"{subject} has changed since this study started, so its results would be stored under the old "
            "key. Run snakemake again, which plans for it as it is now."
        )
