"""The jobs of an entanglement experiment, and what goes into the cache key of each.

A model is either trained here, or was trained elsewhere: one checkpoint, or a Trainer's folder of them. The
tables find a run's jobs by their *roles*:

    run          fine-tunes the model
    untuned      stores states and predictions before training
    snapshots    stores them at steps during training
    final        scores the final model on the three *views* of the evaluation rows
    held_out     scores it on the validation rows, to choose among a method's *candidate* settings
    repair       fits a new last layer on the baseline's states, for a method that is such a *refit*

A role that ends in "@" and a step belongs to one checkpoint of a model that was trained elsewhere.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.study import Model
from shortcut_probe.pipeline.early_snapshots import snapshot_settings, with_snapshot_precision
from shortcut_probe.pipeline.graph import JobGraph, job_references, reading_settings
from shortcut_probe.pipeline.job import Job, JobSize, readable_part
from shortcut_probe.pipeline.keys.origins import is_tokenizer_file
from shortcut_probe.pipeline.own_parts import method_origin
from shortcut_probe.pipeline.registry import OWN_SHORTCUT, SHORTCUTS, STAGES, VIEWS
from shortcut_probe.pipeline.settings import ExtractSettings, FinetuneSettings, RepairSettings, Variant
from shortcut_probe.pipeline.store.planned_runs import PlannedRun
from shortcut_probe.training.registry import EXTERNAL_METHOD, extra_labels_needed, method_entry

from .config import EntanglementExperiment, TrainedElsewhere
from .task_jobs import TaskJobs

MAX_FORMS = 3  # an edited set may hold a row with either value of the cue, and with none


def add_runs(graph: JobGraph, experiment: EntanglementExperiment) -> list[PlannedRun]:
    """Add an experiment's jobs to the graph, and return its runs.

    A method with several candidate settings has a run for each. The tables choose among them.
    """
    source = graph.source(experiment.source)
    runs = []
    for shortcut, model in product(experiment.shortcuts, experiment.models):
        setting: PlannedRun = {"source": experiment.source, "shortcut": shortcut, "model": model.title}
        if model.finetuned:
            runs.append(setting | _add_external_run(graph, experiment, source, shortcut, model))
            continue
        weights = graph.model(model)
        for ratio, method, seed in product(experiment.ratios, experiment.methods, experiment.seeds):
            builder = _TrainingJobs(graph, experiment, source, weights, shortcut, seed, ratio)
            for options in experiment.candidates(method):
                jobs = job_references(builder.add_run(method, options))
                runs.append(setting | {"ratio": ratio, "method": method, "seed": seed, "jobs": jobs})
    _require_distinct_external_runs(runs)
    return runs


@dataclass(frozen=True)
class _TrainingJobs(TaskJobs):
    """Adds the jobs of a model that the study trains, at one ratio and seed.

    A job's key holds the sizes of the sets that it reads, and not the dataset's key. A set's rows do not
    depend on the sizes of later ones, so a larger evaluation set retrains nothing.
    """

    ratio: float  # the share of training rows whose cue points at the label

    def add_run(self, method: str, options: dict[str, Any]) -> dict[str, Job]:
        """Add the jobs of one method with one candidate's options. Return those that the tables read."""
        sizes = self.experiment.sizes
        is_refit = method_entry(method).refits
        run = self._add_finetune("baseline", {}) if is_refit else self._add_finetune(method, options)
        # A refit needs the baseline's states on the views. The baseline asks for them too, so that one job
        # serves both.
        keeps_states = self._has_refits and (is_refit or method == "baseline")
        final = self._add_scoring(run, VIEWS, {"eval": sizes.eval}, len(VIEWS) * sizes.eval, keeps_states)
        # The probe rows and tracked rows are the same for every ratio and method, and so is this job's key.
        untuned = self.add_fetched_extraction(self._inputs, self.tracking_load(1), **self.tracking_settings)
        tracked = {"untuned": untuned, "snapshots": self._add_snapshots(run)}
        jobs = {"run": run, **tracked, "final": final} | self.add_measures(tracked)

        # The validation rows follow the probe rows, so they depend on both sizes.
        held_out_sizes = sizes.model_dump(include={"probe", "validation"})
        if is_refit:
            held_out_sizes["pool"] = sizes.pool
            rows = MAX_FORMS * (sizes.pool + sizes.validation)
            jobs["held_out"] = self._add_scoring(run, ["repair", "validation"], held_out_sizes, rows, True)
            inputs = {"states_held_out": jobs["held_out"], "states_views": final}
            states = [job.key for job in inputs.values()]
            settings = RepairSettings(states=states, method=_method_variant(method, options))
            jobs["repair"] = self.graph.add("repair", f"{self._run_name}-{method}", settings, inputs)
        elif len(self.experiment.candidates(method)) > 1:
            rows = MAX_FORMS * sizes.validation
            jobs["held_out"] = self._add_scoring(run, ["validation"], held_out_sizes, rows, False)
        return jobs

    @cached_property
    def _has_refits(self) -> bool:
        return any(method_entry(method).refits for method in self.experiment.methods)

    @cached_property
    def _extra_snapshots(self) -> list[int]:
        """The steps that `snapshots.steps` adds. Only the experiment's highest ratio gets them."""
        is_highest = self.ratio == max(self.experiment.ratios)
        return sorted(self.experiment.snapshots.steps or []) if is_highest else []

    @cached_property
    def _snapshot_count(self) -> int:
        return self.experiment.snapshots.count + len(self._extra_snapshots)

    @cached_property
    def _run_name(self) -> str:
        return f"{self.model_task_name}-r{self.ratio:g}-s{self.seed}"

    @cached_property
    def _inputs(self) -> dict[str, Job]:
        """The jobs that must finish before the model is trained or read."""
        check = self.add_check({"model": self.model})
        return {"model": self.model, "dataset": self._add_biased_dataset(), "check": check}

    def _add_biased_dataset(self, **extra_settings: bool) -> Job:
        """Add the job that draws the rows. It draws validation rows only if some method needs them."""
        experiment = self.experiment
        has_choice = any(len(experiment.candidates(method)) > 1 for method in experiment.methods)
        sizes = experiment.sizes.model_dump(
            exclude=None if self._has_refits or has_choice else {"validation"}
        )
        if self._has_refits:  # a setting that is not given stays out of the key
            extra_settings = {"refits": True} | extra_settings
        name_ending = f"r{self.ratio:g}-s{self.seed}"
        return self.add_dataset(name_ending, ratio=self.ratio, sizes=sizes, **extra_settings)

    def _add_finetune(self, method: str, options: dict[str, Any]) -> Job:
        """Add the job that trains the model. A user's own method also gets a trial, which runs first."""
        experiment = self.experiment
        variant = _method_variant(method, options)
        location = {}
        own_method = experiment.own_methods.get(method)
        if own_method:
            origin = method_origin(method, own_method.code, options, self.graph.identities)
            variant = Variant(**origin.identity)
            location = origin.location
        needs = extra_labels_needed(variant.model_dump())
        settings = self._finetune_settings(variant, uses_pool=needs == "pool")

        epochs = experiment.training.epochs + (options["first_epochs"] if method == "jtt" else 0)
        forms = MAX_FORMS if needs == "edits" else 1
        load = replace(
            self.load(epochs * experiment.sizes.train, {}),
            snapshots=self._snapshot_count - 1,  # the last snapshot is the checkpoint itself
            distinct_rows=forms * experiment.sizes.train,
        )

        edited_dataset = {"dataset": self._add_biased_dataset(edits=True)} if needs == "edits" else {}
        inputs = self._inputs | edited_dataset
        if own_method:  # the trial's key has no ratio or seed, so one trial serves them all
            trial = FinetuneSettings(
                **self.task_settings,
                **self.model_settings,
                method=variant,
                training=experiment.training,
                snapshots=1,
            )
            name = f"{self.model_task_name}-{variant.name}"
            inputs["check_method"] = self.graph.add("check_method", name, trial, inputs.copy(), **location)
        name = f"{self._run_name}-{variant.name}"
        first_regular_step = math.ceil(experiment.steps / experiment.snapshots.count)
        first_snapshot = min([first_regular_step, *self._extra_snapshots])
        settings = with_snapshot_precision(self.graph, name, settings, first_snapshot)
        return self.graph.add("finetune", name, settings, inputs, load=load, **location)

    def _finetune_settings(self, method: Variant, uses_pool: bool) -> FinetuneSettings:
        """Return what decides the result of training with this method."""
        experiment = self.experiment
        # Snapshots that are not kept can be read only once. What is read from them is then part of the run's
        # key, so that reading anything else trains again.
        read_once = self.tracking_settings | {"version": STAGES["extract_snapshots"].version}
        settings: dict[str, Any] = {
            "ratio": self.ratio,
            "seed": self.seed,
            "sizes": experiment.sizes.model_dump(include={"train", "pool"} if uses_pool else {"train"}),
            "method": method,
            "training": experiment.training,
            "snapshots": experiment.snapshots.count,
            "read_once": None if self.graph.study.keep == "all" else read_once,
        }
        if self._extra_snapshots:
            settings["extra_snapshots"] = self._extra_snapshots
        return FinetuneSettings(**self.task_settings, **self.model_settings, **settings)

    def _add_snapshots(self, run: Job) -> Job:
        """Add the job that reads the probe rows and tracked rows at each of a run's snapshots."""
        settings = self.tracking_settings | snapshot_settings(run)
        load = self.tracking_load(self._snapshot_count)
        return self._add_extraction(run, "extract_snapshots", settings, load)

    def _add_scoring(
        self, run: Job, sets: Sequence[str], sizes: dict[str, int], rows: int, keeps_states: bool
    ) -> Job:
        """Add a job that scores a run's final model on these sets, which have about `rows` rows in all.

        `sizes` are those that decide the sets' rows. `keeps_states` also stores what a refit needs.
        """
        reading = reading_settings(sets, "readout", "head") if keeps_states else reading_settings(sets)
        load = self.load(rows, {"last": 2 * rows} if keeps_states else {})
        return self._add_extraction(run, "extract_final", sizes | {"readings": [reading]}, load)

    def _add_extraction(self, run: Job, stage: str, extra_settings: dict[str, Any], load: JobSize) -> Job:
        """Add a job of this stage that runs the weights that `run` trained."""
        inputs = {"run": run, "dataset": self._inputs["dataset"]}
        settings = ExtractSettings(run=run.key, **self.model_settings | extra_settings)
        return self.graph.add(stage, readable_part(run.key), settings, inputs, load=load)


