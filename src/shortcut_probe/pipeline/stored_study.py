"""`load_study`, which opens the tables, figures and runs of a finished study, without importing torch."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from shortcut_probe.errors import UserError, listed
from shortcut_probe.migrations import repeats_shared_runs
from shortcut_probe.pipeline.store.manifest import study_settings
from shortcut_probe.pipeline.store.planned_runs import matching_runs
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import ALSO_IN, merge_shared_rows, split_shared_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# These columns are read as text, even where every value looks like a number.
TEXT_COLUMNS = ("experiment", "source", "shortcut", "model", "method", "set", "label", "cue", ALSO_IN)


def load_study(folder: str | os.PathLike[str]) -> "StoredStudy":
    """Open a study's folder, such as "results/demo", for its tables and for each run's files."""
    return StoredStudy(Path(folder).expanduser())


class StoredStudy:
    """A finished study. Each table is an attribute with the name of its file, such as `layers`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._settings = study_settings(folder)
        self._files = {
            Path(name).stem: name for name in self._settings["files"] if name.endswith((".csv", ".parquet"))
        }

    def __repr__(self) -> str:
        return f"<study {self.folder}: {len(self.runs)} runs; tables: {', '.join(self._files)}>"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._files]

    def __getattr__(self, name: str) -> pl.DataFrame:
        """Read the table of this name."""
        # `self._files` would call this method again on an object that is being copied or unpickled.
        if name not in vars(self).get("_files", ()):
            raise AttributeError(f"this study has no table '{name}'. `tables` has them all.")
        return self._read(name)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Return every table of the study, by name."""
        return {name: self._read(name) for name in self._files}

    @cached_property
    def runs(self) -> pl.DataFrame:
        """Return a table with one row for each run.

        A separability study has no such file. Its table is built from `scores`, with two columns for each
        evaluation set: the accuracy, and the cross-validated linear separability.
        """
        if "runs" in self._files:
            return self._read("runs")
        scores = self._read("scores").cast({"seed": pl.Int64, "fraction": pl.Float64})
        run_columns = ["experiment", "source", "model", "selection", "fraction", "seed"]
        schema = {name: scores.schema[name] for name in run_columns} | {"run": pl.String}
        keys = pl.DataFrame([run.place | {"run": run.key} for run in self._stored_runs()], schema)
        rows = keys.join(
            split_shared_rows(scores), run_columns, nulls_equal=True, maintain_order="left_right"
        )
        # A run that several experiments share is listed once, under the first of them.
        rows = rows.with_columns(pl.first("experiment").over("run"))
        return rows.pivot(
            "set",
            index=[*keys.columns, "train_rows"],
            values=["accuracy", "cross_validated"],
            aggregate_function="first",
        )

    def run(self, **which: Any) -> StoredRun:
        """Return the one run with these values of model, cue, ratio, method, seed or another key of `runs`.

        Where a method was tried with several settings, this is the run that the tables chose, unless you
        name a setting too. If several runs fit, the error lists the values that tell them apart.
        """
        all_runs = self._stored_runs()
        indexes = matching_runs([run.settings | run.place for run in all_runs], which)
        runs = [all_runs[index] for index in indexes]
        if "runs" in self._files:
            chosen = [run for run in runs if run.key in self.runs["run"]]
            runs = chosen or runs
        # A refit of the head has its baseline's key, so only its `repair` job tells the two apart.
        distinct = {(run.key, run.folders.get("repair")): run for run in runs}
        if len(distinct) > 1:
            choices = _differing_values([run.settings | run.place for run in distinct.values()])
            raise UserError(f"{len(distinct)} runs fit that. Choose among them by {choices}.")
        return runs[0]

    def figure(self, name: str, style: str | None = None) -> "Figure":
        """Draw one of the study's figures from its tables, and return it for you to change and save."""
        from shortcut_probe.pipeline.stages.drawing import Drawing  # imports matplotlib

        return Drawing(self.folder, style).figure(name)

    def _stored_runs(self) -> list[StoredRun]:
        cache = self.folder.resolve().parent / "cache"
        return [StoredRun(cache, planned) for planned in self._settings["runs"]]

    def _read(self, name: str) -> pl.DataFrame:
        """Read a table. One from an earlier release is brought into today's form."""
        path = self.folder / "tables" / self._files[name]
        if path.suffix == ".parquet":
            return pl.read_parquet(path, glob=False)
        text_types = dict.fromkeys(TEXT_COLUMNS, pl.String)
        table = pl.read_csv(path, schema_overrides=text_types, infer_schema_length=None, glob=False)
        return merge_shared_rows(table) if repeats_shared_runs(name, table.columns) else table


def _differing_values(runs: list[dict[str, Any]]) -> str:
    """List the keys in which runs differ, with their values, as in "method: baseline, dfr; seed: 1, 2"."""
    parts = []
    for key in runs[0]:
        values = [run.get(key) for run in runs]
        if len(set(map(str, values))) > 1:
            parts.append(f"{key}: {listed(dict.fromkeys(values))}")
    return "; ".join(parts)
