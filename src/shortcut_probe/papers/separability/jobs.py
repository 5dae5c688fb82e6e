"""Plan the jobs of a separability experiment. Their cache keys are decided here and in set_jobs.py.

A run is one model, trained in one way and then scored. The tables find its jobs by their *roles*:

    training_set, run                 the training rows, and the fine-tuning
    rows:SET                          an evaluation set
    final:SET, separability:SET       the final model's states and predictions on it, and their LS
    untuned:SET, words:SET            the controls: LS before fine-tuning, and LS from a bag of words
    snapshots, dynamics, start:SET    states during training, their LS, and LS at step 0
    projection, untuned_projection    a PCA of the states, after and before fine-tuning
    few_labels                        the head, refitted on a few challenge labels

LS (linear separability) is the accuracy of a linear probe on the states. The graph holds a job only once,
however many runs add it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.config.study import Checkpoint, Model
from shortcut_probe.pipeline.early_snapshots import snapshot_settings, with_snapshot_precision
from shortcut_probe.pipeline.graph import JobGraph, job_references, reading_settings
from shortcut_probe.pipeline.job import Job, JobSize, readable_part
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.settings import (
    CheckSettings,
    ExtractSettings,
    FewLabelsSettings,
    FinetuneSettings,
    LsSettings,
    Settings,
    TokenSettings,
    TrainingSetSettings,
    Variant,
)
from shortcut_probe.pipeline.store.planned_runs import PlannedRun
from shortcut_probe.training.registry import METHODS

from .config import SeparabilityExperiment, ordinary_sets
from .set_jobs import SetJobs

BAG_OF_WORDS_KEYS = {"C", "folds", "seed"}  # the keys under `probe` that the bag of words uses
BALANCED_SHARE = 0.6  # roughly the share of the training rows that balancing keeps; for estimates of cost


def add_runs(graph: JobGraph, experiment: SeparabilityExperiment) -> list[PlannedRun]:
    """Add all of an experiment's jobs to the graph, and return its runs, each with its jobs by role."""
    planner = _RunJobs(graph, experiment)
    runs = []
    for model, selection, fraction in product(experiment.models, experiment.selections, experiment.fractions):
        seeds = [None] if model.finetuned else experiment.seeds
        for seed in seeds:
            run = {
                "source": experiment.source,
                "model": model.title,
                "selection": selection,
                "fraction": fraction,
                "seed": seed,
            }
            # The PCA figures show one run for each model and selection.
            is_projected = seed == seeds[0] and fraction == max(experiment.fractions)
            jobs = planner.add_run(model, run, is_projected)
            runs.append(run | {"jobs": job_references(jobs)})
    return runs


@dataclass(frozen=True)
class _Weights:
    """A model before, during or after training, as a job that extracts its states needs to know it."""

    stage: str  # the stage that extracts states from such weights
    name: str  # the readable start of that job's key
    settings: dict[str, Any]
    inputs: dict[str, Job]


def _trained_weights(finetuning: Job, stage: str) -> _Weights:
    """Return a fine-tuning job's final weights or its snapshots, according to the extracting stage."""
    settings = {"model": finetuning.settings["model"], "run": finetuning.key}
    if stage == "extract_snapshots":
        settings |= snapshot_settings(finetuning)
    return _Weights(stage, readable_part(finetuning.key), settings, {"run": finetuning})


