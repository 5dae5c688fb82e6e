"""The sets of rows that the runs of one cue and seed use, and how a cache key stands for them.

The key of a job that reads such rows holds the sizes of the sets that it reads, and not the key of the
`dataset` job that drew them. A set's rows do not depend on the sizes of later ones, so a larger evaluation
set or a further method trains nothing again. `pipeline/rows/cue_sets.py` says what the sets are for.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.graph import reading_settings
from shortcut_probe.pipeline.job import Job, JobSize
from shortcut_probe.pipeline.keys.origins import Origin
from shortcut_probe.pipeline.registry import (
    DESIGNS,
    NATURAL,
    OWN_SHORTCUT,
    RANDOM_DRAWS,
    SHORTCUTS,
    STAGES,
    VIEWS,
)
from shortcut_probe.pipeline.runs.task import StudyTask
from shortcut_probe.pipeline.runs.weights import FetchedModel
from shortcut_probe.pipeline.settings import CheckSettings, DatasetSettings, Variant


@dataclass(frozen=True)
class CueRows:
    """The rows of one cue and seed, with one choice of training rows."""

    task: StudyTask
    shortcut: str
    seed: int
    # The share of training rows to draw in which the cue points at the label, or the job that chooses natural
    # ones. With None, no rows are drawn for training.
    training_rows: float | Job | None

    @property
    def is_natural(self) -> bool:
        return isinstance(self.training_rows, Job)

    @cached_property
    def source(self) -> Job:
        """The job that fetches every split of the task."""
        return self.task.graph.source(self.task.experiment.source)

    @cached_property
    def cue(self) -> Origin:
        """The cue's identity, which goes into keys, and for a user's own cue also its location."""
        name = self.shortcut
        if name not in SHORTCUTS:
            return self.task.graph.own_shortcut(name, self.source, _draw_sets)
        options = self.task.experiment.options(name)
        return Origin(name, {"name": name, "version": SHORTCUTS[name].version, "options": options})

    @cached_property
    def name(self) -> str:
        """The source and the cue, for the readable part of a job's key."""
        return f"{self.source.settings['source']}-{self.cue.name}"

    @cached_property
    def task_settings(self) -> dict[str, Any]:
        """The settings that identify the source, its labels and the cue. A user's labels are read later."""
        labels = self.task.labels if self.task.declared_source.labels else []
        return {"source": self.source.key, "labels": labels, "shortcut": self.cue.identity}

    @cached_property
    def rows_settings(self) -> dict[str, Any]:
        """The settings that, with their sizes, identify the probe rows and the views."""
        settings = self.task_settings | {"seed": self.seed}
        return settings | {"ratio": NATURAL} if self.is_natural else settings

    def token_settings(self, model: Job) -> dict[str, Any]:
        """Return the settings that turn texts into tokens. The template counts only if there may be pairs."""
        keys = {"max_length", "pair_template"} if self.task.declared_source.has_pairs else {"max_length"}
        return {"model": model.key, "tokens": self.task.experiment.tokens.model_dump(include=keys)}

    def model_settings(self, model: Job) -> dict[str, Any]:
        """Return the settings of a job that runs this model on these rows, with their code's version."""
        return self.token_settings(model) | {
            "precision": self.task.experiment.precision,
            "dataset_version": STAGES["dataset"].version,
        }

    @cached_property
    def tracking_settings(self) -> dict[str, Any]:
        """What is kept of each snapshot: every layer's states of the probe rows, and answers on the views."""
        experiment = self.task.experiment
        readings = [
            reading_settings([f"probe_{design}" for design in DESIGNS], "all", experiment.snapshots.pooling),
            reading_settings([f"tracked_{view}" for view in VIEWS]),
        ]
        return {"probe": experiment.sizes.probe, "track": experiment.sizes.track, "readings": readings}

    def tracking_load(self, snapshots: int) -> JobSize:
        """Return the load of reading this many snapshots as `tracking_settings` says."""
        sizes = self.task.experiment.sizes
        probe_rows = snapshots * len(DESIGNS) * sizes.probe
        tracked_rows = snapshots * self.rows_in_views(sizes.track)
        return self.task.load(probe_rows + tracked_rows, {"all": probe_rows})

    def rows_in_views(self, size: int | None) -> int:
        """Estimate the rows of all views together, if each has this size."""
        return len(VIEWS) * self.task.estimated_rows(size, self.task.declared_source.evaluation_splits[0])

    def add_check(self, model: FetchedModel, **extra_settings: Any) -> Job:
        """Add the job that checks, before any long work, that the model loads and can see the cue."""
        settings = CheckSettings(**self.task_settings, **self.token_settings(model.fetch), **extra_settings)
        inputs = model.inputs | {"source": self.source}
        name = f"{model.name}-{self.name}"
        return self.task.graph.add("check", name, settings, inputs, **self.cue.location)

    @cached_property
    def dataset(self) -> Job:
        """The job that draws the rows."""
        return self.add_dataset()

    def add_dataset(self, **extra_settings: Any) -> Job:
        """Add a job that draws the rows. It has a pool and validation rows only if some run uses them."""
        experiment = self.task.experiment
        inputs = {"source": self.source}
        sizes = experiment.sizes.model_dump(include={"train", "eval", "track", "probe"})
        sizes["pool"] = self.task.set_aside["pool"]
        # A setting that is not given stays out of the key.
        if self.task.set_aside["validation"]:
            sizes["validation"] = self.task.set_aside["validation"]
        if experiment.has_refits and self.training_rows is not None:
            extra_settings["refits"] = True

        if isinstance(self.training_rows, Job):
            inputs["source_trained"] = self.training_rows
            extra_settings |= {"ratio": NATURAL, "rows": self.training_rows.key}
            if experiment.regularises:
                extra_settings["min_train_rows"] = self._rows_for_steps(experiment.cdre.warmup_steps + 1)
            name = f"{self.name}-{NATURAL}"
        elif self.training_rows is None:
            sizes = {name: size for name, size in sizes.items() if name != "validation"} | {"train": 0}
            extra_settings["ratio"] = 0
            name = self.name
        else:
            extra_settings["ratio"] = self.training_rows
            name = f"{self.name}-r{self.training_rows:g}"
        settings = DatasetSettings(
            seed=self.seed, sizes=sizes, random_draws=RANDOM_DRAWS, **self.task_settings, **extra_settings
        )
        return self.task.graph.add("dataset", f"{name}-s{self.seed}", settings, inputs, **self.cue.location)

    def _rows_for_steps(self, steps: int) -> int:
        """Return the fewest training rows with which a run has this many optimiser steps."""
        training = self.task.experiment.training
        full_steps_in_an_epoch = (steps - 1) // training.epochs
        return full_steps_in_an_epoch * training.batch_size * training.accumulation + 1

    @property
    def neutral_ratio(self) -> float:
        """The ratio at which the cue says nothing about the label."""
        return SHORTCUTS.get(self.shortcut, OWN_SHORTCUT).neutral_ratio

    def measured_ratio(self) -> float | str:
        """Return the ratio of a model that was fine-tuned elsewhere, taking the source for its training rows.

        A built-in cue that is written into the texts is not in the source, so its ratio cannot be measured.
        """
        if self.neutral_ratio == 0:
            raise UserError(
                f"models: give each fine-tuned model its `ratio`, the share of its training rows that had "
                f"the {self.shortcut} cue. If none had, that is 0."
            )
        if self.is_natural:  # the `dataset` job measures it
            return NATURAL
        # Imported late, because a dry run should not load polars.
        from shortcut_probe.pipeline.keys.own_content import agreeing_share

        identity = self.cue.identity
        if own_options := self.cue.location.get("cue"):
            identity = identity | {"options": own_options}
        cue = Variant(**identity)
        labels = self.task_settings["labels"]
        name = f"ratio of {cue} on {self.source.key}"
        share = self.task.graph.identities.compute_once(name, agreeing_share, cue, labels, self.source)
        return float(share)


def _draw_sets(source: Any, labels: list[str], values: dict[str, Any]) -> Any:
    """Return the table that a `dataset` job with these settings draws from the source's rows."""
    from shortcut_probe.pipeline.rows.dataset import draw_sets  # a dry run should not load polars

    settings = DatasetSettings(**values)
    sets, _ = draw_sets(source, labels, settings.shortcut, settings)
    return sets
