"""The job that trains a run, and what goes into its cache key.

A run's training rows are either drawn at a *ratio*, the share in which the cue points at the label, or are
*natural*. The key of a run on natural rows holds the cue only if its training depends on the cue. So a study
can add a cue to runs that it has trained already, and measure them with it.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.sections import Training
from shortcut_probe.pipeline.early_snapshots import with_snapshot_precision
from shortcut_probe.pipeline.graph import reading_settings
from shortcut_probe.pipeline.job import Job, readable_part
from shortcut_probe.pipeline.keys.origins import Origin
from shortcut_probe.pipeline.registry import NATURAL, STAGES
from shortcut_probe.pipeline.runs.cue_rows import CueRows
from shortcut_probe.pipeline.runs.set_scores import SetScores
from shortcut_probe.pipeline.runs.task import StudyTask
from shortcut_probe.pipeline.runs.weights import FetchedModel
from shortcut_probe.pipeline.settings import ExtractSettings, FinetuneSettings, Variant
from shortcut_probe.training.registry import extra_labels_needed

MAX_FORMS = 3  # an edited set may hold a row with either value of the cue, and with none
BALANCED_SHARE = 0.6  # roughly the share of the training rows that balancing keeps; for estimates of cost
# The settings in which the runs differ that one trial of a user's method serves.
NOT_IN_TRIAL = ("ratio", "seed", "sizes", "rows", "set_aside")


@dataclass(frozen=True)
class TrainingJobs:
    """Adds the jobs that train one model on one choice of rows with one seed, by any method."""

    task: StudyTask
    model: FetchedModel
    shortcut: str | None
    ratio: float | str  # a share, or NATURAL
    selection: str
    fraction: float
    seed: int

    @cached_property
    def training_set(self) -> Job | None:
        """The job that chooses the natural training rows, or None if the rows are drawn at a ratio."""
        if self.ratio != NATURAL:
            return None
        # Without a cue, this job also draws the validation rows, which must come out of `all` rows.
        takes_validation = not self.shortcut and self.task.experiment.sizes.train is None
        return self._add_training_set(self.task.set_aside["validation"] if takes_validation else 0)

    def _add_training_set(self, validation: int) -> Job:
        return self.task.add_training_set(self.selection, self.fraction, self.seed, validation)

    @cached_property
    def cue_rows(self) -> CueRows | None:
        """The sets of rows that go with the run's cue, if it has one."""
        if not self.shortcut:
            return None
        return CueRows(self.task, self.shortcut, self.seed, self.training_set or float(self.ratio))

    @cached_property
    def extra_snapshots(self) -> list[int]:
        """The steps that `snapshots.steps` adds. Of the ratios that are drawn, only the highest gets them."""
        experiment = self.task.experiment
        gets_them = self.ratio == NATURAL or self.ratio == max(experiment.drawn_ratios)
        is_read = self.shortcut or experiment.tracked_sets
        return sorted(experiment.snapshots.steps or []) if gets_them and is_read else []

    @cached_property
    def has_snapshots(self) -> bool:
        """Whether the run is measured as it trains. If not, its final weights are all that is read."""
        experiment = self.task.experiment
        if self.ratio != NATURAL or experiment.tracked_sets:
            return True
        snapshots = experiment.snapshots
        return bool(self.shortcut and (snapshots.every or snapshots.count > 1 or self.extra_snapshots))

    @cached_property
    def _rows(self) -> int:
        """The number of training rows. It is an estimate, unless they are a sample with no selection."""
        share = self.fraction * (1 if self.selection == "all" else BALANCED_SHARE)
        return max(1, round(share * self.task.estimated_rows(self.task.experiment.sizes.train, "train")))

    def add_run(self, method: str, options: dict[str, Any], training: Training) -> Job:
        """Add the job that trains the model. A user's own method also gets a trial, which runs first."""
        experiment = self.task.experiment
        origin = self.task.method(method, options)
        needs = extra_labels_needed(origin.identity)
        self._require_steps_to_regularise()

        if self.training_set:
            name, values, inputs = self._on_natural_rows(self.training_set, origin, needs)
        else:
            name, values, inputs = self._on_drawn_rows(origin, needs)
        values |= {"seed": self.seed, "method": Variant(**origin.identity), "training": training}
        if method in experiment.own_methods:
            inputs["check_method"] = self._add_trial(origin, values, inputs.copy())

        settings = FinetuneSettings(**values, **self._snapshot_settings())
        steps = experiment.steps(self._rows)
        snapshot_steps = self._snapshot_steps(steps)
        if self.has_snapshots:
            settings = with_snapshot_precision(self.task.graph, name, settings, min(snapshot_steps), steps)

        epochs = training.epochs + (options["first_epochs"] if method == "jtt" else 0)
        load = replace(
            self.task.load(epochs * self._rows, {}),
            snapshots=len(snapshot_steps) - 1,  # the last snapshot is the checkpoint itself
            distinct_rows=self._rows * (MAX_FORMS if needs == "edits" else 1),
        )
        return self.task.graph.add("finetune", name, settings, inputs, load=load, **origin.location)

    def _require_steps_to_regularise(self) -> None:
        """Refuse a regulariser that would never act. For natural rows, the `dataset` job checks too."""
        experiment = self.task.experiment
        if not (experiment.regularises and experiment.sizes.train):
            return
        steps = experiment.steps(round(self.fraction * experiment.sizes.train))
        if steps <= experiment.cdre.warmup_steps:
            raise UserError(
                f"training has {steps} optimiser steps, but cdre.warmup_steps is "
                f"{experiment.cdre.warmup_steps}, so the regulariser would never act. "
                "Lower cdre.warmup_steps, or raise sizes.train or training.epochs."
            )

    def _on_drawn_rows(self, method: Origin, needs: str | None) -> tuple[str, dict[str, Any], dict[str, Job]]:
        """Return the name, the settings and the inputs of a run on rows that are drawn at a ratio."""
        rows = self.cue_rows
        assert rows
        sizes = self.task.experiment.sizes.model_dump(
            include={"train", "pool"} if needs == "pool" else {"train"}
        )
        values = (
            rows.task_settings | rows.model_settings(self.model.fetch) | {"ratio": self.ratio, "sizes": sizes}
        )
        inputs = {
            "model": self.model.fetch,
            "dataset": _dataset_for(rows, needs),
            "check": rows.add_check(self.model),
        }
        if self.task.experiment.named_sets:
            inputs["check_sets"] = SetScores(self.task).add_check(self.model)
        return f"{self.drawn_name}-{method.name}", values, inputs

    @property
    def drawn_name(self) -> str:
        """The model, the cue, the ratio and the seed, for the readable part of a job's key."""
        assert self.cue_rows
        ratio = self.ratio if isinstance(self.ratio, str) else f"r{self.ratio:g}"
        return f"{self.model.name}-{self.cue_rows.name}-{ratio}-s{self.seed}"

    def _on_natural_rows(
        self, training_set: Job, method: Origin, needs: str | None
    ) -> tuple[str, dict[str, Any], dict[str, Job]]:
        """Return the name, the settings and the inputs of a run on natural rows."""
        values: dict[str, Any] = {
            "model": self.model.fetch.key,
            "rows": training_set.key,
            "labels": self.task.labels,
            "precision": self.task.experiment.precision,
            "tokens": self.task.token_settings(),
        }
        inputs = {
            "model": self.model.fetch,
            "dataset": training_set,
            "check": SetScores(self.task).add_check(self.model),
        }
        rows = self.cue_rows
        if rows and (needs or self._gives_up_rows):
            inputs["dataset"] = _dataset_for(rows, needs)
            values |= {"source": rows.source.key, "shortcut": rows.cue.identity}
            values["dataset_version"] = STAGES["dataset"].version
        if needs == "pool":
            values["sizes"] = {"pool": self.task.set_aside["pool"]}
        if self._gives_up_rows:
            values["set_aside"] = self.task.set_aside

        name = f"{self.model.name}-{readable_part(training_set.key)}"
        return name if method.name == "baseline" else f"{name}-{method.name}", values, inputs

    @property
    def _gives_up_rows(self) -> bool:
        """Whether a cue's pool or validation rows come out of natural training rows, for want of others."""
        experiment = self.task.experiment
        own_source = self.task.graph.study.sources.get(experiment.source)
        has_pool_file = own_source is not None and "pool" in own_source.paths
        needs_rows = bool(self.shortcut) and any(self.task.set_aside.values())
        return needs_rows and experiment.sizes.train is None and not has_pool_file

    def _add_trial(self, method: Origin, values: dict[str, Any], inputs: dict[str, Job]) -> Job:
        """Add the job that tries a user's method. Its key has no ratio or seed, so it serves them all."""
        trial_values = {name: value for name, value in values.items() if name not in NOT_IN_TRIAL}
        settings = FinetuneSettings(**trial_values, snapshots=1)
        task_name = self.cue_rows.name if self.cue_rows else self.task.experiment.source
        name = f"{self.model.name}-{task_name}-{method.name}"
        return self.task.graph.add("check_method", name, settings, inputs, **method.location)

    def _snapshot_settings(self) -> dict[str, Any]:
        """Return the settings that say when snapshots are taken, and what is read from them.

        Snapshots that are not kept can be read only once. What is read from them is then part of the run's
        key, so that reading anything else trains again.
        """
        if not self.has_snapshots:
            return {"snapshots": 1, "read_once": None}
        snapshots = self.task.experiment.snapshots
        settings: dict[str, Any] = {
            "snapshots": {"every": snapshots.every} if snapshots.every else snapshots.count
        }
        if self.extra_snapshots:
            settings["extra_snapshots"] = self.extra_snapshots

        read_once: dict[str, Any] = {"version": STAGES["extract_snapshots"].version}
        set_scores = SetScores(self.task)
        if tracked_sets := set_scores.add_tracked_sets():
            of_sets = set_scores.inference_settings(tracked_sets)
            read_once |= {"sets": of_sets} if self.cue_rows else of_sets
        if self.cue_rows:
            read_once |= self.cue_rows.tracking_settings
            if self.cue_rows.is_natural:
                read_once |= self.cue_rows.task_settings
        return settings | {"read_once": None if self.task.graph.study.keep == "all" else read_once}

    def _snapshot_steps(self, steps: int) -> list[int]:
        """Estimate the steps at which a run of this many has its snapshots."""
        if not self.has_snapshots:
            return [steps]
        snapshots = self.task.experiment.snapshots
        spacing = snapshots.every or math.ceil(steps / snapshots.count)
        count = math.ceil(steps / spacing) if snapshots.every else snapshots.count
        return [*range(spacing, spacing * count + 1, spacing), *self.extra_snapshots]

    def add_plain_validation(self, run: Job) -> Job:
        """Add the job that scores a run with no cue on validation rows, to choose among its candidates."""
        size = self.task.set_aside["validation"]
        rows = self._add_training_set(size)
        settings = ExtractSettings(
            model=self.model.fetch.key,
            run=run.key,
            rows=rows.key,
            precision=self.task.experiment.precision,
            tokens=self.task.token_settings(),
            readings=[reading_settings(["validation"])],
        )
        load = self.task.load(size, {})
        inputs = {"run": run, "dataset": rows}
        return self.task.graph.add("extract_final", readable_part(run.key), settings, inputs, load=load)


def _dataset_for(rows: CueRows, needs: str | None) -> Job:
    """Return the job with a method's rows. One that edits rows needs each in every form."""
    return rows.add_dataset(edits=True) if needs == "edits" else rows.dataset
