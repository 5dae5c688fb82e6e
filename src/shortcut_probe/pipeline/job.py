"""A job: one artefact to make, named by the settings that change it."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from shortcut_probe.files import read_json, write_json
from shortcut_probe.pipeline.registry import STAGES


@dataclass(frozen=True)
class Job:
    stage: str
    key: str
    folder: str
    settings: dict[str, Any]  # exactly what the key's hash covers
    inputs: dict[str, str] = field(default_factory=dict)  # role -> the folder of another job
    context: dict[str, Any] = field(default_factory=dict)  # paths and the like: no effect on the result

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
        return cls(**read_json(path))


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
