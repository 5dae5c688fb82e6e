"""What one run of a study left in the cache. The tables read runs this way, and so does a user's notebook.

`planned_runs.py` explains a run's place and the roles of its jobs.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.errors import UserError, listed
from shortcut_probe.pipeline.job import Job, job_file
from shortcut_probe.pipeline.registry import LOSSES, METRICS, ROWS
from shortcut_probe.pipeline.store.arrays import (
    read_states,
    scan_predictions,
    scan_table,
    states_shape,
)
from shortcut_probe.pipeline.store.handover import CHECKPOINT
from shortcut_probe.pipeline.store.manifest import MANIFEST, read_manifest
from shortcut_probe.pipeline.store.planned_runs import PlannedRun, find_roles


@dataclass(frozen=True)
class States:
    """The hidden states of one set of rows at one step, with the rows in the same order."""

    values: np.ndarray  # [rows, layers, features], or [rows, features] for one layer
    rows: pl.DataFrame
    step: int

    @property
    def labels(self) -> np.ndarray:
        return self.rows["label"].to_numpy()

    @property
    def groups(self) -> np.ndarray:
        """Each row's label and cue, or in a separability study its subcase."""
        return self.rows["group" if "group" in self.rows else "subcase"].to_numpy()


class StoredRun:
    """The files of one run's jobs. Each is read only when it is asked for."""

    def __init__(self, cache: Path, planned: PlannedRun) -> None:
        self._cache = cache
        self._planned = planned
        self.place = {key: value for key, value in planned.items() if key != "jobs"}
        self.folders: dict[str, Path] = {role: cache / job for role, job in planned["jobs"].items()}

    def __repr__(self) -> str:
        return f"<run {', '.join(f'{key}={value}' for key, value in self.place.items())}>"

    @property
    def key(self) -> str:
        """The key of the run's training job or, if it was trained elsewhere, of its first scoring job."""
        return self.folders[self.roles("run", "final")[0]].name

    @cached_property
    def manifests(self) -> dict[str, dict[str, Any]]:
        """The manifest of each job that has finished, by role."""
        finished = [role for role, folder in self.folders.items() if (folder / MANIFEST).exists()]
        return {role: read_manifest(self.folders[role]) for role in finished}

    @property
    def missing(self) -> list[str]:
        """The roles of the jobs that have not finished."""
        return [role for role in self.folders if role not in self.manifests]

    def roles(self, *names: str) -> list[str]:
        """Return the run's roles that have these names, with those of single steps and single sets."""
        return find_roles(self._planned, *names)

    def scan_predictions(self, *names: str) -> pl.LazyFrame:
        """Return the predictions of the jobs in these roles as they are stored, without texts or names."""
        return pl.concat(
            _with_step(scan_predictions(self._folder(role)), role) for role in self.roles(*names)
        )

    def metrics(self, *names: str) -> pl.DataFrame:
        """Return the step, set, layer, metric and value of all that the jobs in these roles measured."""
        tables = [_with_step(scan_table(self._folder(role) / METRICS), role) for role in self.roles(*names)]
        return pl.concat(tables).collect()

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Its method's."""
        with suppress(UserError, KeyError):
            return dict(read_manifest(self.folders["run"])["settings"]["method"]["options"])
        return {}

    @property
    def losses(self) -> pl.DataFrame:
        """For each step: task_loss, penalty and gradient_norm."""
        return scan_table(self._trained() / LOSSES).collect()

    @property
    def checkpoint(self) -> Path:
        """The folder that `AutoModelForSequenceClassification.from_pretrained` opens."""
        if "repair" in self.folders:
            raise UserError(
                f"{self.place['method']} trains no model. Take the baseline's checkpoint, and load "
                f"{self.folders['repair'] / 'head.safetensors'} into it."
            )
        if not (folder := self._trained() / CHECKPOINT).is_dir():
            raise UserError(f"{folder} was not kept. To keep it, train the run again with `keep: final`.")
        return folder

    @property
    def predictions(self) -> pl.DataFrame:
        """The final model's, on every scored row, with its text. `label` and `prediction` are names."""
        roles = self.roles("final")
        if "repair" in self.folders:
            return self._rows(roles[0], answered_by="repair").drop("state_row")
        return pl.concat([self._rows(role) for role in roles], how="diagonal_relaxed").drop("state_row")

    @property
    def steps(self) -> list[int]:
        """Those that have states. Step 0 is the model before training."""
        return sorted({step for step, _ in self._stored})

    def states(self, set: str | None = None, step: int | None = None, layer: int | None = None) -> States:
        """By default: those of the first set that has any, at the last step, for every stored layer."""
        names = list(dict.fromkeys(name for _, name in self._stored))
        name = set or ("probe_crossed" if "probe_crossed" in names else names[0])
        if not (steps := sorted(own for own, kind in self._stored if kind == name)):
            raise UserError(f"this run has no states of '{name}'. Choose from: {listed(names)}.")
        if (step := steps[-1] if step is None else step) not in steps:
            raise UserError(
                f"this run has no states of {name} at step {step}. Choose from: {listed(steps, 40)}."
            )
        folder, rows = (
            self._folder(role := self._stored[step, name]),
            self._rows(role).filter(set=name, step=step),
        )
        stored = 0 if "@" in role else step
        layers, numbers = range(states_shape(folder, stored)[1]), rows["state_row"].to_numpy()
        if layer is not None and not -len(layers) <= layer < len(layers):
            raise UserError(f"these states have {len(layers)} layers, so there is no layer {layer}.")
        if layer is not None:
            return States(read_states(folder, stored, numbers, layers[layer]), rows.drop("state_row"), step)
        values = np.stack([read_states(folder, stored, numbers, own) for own in layers], axis=1)
        return States(values, rows.drop("state_row"), step)

    @cached_property
    def _stored(self) -> dict[tuple[int, str], str]:
        """For each step and set that has states, the role of its job."""
        # Of a separability run, the final states have all of a set's rows, and its snapshots only a sample.
        roles = (
            self.roles("final", "snapshots")
            if "selection" in self.place
            else self.roles("snapshots", "untuned")
        )
        found: dict[tuple[int, str], str] = {}
        for role in roles:
            rows = self.scan_predictions(role).drop_nulls("state_row").collect()
            for place in rows.select("step", "set").unique(maintain_order=True).rows():
                found.setdefault(place, role)
        return found

    def _folder(self, role: str) -> Path:
        folder = self.folders[role]
        if not (folder / MANIFEST).exists():
            raise UserError(
                f"{folder} is missing. A run's files are in the cache beside its study's folder: copy that "
                "too, or run snakemake again."
            )
        return folder

    def _trained(self) -> Path:
        if "run" not in self.folders:
            raise UserError(
                f"{self.place['model']} was trained elsewhere, so it has only predictions and states."
            )
        return self._folder("run")

    def _rows(self, role: str, answered_by: str | None = None) -> pl.DataFrame:
        """Return the rows that a job scored, with texts and label names. A refit may give the answers."""
        folder = self._folder(role)
        rows = self.scan_predictions(answered_by or role).collect()
        manifest = read_manifest(folder)
        if rows["label"].dtype != pl.String:
            labels = manifest.get("task_labels", manifest["labels"])
            rows = rows.with_columns(pl.col("label").replace_strict(dict(enumerate(labels))))
        allowed = allowed_answers(rows["label"], manifest["labels"])
        rows = rows.with_columns(
            pl.col("prediction").replace_strict(dict(enumerate(manifest["labels"]))),
            correct=allowed[range(len(rows)), rows["prediction"].to_numpy()],
        )
        # A set may hold one row in several forms, so rows are matched by their place in it.
        place = pl.int_range(pl.len())
        texts = self._texts(folder).with_columns(place=place.over("set"))
        rows = rows.with_columns(place=place.over("set", "step"))
        return rows.join(texts, ["set", "place", "id"], "left", maintain_order="left").drop("place")

    def _texts(self, folder: Path) -> pl.DataFrame:
        """None, if the data set has been deleted from the cache."""
        schema = dict.fromkeys(("set", "id", "text", "text_pair"), pl.String)
        with suppress(OSError, UserError):
            job = Job.load(job_file(self._cache.parent, folder.parent.name, folder.name))
            sets = [
                self._cache / given.parent.name / given.name / ROWS for given in job.inputs_like("dataset")
            ]
            return pl.concat(scan_table(path).select(*schema) for path in sets).collect()
        return pl.DataFrame(schema=schema)


def _with_step(table: pl.LazyFrame, role: str) -> pl.LazyFrame:
    """Give a table the step that its role names, if any. The job of such a checkpoint stored it as step 0."""
    step = role.partition("@")[2]
    return table.with_columns(step=pl.lit(int(step), pl.Int64)) if step else table
