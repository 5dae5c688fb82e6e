"""Running the measured studies a seed at a time, and keeping their tidy tables where git keeps them."""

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

ROOT = Path(__file__).parents[2]
MEASURED = ROOT / "results/measured"
TABLES: dict[str, Any] = {"entanglement": entanglement, "separability": separability}


@dataclass(frozen=True)
class MeasuredStudy:
    file: Path

    @cached_property
    def plan(self) -> Plan:
        return Plan(load_config(self.file, []))

    @property
    def analysis(self) -> str:
        return self.plan.study.analysis

    @property
    def folder(self) -> Path:
        return MEASURED / "runs" / self.plan.study.name

    def tables(self) -> Any:
        return TABLES[self.analysis].read_tables(self.folder)

    def notes(self) -> list[str]:
        return _notes(self.folder)

    @property
    def seeds(self) -> list[int]:
        return list(load_config(self.file, [])["seeds"])

    def missing_seeds(self) -> list[int]:
        stored = next(iter(vars(self.tables()).values()))["seed"] if self.folder.exists() else []
        return [seed for seed in self.seeds if seed not in stored]

    def run(self, seed: int, data_dir: Path | None) -> None:
        """Snakemake's cache resumes a seed that was interrupted."""
        config = [f"seeds=[{seed}]", *([f"data_dir={json.dumps(str(data_dir))}"] if data_dir else [])]
        command = [sys.executable, "-m", "snakemake", "tables", "--configfile", str(self.file), "--config"]
        subprocess.run([*command, *config], cwd=ROOT, check=True)
        self.add(ROOT / self.plan.aggregate.folder)

    def add(self, tables: Path) -> None:
        folders = [self.folder, tables] if self.folder.exists() else [tables]
        whole = joined([TABLES[self.analysis].read_tables(folder) for folder in folders])
        notes = dict.fromkeys(note for folder in folders for note in _notes(folder))
        if self.analysis == "separability":  # the figures show one seed
            first = pl.col("seed").eq_missing(pl.col("seed").first().over("experiment", "model"))
            whole = replace(whole, points=whole.points.filter(first), variance=whole.variance.filter(first))
        self.folder.mkdir(parents=True, exist_ok=True)
        TABLES[self.analysis].write_tidy(whole, self.folder)
        (self.folder / "notes.txt").write_text("".join(f"{note}\n" for note in notes), encoding="utf-8")


def joined(parts: Sequence[Any]) -> Any:
    """A finished checkpoint has no seed, and comes with each."""
    tables = {name: [vars(part)[name] for part in parts] for name in vars(parts[0])}
    return type(parts[0])(
        **{
            name: pl.concat([t for t in found if len(t)] or found[:1], how="diagonal_relaxed").unique(
                maintain_order=True
            )
            for name, found in tables.items()
        }
    )


def _notes(folder: Path) -> list[str]:
    return (folder / "notes.txt").read_text(encoding="utf-8").splitlines()


NAMES = ("capitalization", "prefix", "overlap", "overlap-groups", "regulariser", "data-size")
# The tables list the experiments in this order. jtt adds seeds to the one before it.
STUDIES = [
    MeasuredStudy(ROOT / f"workflow/studies/{name}.yaml")
    for name in (*(f"measured/{n}" for n in NAMES), "entanglement-cpu", "measured/jtt", "separability-cpu")
]
