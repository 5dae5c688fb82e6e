"""One run of a study, as the tables read it from the cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl

from shortcut_probe.pipeline.store.arrays import read_metrics, scan_predictions
from shortcut_probe.pipeline.store.manifest import MANIFEST, read_manifest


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

    def roles(self, *names: str) -> list[str]:
        """Those that it has. For a model that was trained elsewhere, a role ends in @ and a step."""
        return [role for name in names for role in self.folders if name in (role, role.partition("@")[0])]

    def predictions(self, *names: str) -> pl.LazyFrame:
        return pl.concat(
            _at_its_step(scan_predictions(self.folders[role]), role) for role in self.roles(*names)
        )

    def metrics(self, *names: str) -> pl.DataFrame:
        tables = (_at_its_step(read_metrics(self.folders[role]).lazy(), role) for role in self.roles(*names))
        return pl.concat(tables).collect()


def _at_its_step(table: pl.LazyFrame, role: str) -> pl.LazyFrame:
    step = role.partition("@")[2]
    return table.with_columns(step=pl.lit(int(step), pl.Int64)) if step else table
