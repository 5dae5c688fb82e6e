"""One run of a study, as the tables read it from the cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl

from shortcut_probe.pipeline.manifest import MANIFEST, read_manifest
from shortcut_probe.pipeline.store import read_metrics, scan_predictions


@dataclass(frozen=True)
class RunResult:
    cell: dict[str, Any]  # the run's place in the tables
    folders: dict[str, Path]  # by role
    manifests: dict[str, dict[str, Any]]  # by role, for the jobs that have finished

    @classmethod
    def read(cls, cache: Path, run: dict[str, Any], allow_gaps: bool = False) -> Self:
        folders = {role: cache / name for role, name in run["jobs"].items()}
        manifests = {
            role: read_manifest(folder)
            for role, folder in folders.items()
            if not allow_gaps or (folder / MANIFEST).exists()
        }
        return cls({key: value for key, value in run.items() if key != "jobs"}, folders, manifests)

    @property
    def missing(self) -> list[str]:
        return [role for role in self.folders if role not in self.manifests]

    def gap(self) -> str:
        first = self.folders[self.missing[0]]
        place = ", ".join(f"{key} {value}" for key, value in self.cell.items())
        return f"Missing: {place}. Its first unfinished job is {first.parent.name}/{first.name}."

    def predictions(self, *roles: str) -> pl.LazyFrame:
        return pl.concat(scan_predictions(self.folders[role]) for role in roles)

    def metrics(self, *roles: str) -> pl.DataFrame:
        return pl.concat(read_metrics(self.folders[role]) for role in roles)
