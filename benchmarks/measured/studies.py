"""Run the studies behind results/measured one seed at a time, and store their tidy tables in the repository.

Each paper has a dataclass of tidy tables, and a module that reads and writes it. Storing a seed appends its
rows to those that the study has already, so the reports can be made again without the cache.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.papers.entanglement import tables as entanglement
from shortcut_probe.papers.separability import tables as separability
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.report.typesetting import write_notes

ROOT = Path(__file__).parents[2]
MEASURED = ROOT / "results/measured"
# Each paper's module with `read_tables` and `write_tidy`.
TABLES: dict[str, Any] = {"entanglement": entanglement, "separability": separability}


@dataclass(frozen=True)
class MeasuredStudy:
    """A study's config file, and the results that are stored for it."""

    file: Path

    @cached_property
    def plan(self) -> Plan:
        return Plan(load_config(self.file, []))

    @property
    def analysis(self) -> str:
        return self.plan.study.analysis

    @property
    def folder(self) -> Path:
        """Where the study's tidy tables are stored. It does not exist until a seed has run."""
        return MEASURED / "runs" / self.plan.study.name

    def tables(self) -> Any:
        return TABLES[self.analysis].read_tables(self.folder)

    def notes(self) -> list[str]:
        return _read_notes(self.folder)

    @property
    def seeds(self) -> list[int]:
        """The seeds that the config asks for, whether or not they have run."""
        return list(load_config(self.file, [])["seeds"])

    def missing_seeds(self) -> list[int]:
        """Return the seeds that are not stored yet. Each paper's first table has every run."""
        if not self.folder.exists():
            return self.seeds
        first_table, *_ = vars(self.tables()).values()
        return [seed for seed in self.seeds if seed not in first_table["seed"]]

    def run(self, seed: int, data_dir: Path | None) -> None:
        """Run one seed and store its results. Snakemake's cache resumes a seed that was interrupted."""
        command = [sys.executable, "-m", "snakemake", "tables", "--configfile", str(self.file)]
        command += ["--config", f"seeds=[{seed}]"]
        if data_dir:
            command.append(f"data_dir={json.dumps(str(data_dir))}")
        subprocess.run(command, cwd=ROOT, check=True)
        self.store(ROOT / self.plan.aggregate.folder)

    def store(self, new_results: Path) -> None:
        """Add the tidy tables and the notes in the folder `new_results` to those that are stored."""
        folders = [self.folder, new_results] if self.folder.exists() else [new_results]
        tables = join_tables([TABLES[self.analysis].read_tables(folder) for folder in folders])
        notes = dict.fromkeys(note for folder in folders for note in _read_notes(folder))
        if self.analysis == "separability":  # the PCA figures show one seed, so no other's points are kept
            is_first_seed = pl.col("seed").eq_missing(pl.col("seed").first().over("experiment", "model"))
            points = tables.points.filter(is_first_seed)
            tables = replace(tables, points=points, variance=tables.variance.filter(is_first_seed))
        self.folder.mkdir(parents=True, exist_ok=True)
        TABLES[self.analysis].write_tidy(tables, self.folder)
        write_notes(self.folder, list(notes))


def join_tables(parts: Sequence[Any]) -> Any:
    """Join several sets of one paper's tidy tables into one set, table by table.

    Repeated rows are dropped, since a finished checkpoint has no seed and comes again with each seed.
    """
    joined = {}
    for name in vars(parts[0]):
        tables = [getattr(part, name) for part in parts]
        with_rows = [table for table in tables if len(table)]
        joined[name] = pl.concat(with_rows or tables[:1], how="diagonal_relaxed").unique(maintain_order=True)
    return replace(parts[0], **joined)


def _read_notes(folder: Path) -> list[str]:
    return (folder / "notes.txt").read_text(encoding="utf-8").splitlines()


# The tables list the experiments in this order. jtt adds seeds to the study before it.
CONFIGS = (
    "measured/capitalization",
    "measured/prefix",
    "measured/overlap",
    "measured/overlap-groups",
    "measured/regulariser",
    "measured/data-size",
    "entanglement-cpu",
    "measured/jtt",
    "separability-cpu",
)
STUDIES = [MeasuredStudy(ROOT / f"workflow/studies/{name}.yaml") for name in CONFIGS]