def _method_variant(name: str, options: dict[str, Any]) -> Variant:
    """Return what identifies a built-in method in a cache key."""
    return Variant(name=name, version=method_entry(name).version, options=options)


def _add_external_run(
    graph: JobGraph, experiment: EntanglementExperiment, source: Job, shortcut: str, model: TrainedElsewhere
) -> PlannedRun:
    """Add the jobs that measure a model that was trained elsewhere, and return its run.

    Its checkpoints stand for snapshots, and its base model, if one is named, for step 0. It gets only one
    seed, since scoring the same weights on other rows would not be a repeat of its training.
    """
    graph.require_unseen_rows(experiment.source, model)
    seed = experiment.seeds[0] if model.seed is None else model.seed
    base = graph.model(Model(**dict(model.base)), in_tables=False) if model.base else None
    tracked = {}
    for step, checkpoint in _checkpoints_by_step(model).items():
        weights = graph.model(checkpoint, in_tables=False)
        has_tokenizer = _has_tokenizer(weights)
        if not has_tokenizer and not base:
            raise UserError(
                f"models: {checkpoint.id} has no tokenizer. Under `base`, name the model that it was "
                "fine-tuned from."
            )
        tokenizer = None if has_tokenizer else base
        builder = _CheckpointJobs(graph, experiment, source, weights, shortcut, seed, model.labels, tokenizer)
        tracked[f"snapshots@{step}"] = builder.add_tracking()
    # From here on, `builder` and `step` are those of the last checkpoint.
    if base:
        untuned = replace(builder, model=base, head=None, tokenizer=None).add_tracking()
        tracked = {"untuned": untuned} | tracked
    jobs = tracked | {f"final@{step}": builder.add_final()} | builder.add_measures(tracked)
    ratio = builder.measured_ratio() if model.ratio is None else model.ratio
    return {"ratio": ratio, "method": EXTERNAL_METHOD, "seed": seed, "jobs": job_references(jobs)}


