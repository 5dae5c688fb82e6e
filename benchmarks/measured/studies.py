"""Run the studies behind results/measured one seed at a time, and store their tidy tables in the repository.

Storing a seed appends its rows to those that the study has already, so the reports can be made again without
the cache.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.store.combined_studies import (
    stack_tables,
    write_stored_table,
    write_tables_manifest,
)
from shortcut_probe.pipeline.store.study_folder import StudyFolder
from shortcut_probe.pipeline.store.study_tables import ALSO_IN
from shortcut_probe.report.typesetting import write_notes

ROOT = Path(__file__).parents[2]
MEASURED = ROOT / "results/measured"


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

    def notes(self) -> list[str]:
        return _read_notes(self.folder)

    @property
    def seeds(self) -> list[int]:
        """The seeds that the config asks for, whether or not they have run."""
        return list(load_config(self.file, [])["seeds"])

    def missing_seeds(self) -> list[int]:
        """Return the seeds that are not stored yet."""
        if not self.folder.exists():
            return self.seeds
        stored = {run["seed"] for run in StudyFolder(self.folder).planned_runs}
        return [seed for seed in self.seeds if seed not in stored]

    def run(self, seed: int, data_dir: Path | None) -> None:
        """Run one seed and store its results. Snakemake's cache resumes a seed that was interrupted."""
        command = [sys.executable, "-m", "snakemake", "tables", "--configfile", str(self.file)]
        command += ["--config", f"seeds=[{seed}]"]
        if data_dir:
            command.append(f"data_dir={json.dumps(str(data_dir))}")
        subprocess.run(command, cwd=ROOT, check=True)
        self.store(ROOT / self.plan.aggregate.folder)

    def store(self, new_results: Path) -> None:
        """Add the tidy tables, the planned runs and the notes in the folder `new_results` to those stored."""
        folders = [self.folder, new_results] if self.folder.exists() else [new_results]
        seeds = [StudyFolder(folder) for folder in folders]
        notes = dict.fromkeys(note for folder in folders for note in _read_notes(folder))
        runs = [run for seed in seeds for run in seed.planned_runs]
        tidy_files = {name: file for name, file in seeds[-1].table_files.items() if _is_tidy(seeds[-1], name)}
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, file in tidy_files.items():
            rows = stack_tables([seed.read(name) for seed in seeds if seed.has_table(name)])
            # A finished checkpoint has no seed, and comes again with each seed.
            rows = rows.unique(maintain_order=True)
            if name in ("points", "variance"):  # the PCA figures show one seed, so no other is kept
                rows = rows.filter(pl.col("seed").eq_missing(pl.first("seed").over("experiment", "model")))
            write_stored_table(rows, self.folder / file)
        write_notes(self.folder, list(notes))
        distinct_runs = [run for index, run in enumerate(runs) if run not in runs[:index]]
        write_tables_manifest(self.folder, self.analysis, list(tidy_files.values()), runs=distinct_runs)


def _is_tidy(study: StudyFolder, name: str) -> bool:
    """Return whether a table has rows of single runs, from which the report's other tables are made."""
    return name == "points" or ALSO_IN in study.read(name)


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
