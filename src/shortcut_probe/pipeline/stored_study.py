"""`load_study`, which opens the tables, figures and runs of finished studies, without importing torch."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from shortcut_probe.errors import UserError, listed
from shortcut_probe.pipeline.store.combined_studies import open_studies
from shortcut_probe.pipeline.store.planned_runs import matching_runs
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_folder import STUDY, StudyFolder
from shortcut_probe.pipeline.store.study_tables import split_shared_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Folder = str | os.PathLike[str]


def load_study(folder: Folder | Iterable[Folder], *more_folders: Folder) -> "StoredStudy":
    """Open a study's folder, such as "results/demo", for its tables and for each run's files.

    Several folders, or a list of them, are opened as one study, whose tables start with a column `study`.
    """
    first_folders = [folder] if isinstance(folder, str | os.PathLike) else list(folder)
    return StoredStudy([Path(path).expanduser() for path in (*first_folders, *more_folders)])


class StoredStudy:
    """One or more finished studies. Each table is an attribute with its file's name, such as `layers`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._stored = open_studies(paths)
        self.folders = [StudyFolder(path).folder for path in paths]
        self.folder = self.folders[0]

    def __repr__(self) -> str:
        folders = ", ".join(map(str, self.folders))
        return f"<study {folders}: {len(self.runs)} runs; tables: {', '.join(self._stored.table_names())}>"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._stored.table_names()]

    def __getattr__(self, name: str) -> pl.DataFrame:
        """Read the table of this name."""
        # `self._stored` would call this method again on an object that is being copied or unpickled.
        if "_stored" not in vars(self) or name not in self._stored.table_files:
            raise AttributeError(f"this study has no table '{name}'. `tables` has them all.")
        return self._stored.read(name)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Return every table by name, without those whose columns differ between the studies' analyses."""
        return {name: self._stored.read(name) for name in self._stored.table_names()}

    @cached_property
    def runs(self) -> pl.DataFrame:
        """Return a table with one row for each run."""
        return self._stored.read("runs")

    def run(self, **which: Any) -> StoredRun:
        """Return the one run with these values of study, model, cue, method, seed or another key of `runs`.

        Where a method was tried with several settings, this is the run that the tables chose, unless you
        name a setting too. If several runs fit, the error lists the values that tell them apart.
        """
        all_runs = [StoredRun(cache, planned) for cache, planned in self._stored.cached_runs()]
        indexes = matching_runs([run.settings | run.place for run in all_runs], which)
        runs = [all_runs[index] for index in indexes]
        # A refit has its baseline's key, and each method of each experiment chooses for itself.
        shown = set(split_shared_rows(self.runs).select("experiment", "method", "run").rows())
        chosen = [run for run in runs if (run.place["experiment"], run.place["method"], run.key) in shown]
        runs = chosen or runs
        distinct = {self._identity(run): run for run in runs}
        if len(distinct) > 1:
            choices = _differing_values([run.place | run.settings for run in distinct.values()])
            raise UserError(f"{len(distinct)} runs fit that. Choose among them by {choices}.")
        # Of the studies that share a run, only some may still have their cache.
        return min(runs, key=lambda run: bool(run.missing))

    def figure(self, name: str, style: str | None = None) -> "Figure":
        """Draw one of the study's figures from its tables, and return it for you to change and save."""
        from shortcut_probe.pipeline.stages.drawing import Drawing  # imports matplotlib

        with self._stored.as_one_folder() as folder:
            return Drawing(folder, style).figure(name)

    def _identity(self, run: StoredRun) -> tuple[str | None, ...]:
        """Return what is equal for two planned runs only if they are the same run."""
        # A refit of the head has its baseline's key, so only its `repair` job tells the two apart.
        refit = run.folders["repair"].name if "repair" in run.folders else None
        # Two studies that each trained a run may have got different numbers. Then `runs` lists both.
        rows = self.runs.filter(run=run.key, method=run.place["method"])
        is_listed_twice = STUDY in rows and rows[STUDY].n_unique() > 1
        return run.key, refit, run.place[STUDY] if is_listed_twice else None


def _differing_values(runs: list[dict[str, Any]]) -> str:
    """List the keys in which runs differ, with their values, as in "method: baseline, dfr; seed: 1, 2"."""
    parts = []
    for key in dict.fromkeys(key for run in runs for key in run):
        values = dict.fromkeys(str(run[key]) for run in runs if key in run)
        if len(values) > 1:
            parts.append(f"{key}: {listed(values)}")
    return "; ".join(parts)