def _require_distinct_external_runs(runs: Sequence[PlannedRun]) -> None:
    """Raise an error if two models that were trained elsewhere would get the same row of the tables."""
    counts = Counter(
        (run["model"], run["shortcut"], run["ratio"], run["seed"])
        for run in runs
        if run["method"] == EXTERNAL_METHOD
    )
    for (model, _, ratio, seed), count in counts.items():
        if count > 1:
            raise UserError(
                f"models: {count} fine-tuned models would appear as '{model}', at the ratio {ratio:g} and "
                f"the seed {seed}. Give each its own `name`, `ratio` or `seed`."
            )


def _checkpoints_by_step(model: Model) -> dict[int, Model]:
    """Return the `checkpoint-<step>` folders in a model's folder, in the order of their steps.

    A model that has none is its own only checkpoint. If its name gives no step, it counts as step 1.
    """
    folder = Path(model.id).expanduser()
    checkpoints = {}
    for path in folder.glob("checkpoint-*"):
        step = _checkpoint_step(path)
        if step and path.is_dir():
            checkpoints[step] = Model(id=str(path))
    if not checkpoints:
        return {_checkpoint_step(folder) or 1: model}
    return dict(sorted(checkpoints.items()))


def _checkpoint_step(folder: Path) -> int | None:
    """Return the step in a name such as "checkpoint-500", or None for any other name."""
    number = folder.name.removeprefix("checkpoint-")
    return int(number) if number != folder.name and number.isdecimal() else None


