"""A finished study in a notebook. Nothing here imports torch."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from shortcut_probe.errors import UserError, listed
from shortcut_probe.migrations import repeats_shared_runs
from shortcut_probe.pipeline.store.manifest import study_settings
from shortcut_probe.pipeline.store.planned_runs import matching
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.pipeline.store.study_tables import ALSO_IN, by_experiment, once_each

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAMES = ("experiment", "source", "shortcut", "model", "method", "set", "label", "cue", ALSO_IN)  # even if "1"


def load_study(folder: str | os.PathLike[str]) -> "StoredStudy":
    """Open a study's folder, such as "results/demo", for its tables and for each run's files."""
    return StoredStudy(Path(folder).expanduser())


class StoredStudy:
    """Each table is an attribute with the name of its file, such as `layers`. `tables` has them all."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._settings = folder, study_settings(folder)
        self._files = {
            Path(name).stem: name for name in self._settings["files"] if name.endswith((".csv", ".parquet"))
        }

    def __repr__(self) -> str:
        return f"<study {self.folder}: {len(self.runs)} runs; tables: {', '.join(self._files)}>"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._files]

    def __getattr__(self, name: str) -> pl.DataFrame:
        if name not in vars(self).get("_files", ()):
            raise AttributeError(f"this study has no table '{name}'. `tables` has them all.")
        return self._read(name)

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: self._read(name) for name in self._files}

    @cached_property
    def runs(self) -> pl.DataFrame:
        """One row for each run. For separability, it has each set's accuracy and cross-validated LS."""
        if "runs" in self._files:
            return self._read("runs")
        scores, place = (
            self._read("scores").cast({"seed": pl.Int64, "fraction": pl.Float64}),
            ["source", "model", "selection", "fraction", "seed"],
        )
        keys = [run.place | {"run": run.key} for run in self._stored_runs()]
        keyed = pl.DataFrame(
            keys, {name: scores.schema[name] for name in ("experiment", *place)} | {"run": pl.String}
        )
        rows = keyed.join(
            by_experiment(scores), ["experiment", *place], nulls_equal=True, maintain_order="left_right"
        )
        rows = rows.with_columns(pl.first("experiment").over("run"))
        index, values = [*keyed.columns, "train_rows"], ["accuracy", "cross_validated"]
        return rows.pivot("set", index=index, values=values, aggregate_function="first")

    def run(self, **which: Any) -> StoredRun:
        """The one run that has these values of model, cue, ratio, method, seed or any other key of `runs`.

        Of a method's candidates it is the chosen one, unless a setting is named too.
        """
        runs = self._stored_runs()
        runs = [runs[index] for index in matching([run.settings | run.place for run in runs], which)]
        if "runs" in self._files:
            runs = [run for run in runs if run.key in self.runs["run"]] or runs
        # A refit of the head has its baseline's key.
        distinct = {(run.key, run.folders.get("repair")): run for run in runs}
        if len(distinct) > 1:
            places = [run.settings | run.place for run in distinct.values()]
            keys = [key for key in places[0] if len({str(place.get(key)) for place in places}) > 1]
            choices = "; ".join(
                f"{key}: {listed(dict.fromkeys(place.get(key) for place in places))}" for key in keys
            )
            raise UserError(f"{len(distinct)} runs fit that. Choose among them by {choices}.")
        return runs[0]

    def figure(self, name: str, style: str | None = None) -> "Figure":
        """One of the study's figures, drawn from its tables, to change and save as you like."""
        from shortcut_probe.pipeline.stages.drawing import Drawing  # brings matplotlib in

        return Drawing(self.folder, style).figure(name)

    def _stored_runs(self) -> list[StoredRun]:
        cache = self.folder.resolve().parent / "cache"
        return [StoredRun(cache, planned) for planned in self._settings["runs"]]

    def _read(self, name: str) -> pl.DataFrame:
        path = self.folder / "tables" / self._files[name]
        if path.suffix == ".parquet":
            return pl.read_parquet(path, glob=False)
        table = pl.read_csv(
            path, schema_overrides=dict.fromkeys(NAMES, pl.String), infer_schema_length=None, glob=False
        )
        return once_each(table) if repeats_shared_runs(name, table.columns) else table