@dataclass(frozen=True)
class _RunJobs(SetJobs):
    """Adds the jobs that train and measure one experiment's models to the study's graph."""

    def add_run(self, model: Checkpoint, run: PlannedRun, is_projected: bool) -> dict[str, Job]:
        """Add one run's jobs, and return those that the tables read, by role.

        A finished checkpoint is not trained. It has an untuned model only if its config names a `base`.
        """
        experiment = self.experiment
        if model.finetuned:
            self.graph.require_unseen_rows(experiment.source, model)
        tuned = self._fetched_weights(self.graph.model(model), model.labels if model.finetuned else None)
        untuned = None if model.finetuned else tuned
        if model.base:
            base = self.graph.model(Model(**dict(model.base)), in_tables=False)
            untuned = self._fetched_weights(base, None)
        jobs: dict[str, Job] = {}
        if untuned and not model.finetuned:
            jobs = self._add_training(untuned, run)
            tuned = _trained_weights(jobs["run"], "extract_final")

        for name in experiment.sets:
            rows = self.add_evaluation_set(name, experiment.sizes.eval)
            states = self._add_extraction(tuned, rows)
            jobs[f"rows:{name}"] = rows
            jobs[f"final:{name}"] = states
            jobs[f"separability:{name}"] = self._add_probe(states)
            if experiment.probe.controls:
                settings = LsSettings(rows=rows.key, **experiment.probe.model_dump(include=BAG_OF_WORDS_KEYS))
                jobs[f"words:{name}"] = self.graph.add("bag_of_words", name, settings, {"dataset": rows})
                if untuned:
                    jobs[f"untuned:{name}"] = self._add_probe(self._add_extraction(untuned, rows))
        if untuned:
            for name in experiment.tracked_sets:
                rows = self.add_evaluation_set(name, experiment.sizes.track)
                jobs[f"start:{name}"] = self._add_probe(self._add_extraction(untuned, rows))
        if experiment.project and is_projected:
            jobs["projection"] = self._add_projection(tuned, experiment.project)
            if untuned and run["selection"] == "all":
                jobs["untuned_projection"] = self._add_projection(untuned, experiment.project)
        if experiment.repair_sets:
            jobs["few_labels"] = self._add_refit(tuned)
        return jobs

    def _token_settings(self, max_length: int) -> TokenSettings:
        return TokenSettings(max_length=max_length, pair_template=self.experiment.tokens.pair_template)

    def _fetched_weights(self, fetch: Job, head: dict[str, str] | None) -> _Weights:
        """Add the job that checks a fetched model, and return the model's weights as they were fetched.

        `head` is given to keep a finished checkpoint's own head, and renames its labels. With None, the model
        gets an untrained head, whose predictions mean nothing.
        """
        tokens = self.experiment.tokens
        name = readable_part(fetch.key)
        settings: dict[str, Any] = {"model": fetch.key, "labels": list(self.task.labels), "head": head}
        check_settings = settings | {
            "tokens": self._token_settings(tokens.max_length),
            "eval_length": tokens.eval_length,
        }
        check_inputs = {"model": fetch}
        if head is not None:
            source, label_check = self._label_order_check()
            check_inputs["source"] = source
            check_settings |= label_check
        check = self.graph.add("check", name, CheckSettings(**check_settings), check_inputs)
        return _Weights("extract_pretrained", name, settings | {"seed": 0}, {"model": fetch, "check": check})

    def _label_order_check(self) -> tuple[Job, dict[str, Any]]:
        """Choose the rows on which to try whether a finished checkpoint's labels are in the right order.

        Return the job that fetches them, and the check's settings. The rows are those of a set that the
        experiment uses anyway, so nothing more is downloaded. An ordinary set is preferred, which is one that
        is like the training rows.
        """
        experiment = self.experiment
        sets = [*experiment.sets, *experiment.repair_sets.values()]
        ordinary = [name for name in sets if name in ordinary_sets(experiment.source)]
        if experiment.source not in SOURCES:
            ordinary = [experiment.source]
        source = self.add_fetch((ordinary or sets)[0])
        settings = {
            "source": source.key,
            "is_like_training": bool(ordinary),
            "may_merge": set(sets) == {"hans"},
        }
        return source, settings

    def _add_training(self, untuned: _Weights, run: PlannedRun) -> dict[str, Job]:
        """Add the jobs that choose a run's training rows, fine-tune it and probe its snapshots, by role."""
        experiment = self.experiment
        labels = untuned.settings["labels"]
        source = self.graph.source(experiment.source, ["train"])
        rows_name = f"{experiment.source}-{run['selection']}-f{run['fraction']:g}-s{run['seed']}"
        rows_settings = TrainingSetSettings(
            source=source.key,
            rows=experiment.sizes.train,
            labels=labels,
            selection=run["selection"],
            fraction=run["fraction"],
            seed=run["seed"],
        )
        rows = self.graph.add("training_set", rows_name, rows_settings, {"source": source})

        tracked = [self.add_evaluation_set(name, experiment.sizes.track) for name in experiment.tracked_sets]
        # Temporary snapshots can be read only once. How they are read is therefore part of the fine-tuning's
        # key, so that reading them in another way trains the model again.
        read_once = None
        if tracked and self.graph.study.keep != "all":
            read_once = self._inference_settings(tracked) | {"version": STAGES["extract_snapshots"].version}
        settings = FinetuneSettings(
            model=untuned.settings["model"],
            rows=rows.key,
            seed=run["seed"],
            precision=experiment.precision,
            tokens=self._token_settings(experiment.tokens.max_length),
            method=Variant(name="baseline", version=METHODS["baseline"].version, options={}),
            training=experiment.training,
            snapshots={"every": experiment.snapshots.every} if tracked else 1,
            read_once=read_once,
            labels=labels,
        )
        name = f"{untuned.name}-{rows_name}"
        if experiment.snapshots.every:
            settings = with_snapshot_precision(self.graph, name, settings, experiment.snapshots.every)
        load = self._training_load(run)
        finetuning = self.graph.add("finetune", name, settings, untuned.inputs | {"dataset": rows}, load=load)

        jobs = {"training_set": rows, "run": finetuning}
        if tracked:
            snapshots = _trained_weights(finetuning, "extract_snapshots")
            jobs["snapshots"] = self._add_extraction(snapshots, *tracked, passes=load.snapshots + 1)
            jobs["dynamics"] = self._add_probe(jobs["snapshots"])
        return jobs

    def _training_load(self, run: PlannedRun) -> JobSize:
        """Estimate the rows and tokens of all of a run's epochs, and its snapshots before the last step."""
        experiment = self.experiment
        training = experiment.training
        share = run["fraction"] * (1 if run["selection"] == "all" else BALANCED_SHARE)
        available = experiment.sizes.train or self.task.published_rows["train"]
        rows_seen = round(share * available * training.epochs)
        steps = rows_seen / (training.batch_size * training.accumulation)
        measurements = math.ceil(steps / (experiment.snapshots.every or steps))
        return JobSize(
            rows_seen,
            rows_seen * self.task.tokens_per_row,
            snapshots=measurements - 1,
            distinct_rows=rows_seen // training.epochs,
        )

    def _inference_settings(self, sets: Sequence[Job]) -> dict[str, Any]:
        """Return the settings for running a model on these sets and keeping the state that its head reads."""
        experiment = self.experiment
        return {
            "rows": [rows.key for rows in sets],
            "precision": experiment.precision,
            "tokens": self._token_settings(experiment.tokens.eval_length),
            "readings": [
                reading_settings([rows.settings["set"]], experiment.probe.layers, "head", f"dataset_{index}")
                for index, rows in enumerate(sets)
            ],
        }

    def _add_extraction(self, weights: _Weights, *sets: Job, passes: int = 1) -> Job:
        """Add the job that stores a model's states and predictions on these sets.

        `passes` is the number of snapshots that read the sets. It serves only the estimate of cost.
        """
        name = f"{weights.name}-{sets[0].settings['set']}" if len(sets) == 1 else weights.name
        inputs = weights.inputs | {f"dataset_{index}": rows for index, rows in enumerate(sets)}
        rows = passes * sum(job.context.load.rows for job in sets)
        tokens = passes * sum(job.context.load.tokens for job in sets)
        settings = ExtractSettings(**self._inference_settings(sets) | weights.settings)
        load = JobSize(rows, tokens, {self.experiment.probe.layers: rows})
        return self.graph.add(weights.stage, name, settings, inputs, load=load)

    def _add_probe(self, states: Job) -> Job:
        """Add the job that measures LS on the states of an extraction."""
        probe = self.experiment.probe.model_dump(exclude={"layers", "controls"})
        settings = LsSettings(states=states.key, **probe)
        return self.graph.add("separability", readable_part(states.key), settings, {"states": states})

    def _add_refit(self, weights: _Weights) -> Job:
        """Add the job that refits a model's head on a few challenge labels, and the extractions it needs."""
        inputs = {}
        for role, name in self.experiment.repair_sets.items():
            rows = self.add_evaluation_set(name, self.experiment.sizes.eval)
            inputs[f"states_{role}"] = self._add_extraction(weights, rows)
        repair = self.experiment.repair
        keys = [job.key for job in inputs.values()]
        settings = FewLabelsSettings(states=keys, labels=repair.labels, draws=repair.draws)
        return self.graph.add("few_labels", weights.name, settings, inputs)

    def _add_projection(self, weights: _Weights, challenge: str) -> Job:
        """Add the job that fits one PCA to a model's states on training rows and on a challenge set."""
        sizes = self.experiment.sizes
        sets = (
            self.add_evaluation_set(f"{self.experiment.source}_train", sizes.project),
            self.add_evaluation_set(challenge, sizes.eval),
        )
        inputs = {f"states_{index}": self._add_extraction(weights, rows) for index, rows in enumerate(sets)}
        settings = Settings(states=[job.key for job in inputs.values()])
        return self.graph.add("project", weights.name, settings, inputs)
