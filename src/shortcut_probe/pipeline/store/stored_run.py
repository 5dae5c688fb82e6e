"""What one run of a study left in the cache. The tables read runs this way, and so does a user's notebook.

A run's *place* is its experiment, model, method, seed and so on. Each of its jobs has a *role*: "run" trains,
"final" scores the final model, "snapshots" and "untuned" store the states during and before training, and
"repair" refits the last layer. A role such as "final@500" stands for the checkpoint at that step of a model
that was trained elsewhere.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import safe_open
from safetensors.numpy import load_file

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.errors import UserError, listed
from shortcut_probe.pipeline.job import Job, job_file
from shortcut_probe.pipeline.registry import DIRECTIONS, LOSSES, METRICS, ROWS
from shortcut_probe.pipeline.store.arrays import read_states, scan_predictions, scan_table, states_shape
from shortcut_probe.pipeline.store.handover import CHECKPOINT
from shortcut_probe.pipeline.store.manifest import MANIFEST, read_manifest
from shortcut_probe.pipeline.store.planned_runs import (
    PlannedRun,
    RunSettings,
    find_roles,
    layer_measures,
    place_of_run,
)
from shortcut_probe.training.registry import FROZEN_METHOD


@dataclass(frozen=True)
class States:
    """The hidden states of one set of rows at one step, with the rows in the same order."""

    values: np.ndarray  # [rows, layers, features], or [rows, features] for one layer
    rows: pl.DataFrame
    step: int

    @property
    def labels(self) -> np.ndarray:
        """The name of each row's class."""
        return self.rows["label"].to_numpy()

    @property
    def groups(self) -> np.ndarray:
        """Each row's label and cue, or in an evaluation set its subcase."""
        return self.rows["group" if "group" in self.rows else "subcase"].to_numpy()


