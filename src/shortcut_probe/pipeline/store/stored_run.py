"""What one run of a study left in the cache, for a notebook."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.errors import UserError, listed
from shortcut_probe.pipeline.analysis import PlannedRun
from shortcut_probe.pipeline.execution.handover import CHECKPOINT
from shortcut_probe.pipeline.job import Job, job_file
from shortcut_probe.pipeline.registry import LOSSES, ROWS
from shortcut_probe.pipeline.store.arrays import read_predictions, read_states, scan_table, states_shape
from shortcut_probe.pipeline.store.manifest import MANIFEST, read_manifest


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
    def __init__(self, cache: Path, planned: PlannedRun) -> None:
        self._cache, self._jobs = cache, planned["jobs"]
        self.place = {key: value for key, value in planned.items() if key != "jobs"}
        self.key = self.key_of(planned)
        self.identity = self.key, self._jobs.get("repair")

    def __repr__(self) -> str:
        return f"<run {', '.join(f'{key}={value}' for key, value in self.place.items())}>"

    @staticmethod
    def key_of(planned: PlannedRun) -> str:
        """That of its training; or, if it was trained elsewhere, of its first scoring."""
        jobs = planned["jobs"]
        return Path(jobs.get("run") or next(jobs[role] for role in jobs if role.startswith("final"))).name

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Its method's."""
        with suppress(UserError, KeyError):
            return dict(read_manifest(self._cache / self._jobs["run"])["settings"]["method"]["options"])
        return {}

    @property
    def losses(self) -> pl.DataFrame:
        """For each step: task_loss, penalty and gradient_norm."""
        return scan_table(self._trained() / LOSSES).collect()

    @property
    def checkpoint(self) -> Path:
        """The folder that `AutoModelForSequenceClassification.from_pretrained` opens."""
        if "repair" in self._jobs:
            raise UserError(
                f"{self.place['method']} trains no model. Take the baseline's checkpoint, and load "
                f"{self._cache / self._jobs['repair'] / 'head.safetensors'} into it."
            )
        if not (folder := self._trained() / CHECKPOINT).is_dir():
            raise UserError(f"{folder} was not kept. To keep it, train the run again with `keep: final`.")
        return folder

    @property
    def predictions(self) -> pl.DataFrame:
        """The final model's, on every scored row, with its text. `label` and `prediction` are names."""
        roles = self._roles("final")
        if "repair" in self._jobs:
            return self._rows(roles[0], read_predictions(self._folder("repair"))).drop("state_row")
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
            self._roles("final", "snapshots")
            if "selection" in self.place
            else self._roles("snapshots", "untuned")
        )
        found: dict[tuple[int, str], str] = {}
        for role in roles:
            rows = self._at_its_step(read_predictions(self._folder(role)), role).drop_nulls("state_row")
            for place in rows.select("step", "set").unique(maintain_order=True).rows():
                found.setdefault(place, role)
        return found

    def _roles(self, *names: str) -> list[str]:
        return [role for name in names for role in self._jobs if role.replace("@", ":").split(":")[0] == name]

    def _folder(self, role: str) -> Path:
        if not ((folder := self._cache / self._jobs[role]) / MANIFEST).exists():
            raise UserError(
                f"{folder} is missing. A run's files are in the cache beside its study's folder: copy that "
                "too, or run snakemake again."
            )
        return folder

    def _trained(self) -> Path:
        if "run" not in self._jobs:
            raise UserError(
                f"{self.place['model']} was trained elsewhere, so it has only predictions and states."
            )
        return self._folder("run")

    @staticmethod
    def _at_its_step(rows: pl.DataFrame, role: str) -> pl.DataFrame:
        return rows.with_columns(step=pl.lit(int(role.partition("@")[2]), pl.Int64)) if "@" in role else rows

    def _rows(self, role: str, predictions: pl.DataFrame | None = None) -> pl.DataFrame:
        folder = self._folder(role)
        rows = self._at_its_step(read_predictions(folder) if predictions is None else predictions, role)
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