def _has_tokenizer(weights: Job) -> bool:
    """Return whether a local model's folder holds a tokenizer. A model on the hub is taken to have one."""
    folder = weights.context.folder
    return not folder or any(is_tokenizer_file(path.name) for path in Path(folder).iterdir())


@dataclass(frozen=True)
class _CheckpointJobs(TaskJobs):
    """Adds the jobs that read one checkpoint of a model that was trained elsewhere."""

    head: dict[str, str] | None  # renames the checkpoint's labels. With None, the model gets a new head.
    tokenizer: Job | None  # the base model, if the checkpoint has no tokenizer of its own

    def add_tracking(self) -> Job:
        """Add the job that reads the checkpoint as if it were a snapshot."""
        return self._add_extraction(self.tracking_settings, self.tracking_load(1))

    def add_final(self) -> Job:
        """Add the job that scores the checkpoint on the three views."""
        rows = self.experiment.sizes.eval
        settings = {"eval": rows, "readings": [reading_settings(VIEWS)]}
        return self._add_extraction(settings, self.load(len(VIEWS) * rows, {}))

    def measured_ratio(self) -> float:
        """Return the share of the source's training rows whose cue agrees with the label.

        That stands in for a `ratio` that the config does not give. A built-in cue that is written into the
        texts is not in the source, so its ratio cannot be measured.
        """
        if SHORTCUTS.get(self.shortcut, OWN_SHORTCUT).neutral_ratio == 0:
            raise UserError(
                f"models: give each fine-tuned model its `ratio`, the share of its training rows that had "
                f"the {self.shortcut} cue. If none had, that is 0."
            )
        # Imported late, because a dry run should not load polars.
        from shortcut_probe.pipeline.keys.own_content import agreeing_share

        identity = self.cue.identity
        if own_options := self.cue.location.get("cue"):
            identity = identity | {"options": own_options}
        cue = Variant(**identity)
        labels = self.source_entry.task_labels
        name = f"ratio of {cue} on {self.source.key}"
        share = self.graph.identities.compute_once(name, lambda: agreeing_share(cue, labels, self.source))
        return float(share)

    def _add_extraction(self, extra_settings: dict[str, Any], load: JobSize) -> Job:
        """Add a job that runs the checkpoint, after the check that it loads and can see the cue."""
        model_inputs = {"model": self.model}
        if self.tokenizer:
            model_inputs["model_base"] = self.tokenizer
        loading = {"head": self.head, "tokenizer": self.tokenizer.key if self.tokenizer else None}
        check = self.add_check(model_inputs, is_like_training=True, **loading)
        inputs = model_inputs | {"check": check, "dataset": self._dataset}
        # `train=0` says that its rows are drawn with none for training.
        return self.add_fetched_extraction(inputs, load, train=0, **loading, **extra_settings)

    @cached_property
    def _dataset(self) -> Job:
        """The job that draws the probe rows and the views. Nothing is trained, so it draws no other rows."""
        sizes = self.experiment.sizes.model_dump(exclude={"validation"}) | {"train": 0, "pool": 0}
        return self.add_dataset(f"s{self.seed}", ratio=0, sizes=sizes)