class StoredRun:
    """The files of one run's jobs. Each is read only when it is asked for."""

    def __init__(self, cache: Path, planned: PlannedRun) -> None:
        self._cache = cache
        self.planned = planned
        self.place = place_of_run(planned)
        self.planned_settings: RunSettings = planned.get("settings", {})
        self.layer_measures = layer_measures(planned)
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
    def model_weights(self) -> int | None:
        """The number of weights in the run's model, or None if its download is no longer in the cache."""
        with suppress(UserError, KeyError, TypeError):
            fetch_key = self.manifests[self.roles("run", "final")[0]]["settings"]["model"]
            return int(read_manifest(self._cache / "fetch_model" / fetch_key)["size"]["parameters"])
        return None

    @property
    def missing(self) -> list[str]:
        """The roles of the jobs that have not finished."""
        return [role for role in self.folders if role not in self.manifests]

    def roles(self, *names: str) -> list[str]:
        """Return the run's roles that have these names, with those of single steps and single sets."""
        return find_roles(self.planned, *names)

    def scan_predictions(self, role: str) -> pl.LazyFrame:
        """Return the predictions of the job in this role as they are stored, without texts or names."""
        return _with_step(scan_predictions(self._folder(role)), role)

    def metrics(self, *names: str) -> pl.DataFrame:
        """Return the step, set, layer, metric and value of all that the jobs in these roles measured."""
        tables = [_with_step(scan_table(self._folder(role) / METRICS), role) for role in self.roles(*names)]
        return pl.concat(tables).collect()

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The run's config keys by dotted name, and its learning rate and options by their short names too.

        The options are read from the training job, so an unfinished run lacks their short names.
        """
        settings = dict(self.planned_settings)
        with suppress(UserError, KeyError):
            training = read_manifest(self.folders["run"])["settings"]
            settings |= {"learning_rate": training["training"]["learning_rate"]} | training["method"][
                "options"
            ]
        return settings

    @property
    def losses(self) -> pl.DataFrame:
        """A table with the step, task_loss, penalty and gradient_norm of each training step."""
        return scan_table(self._training_folder() / LOSSES).collect()

    @property
    def checkpoint(self) -> Path:
        """The folder that `AutoModelForSequenceClassification.from_pretrained` opens."""
        if "repair" in self.folders:
            raise UserError(
                f"{self.place['method']} trains no model. Take the baseline's checkpoint, and load "
                f"{self.folders['repair'] / 'head.safetensors'} into it."
            )
        folder = self._training_folder() / CHECKPOINT
        if not folder.is_dir():
            raise UserError(f"{folder} was not kept. To keep it, train the run again with `keep: final`.")
        return folder

    @property
    def predictions(self) -> pl.DataFrame:
        """The final model's answer to every scored row, with its text. `label` and `prediction` are names."""
        if self.place.get("method") == FROZEN_METHOD:
            raise UserError(
                f"{self.place['model']} is frozen and has no head, so it has states but no answers."
            )
        answering = "repair" if "repair" in self.folders else "final"
        parts = [self._scored_rows(role, role.replace("final", answering, 1)) for role in self.roles("final")]
        return pl.concat(parts, how="diagonal_relaxed").drop("state_row")

    @property
    def steps(self) -> list[int]:
        """The training steps that have stored states. Step 0 is the model before training."""
        return sorted({step for step, _ in self._roles_with_states})

    def states(self, set: str | None = None, step: int | None = None, layer: int | None = None) -> States:
        """Return the hidden states of one set of rows at one step, by default the last and for every layer.

        The default set is the probe rows that cross label and cue, or else the first set that has states.
        """
        names = list(dict.fromkeys(name for _, name in self._roles_with_states))
        if not set:
            set = "probe_crossed" if "probe_crossed" in names else names[0]
        steps = sorted(number for number, name in self._roles_with_states if name == set)
        if not steps:
            raise UserError(f"this run has no states of '{set}'. Choose from: {listed(names)}.")
        if step is None:
            step = steps[-1]
        if step not in steps:
            raise UserError(
                f"this run has no states of {set} at step {step}. Choose from: {listed(steps, 40)}."
            )

        role = self._roles_with_states[step, set]
        folder = self._folder(role)
        rows = self._scored_rows(role).filter(set=set, step=step)
        state_rows = rows["state_row"].to_numpy()
        file_step = 0 if "@" in role else step  # the job of an outside checkpoint stored it as step 0
        layers = range(states_shape(folder, file_step)[1])
        if layer is None:
            values = np.stack([read_states(folder, file_step, state_rows, index) for index in layers], axis=1)
        elif -len(layers) <= layer < len(layers):
            values = read_states(folder, file_step, state_rows, layers[layer])
        else:
            raise UserError(f"these states have {len(layers)} layers, so there is no layer {layer}.")
        return States(values, rows.drop("state_row"), step)

    def directions(self, set: str = "probe_crossed", step: int | None = None) -> np.ndarray:
        """Return the weights of CDRE's two probes as [layers, 2, features], by default at the last step.

        Layer 0 is the embeddings. On the second axis, 0 is the label's probe and 1 is the shortcut's. They
        apply to the unscaled states that `states` returns for the same set and step.
        """
        files = {}  # by set and step: the file, and the name that they have in it
        for role in self.roles("probe:untuned", "probe:snapshots"):
            path = self._folder(role) / DIRECTIONS
            with safe_open(path, "numpy") as file:
                for name in file.keys():  # noqa: SIM118  (the file is no mapping)
                    set_name, _, stored_step = name.partition("/")
                    files[set_name, int(role.partition("@")[2] or stored_step)] = (path, name)
        if not files:
            raise UserError("this run has no cue, so no probes for one. Name a cue under `shortcuts`.")
        steps = sorted(number for name, number in files if name == set)
        if not steps:
            names = dict.fromkeys(name for name, _ in files)
            raise UserError(f"this run has no probes on '{set}'. Choose from: {listed(names)}.")
        if step is not None and step not in steps:
            raise UserError(f"this run has no probes at step {step}. Choose from: {listed(steps, 40)}.")
        path, name = files[set, steps[-1] if step is None else step]
        return load_file(path)[name]

    @cached_property
    def _roles_with_states(self) -> dict[tuple[int, str], str]:
        """For each step and set that has states, the role of the job that stored them."""
        # The final states have all of a set's rows, and snapshots only a sample. The role "final" itself has
        # states only for a refit.
        of_sets = [role for role in self.roles("final") if ":" in role]
        preferred_roles = [*of_sets, *self.roles("views", "snapshots", "untuned")]
        roles: dict[tuple[int, str], str] = {}
        for role in preferred_roles:
            rows = self.scan_predictions(role).drop_nulls("state_row").collect()
            for step_and_set in rows.select("step", "set").unique(maintain_order=True).rows():
                roles.setdefault(step_and_set, role)
        return roles

    def _folder(self, role: str) -> Path:
        """Return the cache folder of the job in a role, which must have finished."""
        folder = self.folders[role]
        if not (folder / MANIFEST).exists():
            raise UserError(
                f"{folder} is missing. A run's files are in the cache beside its study's folder: copy that "
                "too, or run snakemake again."
            )
        return folder

    def _training_folder(self) -> Path:
        """Return the cache folder of the run's training job, or explain why it has none."""
        if "run" not in self.folders:
            raise UserError(
                f"{self.place['model']} was not trained by this study, so it has only predictions and states."
            )
        return self._folder("run")

    def _scored_rows(self, role: str, answered_by: str | None = None) -> pl.DataFrame:
        """Return the rows that a job scored, with their texts, the names of their labels, and `correct`.

        `answered_by` is the role of a refit of the last layer, whose predictions then replace the job's own.
        """
        folder = self._folder(role)
        rows = self.scan_predictions(answered_by or role).collect()
        manifest = read_manifest(folder)
        output_names = manifest["labels"]
        if rows["label"].dtype != pl.String:
            class_names = manifest.get("task_labels", output_names)
            rows = rows.with_columns(pl.col("label").replace_strict(dict(enumerate(class_names))))
        is_right_answer = allowed_answers(rows["label"], output_names)  # [rows, outputs]
        rows = rows.with_columns(
            pl.col("prediction").replace_strict(dict(enumerate(output_names))),
            correct=is_right_answer[range(len(rows)), rows["prediction"].to_numpy()],
        )
        # A set may hold one id with several texts, so rows are also matched by their position in the set.
        position = pl.int_range(pl.len())
        texts = self._texts(folder).with_columns(position=position.over("set"))
        rows = rows.with_columns(position=position.over("set", "step"))
        return rows.join(texts, ["set", "position", "id"], "left", maintain_order="left").drop("position")

    def _texts(self, folder: Path) -> pl.DataFrame:
        """Return the texts that the job in `folder` read, or no rows if they are no longer in the cache."""
        schema = dict.fromkeys(("set", "id", "text", "text_pair"), pl.String)
        with suppress(OSError, UserError):
            job = Job.load(job_file(self._cache.parent, folder.parent.name, folder.name))
            # The cache may have moved since the job was saved, so only the ends of its paths are used.
            files = [self._cache / old.parent.name / old.name / ROWS for old in job.inputs_like("dataset")]
            return pl.concat(scan_table(file).select(*schema) for file in files).collect()
        return pl.DataFrame(schema=schema)


def _with_step(table: pl.LazyFrame, role: str) -> pl.LazyFrame:
    """Give a table the step that its role names, if any. The job of such a checkpoint stored it as step 0."""
    step = role.partition("@")[2]
    return table.with_columns(step=pl.lit(int(step), pl.Int64)) if step else table
