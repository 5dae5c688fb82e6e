"""Run the studies behind results/measured one part at a time, and store their tidy tables in the repository.

A *part* is one seed of a study or, where a run takes long, a single run. Storing a part adds its rows to
those that the study has already, so the study can go on, and the reports can be made again, without the
cache.
"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.files import write_json
from shortcut_probe.papers.entanglement.tables import with_unbiased_scores
from shortcut_probe.pipeline.config.files import load_config
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.store.combined_studies import (
    stack_tables,
    write_stored_table,
    write_tables_manifest,
)
from shortcut_probe.pipeline.store.planned_runs import PlannedRun
from shortcut_probe.pipeline.store.study_folder import StudyFolder
from shortcut_probe.pipeline.store.study_tables import ALSO_IN
from shortcut_probe.report.typesetting import write_notes

ROOT = Path(__file__).parents[2]
MEASURED = ROOT / "results/measured"
BY_RUN = ("shortcut", "ratio", "method", "seed")
# The unbiased and the most biased runs decide most claims, and a rank correlation needs four ratios.
FIRST_RATIOS = (0, 0.99, 0.9, 0.5)

Part = dict[str, Any]  # the values that its runs share, such as {"seed": 42}


@dataclass(frozen=True)
class MeasuredStudy:
    """A study's config file, and the results that are stored for it."""

    file: Path
    split_by: tuple[str, ...] = ("seed",)  # the runs of a part agree in these
    is_reported: bool = True  # false for a study that only chooses a setting of others

    @cached_property
    def plan(self) -> Plan:
        return Plan(load_config(self.file, []))

    @property
    def analysis(self) -> str:
        return self.plan.study.analysis

    @property
    def folder(self) -> Path:
        """Where the study's tidy tables are stored. It does not exist until a part has run."""
        return MEASURED / "runs" / self.plan.study.name

    def notes(self) -> list[str]:
        return _read_notes(self.folder)

    def parts(self) -> list[Part]:
        """Return the study's parts in the order in which they run: those that say most come first."""

        def rank(part: Part) -> tuple[bool, int]:
            ratio = part.get("ratio")
            place_of_ratio = FIRST_RATIOS.index(ratio) if ratio in FIRST_RATIOS else len(FIRST_RATIOS)
            return part.get("method", "baseline") != "baseline", place_of_ratio

        parts = [self._part_of(run) for run in self.plan.runs if run["seed"] is not None]
        return sorted((part for index, part in enumerate(parts) if part not in parts[:index]), key=rank)

    def missing_parts(self) -> list[Part]:
        """Return the parts that are not stored yet."""
        stored_runs = StudyFolder(self.folder).planned_runs if self.folder.exists() else []
        stored = list(map(self._part_of, stored_runs))
        return [part for part in self.parts() if part not in stored]

    def _part_of(self, run: PlannedRun) -> Part:
        return {key: run[key] for key in self.split_by}

    def config_of(self, part: Part) -> dict[str, Any]:
        """Return the study's config, cut down to the runs of one part."""
        config = load_config(self.file, [])
        names = dict.fromkeys(run["experiment"] for run in self.plan.runs if self._has(part, run))
        only_part = {f"{key}s": [value] for key, value in part.items()}
        if "experiments" not in config:
            return config | only_part
        return config | {"experiments": {name: config["experiments"][name] | only_part for name in names}}

    def _has(self, part: Part, run: PlannedRun) -> bool:
        """Return whether a run belongs to a part. A finished checkpoint has no seed, and belongs to all."""
        return run["seed"] is None or self._part_of(run) == part

    def run(self, part: Part, data_dir: Path | None) -> None:
        """Run one part and store its results. Snakemake's cache resumes a part that was interrupted."""
        config = self.config_of(part) | ({"data_dir": str(data_dir)} if data_dir else {})
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / self.file.name
            write_json(file, config)  # JSON is YAML too
            command = [sys.executable, "-m", "snakemake", "tables", "--configfile", str(file)]
            subprocess.run(command, cwd=ROOT, check=True)
        self.store(ROOT / self.plan.aggregate.folder)

    def store(self, new_results: Path) -> None:
        """Add the tidy tables, the planned runs and the notes in the folder `new_results` to those stored."""
        folders = [self.folder, new_results] if self.folder.exists() else [new_results]
        parts = [StudyFolder(folder) for folder in folders]
        notes = dict.fromkeys(note for folder in folders for note in _read_notes(folder))
        runs = [run for part in parts for run in part.planned_runs]
        tidy_files = {name: file for name, file in parts[-1].table_files.items() if _is_tidy(parts[-1], name)}
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, file in tidy_files.items():
            rows = stack_tables([part.read(name) for part in parts if part.has_table(name)])
            # A finished checkpoint has no seed, and comes again with each seed.
            rows = rows.unique(maintain_order=True)
            if name in ("points", "variance"):  # the PCA figures show one seed, so no other is kept
                rows = rows.filter(pl.col("seed").eq_missing(pl.first("seed").over("experiment", "model")))
            if name == "runs" and "unbiased_clean" in rows:
                rows = _with_unbiased_scores(rows)
            if "ratio" in self.split_by:  # the ratios do not run in their order
                rows = rows.sort("shortcut", "ratio", maintain_order=True)
            write_stored_table(rows, self.folder / file)
        write_notes(self.folder, list(notes))
        distinct_runs = [run for index, run in enumerate(runs) if run not in runs[:index]]
        write_tables_manifest(self.folder, self.analysis, list(tidy_files.values()), runs=distinct_runs)


def _with_unbiased_scores(runs: pl.DataFrame) -> pl.DataFrame:
    """Give each run the scores of its unbiased model, which may have been trained in another part.

    In each measured study, the runs with one model and cue share their recipe.
    """
    recipe = pl.concat_str("model", "shortcut", "seed", separator=" ")
    return with_unbiased_scores(runs.with_columns(recipe=recipe))


def _is_tidy(study: StudyFolder, name: str) -> bool:
    """Return whether a table has rows of single runs, from which the report's other tables are made."""
    return name == "points" or ALSO_IN in study.read(name)


def _read_notes(folder: Path) -> list[str]:
    return (folder / "notes.txt").read_text(encoding="utf-8").splitlines()


def _study(name: str, **options: Any) -> MeasuredStudy:
    return MeasuredStudy(ROOT / f"workflow/studies/{name}.yaml", **options)


# The studies run in this order, and the tables list their experiments in it.
STUDIES = [
    _study("measured/smollm-rate", is_reported=False),
    _study("measured/smollm-sweep", split_by=BY_RUN),
    _study("measured/smollm-table1", split_by=BY_RUN),
    _study("measured/smollm-size", split_by=BY_RUN),
    _study("measured/capitalization"),
    _study("measured/prefix"),
    _study("measured/overlap"),
    _study("measured/overlap-groups"),
    _study("measured/regulariser"),
    _study("measured/data-size"),
    _study("entanglement-cpu"),
    _study("measured/jtt"),  # it adds seeds to the study before it
    _study("separability-cpu"),
]
