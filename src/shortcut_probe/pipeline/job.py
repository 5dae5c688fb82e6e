"""A job, which is the unit of work in a study, and the key under which its result is cached.

A job runs one stage and writes one folder, `cache/<stage>/<key>/`. Its *settings* are all that decides its
result, and its key ends in their hash. Its *context* is all else that it needs, such as paths.
"""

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
SAVES_PER_COPY = 6  # of a run's saves to a scratch folder, one in so many is copied to the cache


@dataclass(frozen=True)
class JobSize:
    """Roughly how much data a model job goes through, for the estimates of time, memory and disk."""

    rows: int = 0  # a row counts once for each time that the model reads it
    tokens: int = 0  # in all those rows
    # The number of rows whose hidden states are stored, for "all" layers and for the "last" layer alone.
    states: dict[str, int] = field(default_factory=dict)
    snapshots: int = 0  # how many a run takes during training
    distinct_rows: int = 0  # how many rows a run holds in memory


@dataclass(frozen=True)
class Context:
    """What a job needs besides its settings. None of it is in the key, or changes more than the rounding."""

    # Where a fetch job finds local files.
    folder: str | None = None  # a local model
    paths: dict[str, str] | None = None  # a built-in source's files under `data_dir`, by split
    own: dict[str, str] | None = None  # the files of a user's source, by split
    clone: str | None = None  # a local copy of a data set's repository

    # The user's own things as the config gives them now. The key may hold the names that they first had.
    source: dict[str, Any] | None = None  # an entry of `sources`
    cue: dict[str, Any] | None = None  # an entry of `cues`
    code: str | None = None  # a method or a metric, as module:name
    content: str | None = None  # the hash of a local model's files, or of a source's rows, at planning time
    cue_content: str | None = None  # the hash of what a cue's functions returned at planning time

    # For a job that runs a model.
    model_folder: str | None = None  # None unless the model is local
    base_folder: str | None = None  # the local model whose tokenizer a checkpoint borrows
    allow_pickle: bool = False
    token_budget: int = 4096  # the most tokens in one forward pass
    attempt: int = 1  # 2 for the first retry
    load: JobSize = JobSize()
    keep: str = "final"  # which weights a run stores: "none", "final" or "all"

    # For a training job.
    work: str | None = None  # the folder under which runs save their state, to resume from
    processes: int = 1  # one for each GPU
    save_every_minutes: float = 10.0
    gradient_checkpointing: bool = False
    log_with: str | None = None
    extractions: list["Job"] = field(default_factory=list)  # the run does their work as it trains

    # For the jobs that write the tables and the figures.
    study: str | None = None  # the study's folder, since the job first writes to a temporary one
    outputs: list[str] = field(default_factory=list)  # the files of both jobs, within the study's folder
    config: dict[str, Any] | None = None  # the study's config, with every default filled in

    @property
    def tokens_per_pass(self) -> int:
        """Return the token budget of this attempt. Each retry halves it, in case memory ran out."""
        return self.token_budget // 2 ** (self.attempt - 1)

    @property
    def copy_every_minutes(self) -> float:
        """Return how often a run that works in a scratch folder copies its state to the cache."""
        return SAVES_PER_COPY * self.save_every_minutes

    @property
    def recomputes_activations(self) -> bool:
        """Return whether a run uses gradient checkpointing, as every retry does.

        A smaller budget alone saves little: a step that is split holds its gradients beside its activations.
        """
        return self.gradient_checkpointing or self.attempt > 1


@dataclass(frozen=True)
class Job:
    """One stage with one choice of its settings, and the folders that it reads and writes."""

    stage: str
    key: str
    folder: str  # where it writes
    settings: dict[str, Any]  # the dump of the stage's `Settings`, whose hash is in the key
    inputs: dict[str, str] = field(default_factory=dict)  # other jobs' folders, by roles such as "model"
    context: Context = Context()

    @property
    def cache(self) -> Path:
        """Return the cache that holds the job's folder. The jobs of the tables and figures have none."""
        return Path(self.folder).parents[1]

    @property
    def trains_all_weights(self) -> bool:
        """Return whether this is a training job that does not use LoRA."""
        return self.stage == "finetune" and not self.settings["training"].get("lora")

    def path(self, name: str) -> Path:
        """Return the path of a file in the job's own folder."""
        return Path(self.folder) / name

    def input(self, role: str) -> Path:
        """Return the folder of the job that has this role among the inputs."""
        return Path(self.inputs[role])

    def inputs_like(self, prefix: str) -> list[Path]:
        """Return the folders of all inputs whose role starts with `prefix`."""
        return [Path(folder) for role, folder in self.inputs.items() if role.startswith(prefix)]

    def save(self, results: Path) -> None:
        """Write the job as JSON, for the process that will run it."""
        write_json(job_file(results, self.stage, self.key), asdict(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a job that `save` wrote."""
        return TypeAdapter(cls).validate_python(read_json(path))


def job_file(results: Path, stage: str, key: str) -> Path:
    """Return where a job is saved. Its process reads that file, so a later edit of the config is safe."""
    return results / "cache" / "jobs" / stage / f"{key}.json"


def make_key(stage: str, name: str, settings: dict[str, Any]) -> str:
    """Return a job's key: `name`, and then a hash of the stage, the stage's version and the settings.

    `name` is only for people. It must follow from the settings, since another name means another folder.
    """
    content = json.dumps([stage, STAGES[stage].version, settings], sort_keys=True)
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name).strip("-.")[:120]
    return f"{readable}-{hashlib.sha256(content.encode()).hexdigest()[:10]}"


def readable_part(key: str) -> str:
    """Return a key without its hash."""
    return key.rpartition("-")[0]


def require_same(subject: str, planned: Any, current: Any) -> None:
    """Raise a `UserError` if the hash of an input, such as a file, has changed since the key was made."""
    if planned != current:
        raise UserError(
            f"{subject} has changed since this study started, so its results would be stored under the old "
            "key. Run snakemake again, which plans for it as it is now."
        )
