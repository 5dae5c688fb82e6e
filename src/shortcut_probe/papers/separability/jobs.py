"""The jobs of a separability experiment. What goes into each key is decided here, and only here."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.config.study import Checkpoint, Model
from shortcut_probe.pipeline.early_snapshots import snapshot_settings, with_snapshot_precision
from shortcut_probe.pipeline.graph import JobGraph, inference, named
from shortcut_probe.pipeline.job import Job, Load, readable_part
from shortcut_probe.pipeline.registry import STAGES
from shortcut_probe.pipeline.settings import (
    CheckSettings,
    ExtractSettings,
    FinetuneSettings,
    Settings,
    TokenSettings,
    Variant,
)
from shortcut_probe.pipeline.store.planned_runs import PlannedRun
from shortcut_probe.training.registry import METHODS

from .config import FewLabelsSettings, LsSettings, SeparabilityExperiment, TrainingSetSettings, ordinary_sets
from .set_jobs import SetJobs

WORDS_KEYS = {"C", "folds", "seed"}  # of `probe`, those that the bag of words uses
BALANCED_SHARE = 0.6  # of the training rows, roughly; for estimates of cost


def add_runs(graph: JobGraph, experiment: SeparabilityExperiment) -> list[PlannedRun]:
    jobs, runs = _ModelJobs(graph, experiment), []
    for model, selection, fraction in product(experiment.models, experiment.selections, experiment.fractions):
        seeds = [None] if model.finetuned else experiment.seeds
        for seed in seeds:
            cell = {
                "source": experiment.source,
                "model": model.title,
                "selection": selection,
                "fraction": fraction,
                "seed": seed,
            }
            projected = seed == seeds[0] and fraction == max(experiment.fractions)
            runs.append(cell | {"jobs": named(jobs.run(model, cell, projected))})
    return runs


@dataclass(frozen=True)
class _Weights:
    """A model that can be read: what extraction needs of it, besides rows."""

    stage: str
    name: str
    settings: dict[str, Any]
    inputs: dict[str, Job]


@dataclass(frozen=True)
class _ModelJobs(SetJobs):
    def run(self, model: Checkpoint, cell: PlannedRun, projected: bool) -> dict[str, Job]:
        """The jobs that the tables read. A role with a colon ends in the name of an evaluation set."""
        experiment, sizes = self.experiment, self.experiment.sizes
        if model.finetuned:
            self.graph.require_unseen_rows(experiment.source, model)
        tuned = self._as_fetched(self.graph.model(model), model.labels if model.finetuned else None)
        untuned = None if model.finetuned else tuned
        if model.base:
            untuned = self._as_fetched(self.graph.model(Model(**dict(model.base)), in_tables=False), None)
        jobs: dict[str, Job] = {}
        if untuned and not model.finetuned:
            jobs = self._training(untuned, cell)
            tuned = self._after(jobs["run"], "extract_final")
        controls = experiment.probe.controls

        for name in experiment.sets:
            rows = jobs[f"rows:{name}"] = self._evaluation_set(name, sizes.eval)
            states = jobs[f"final:{name}"] = self._extract(tuned, rows)
            jobs[f"separability:{name}"] = self._separability(states)
            if controls:
                settings = LsSettings(rows=rows.key, **experiment.probe.model_dump(include=WORDS_KEYS))
                jobs[f"words:{name}"] = self.graph.add("bag_of_words", name, settings, {"dataset": rows})
            if controls and untuned:
                jobs[f"untuned:{name}"] = self._separability(self._extract(untuned, rows))
        if untuned:
            for name in experiment.tracked_sets:
                jobs[f"start:{name}"] = self._separability(
                    self._extract(untuned, self._evaluation_set(name, sizes.track))
                )
        if experiment.project and projected:
            jobs["projection"] = self._projection(tuned, experiment.project)
            if untuned and cell["selection"] == "all":
                jobs["untuned_projection"] = self._projection(untuned, experiment.project)
        if experiment.repair_sets:
            jobs["few_labels"] = self._few_labels(tuned)
        return jobs

    def _tokens(self, length: int) -> TokenSettings:
        return TokenSettings(max_length=length, pair_template=self.experiment.tokens.pair_template)

    def _as_fetched(self, model: Job, head: dict[str, str] | None) -> _Weights:
        """With its own head, whose labels `head` renames; or with none that means anything."""
        tokens, name = self.experiment.tokens, readable_part(model.key)
        settings: dict[str, Any] = {
            "model": model.key,
            "labels": list(self._task.labels),
            "head": head,
        }
        lengths = {"tokens": self._tokens(tokens.max_length), "eval_length": tokens.eval_length}
        scoring, inputs = ({}, {}) if head is None else self._head_check()
        checked = CheckSettings(**settings | lengths | scoring)
        check = self.graph.add("check", name, checked, {"model": model} | inputs)
        return _Weights("extract_pretrained", name, settings | {"seed": 0}, {"model": model, "check": check})

    def _head_check(self) -> tuple[dict[str, Any], dict[str, Job]]:
        """The rows on which the order of a checkpoint's labels is tried. It needs no further download."""
        experiment = self.experiment
        sets = [*experiment.sets, *experiment.repair_sets.values()]
        ordinary = [name for name in sets if name in ordinary_sets(experiment.source)]
        if experiment.source not in SOURCES:
            ordinary = [experiment.source]
        source = self._source_of((ordinary or sets)[0])
        settings = {
            "source": source.key,
            "is_like_training": bool(ordinary),
            "may_merge": {*sets} == {"hans"},
        }
        return settings, {"source": source}

    def _after(self, run: Job, stage: str) -> _Weights:
        settings = {"model": run.settings["model"], "run": run.key}
        if stage == "extract_snapshots":
            settings |= snapshot_settings(run)
        return _Weights(stage, readable_part(run.key), settings, {"run": run})

    def _training(self, untuned: _Weights, cell: PlannedRun) -> dict[str, Job]:
        experiment, about = self.experiment, self._task
        source = self.graph.source(experiment.source, ["train"])
        choice = {key: cell[key] for key in ("selection", "fraction", "seed")}
        labels = {"labels": untuned.settings["labels"]}
        rows_name = f"{experiment.source}-{cell['selection']}-f{cell['fraction']:g}-s{cell['seed']}"
        chosen = TrainingSetSettings(source=source.key, rows=experiment.sizes.train, **labels, **choice)
        rows = self.graph.add("training_set", rows_name, chosen, {"source": source})

        tracked = [self._evaluation_set(name, experiment.sizes.track) for name in experiment.tracked_sets]
        read_once = self._inference(tracked) | {"version": STAGES["extract_snapshots"].version}
        settings = FinetuneSettings(
            model=untuned.settings["model"],
            rows=rows.key,
            seed=cell["seed"],
            precision=experiment.precision,
            tokens=self._tokens(experiment.tokens.max_length),
            method=Variant(name="baseline", version=METHODS["baseline"].version, options={}),
            training=experiment.training,
            snapshots={"every": experiment.snapshots.every} if tracked else 1,
            # Temporary snapshots can be read only once, so another inference needs a run of its own.
            read_once=read_once if tracked and self.graph.study.keep != "all" else None,
            **labels,
        )
        share = cell["fraction"] * (1 if cell["selection"] == "all" else BALANCED_SHARE)
        seen = round(
            share * (experiment.sizes.train or about.published_rows["train"]) * experiment.training.epochs
        )
        steps = seen / (experiment.training.batch_size * experiment.training.accumulation)
        count = math.ceil(steps / (experiment.snapshots.every or steps))
        cost = Load(
            seen,
            seen * about.tokens_per_row,
            snapshots=count - 1,
            distinct_rows=seen // experiment.training.epochs,
        )
        name = f"{untuned.name}-{rows_name}"
        if tracked and experiment.snapshots.every:
            settings = with_snapshot_precision(self.graph, name, settings, experiment.snapshots.every)
        run = self.graph.add("finetune", name, settings, untuned.inputs | {"dataset": rows}, load=cost)
        jobs = {"training_set": rows, "run": run}
        if tracked:
            jobs["snapshots"] = self._extract(self._after(run, "extract_snapshots"), *tracked, steps=count)
            jobs["dynamics"] = self._separability(jobs["snapshots"])
        return jobs

    def _inference(self, sets: list[Job]) -> dict[str, Any]:
        experiment = self.experiment
        return {
            "rows": [rows.key for rows in sets],
            "precision": experiment.precision,
            "tokens": self._tokens(experiment.tokens.eval_length),
            "readings": [
                inference([rows.settings["set"]], experiment.probe.layers, "head", f"dataset_{index}")
                for index, rows in enumerate(sets)
            ],
        }

    def _extract(self, weights: _Weights, *sets: Job, steps: int = 1) -> Job:
        name = f"{weights.name}-{sets[0].settings['set']}" if len(sets) == 1 else weights.name
        inputs = weights.inputs | {f"dataset_{index}": rows for index, rows in enumerate(sets)}
        rows = steps * sum(job.context.load.rows for job in sets)
        tokens = steps * sum(job.context.load.tokens for job in sets)
        settings = ExtractSettings(**self._inference(list(sets)) | weights.settings)
        cost = Load(rows, tokens, {self.experiment.probe.layers: rows})
        return self.graph.add(weights.stage, name, settings, inputs, load=cost)

    def _separability(self, states: Job) -> Job:
        probe = self.experiment.probe.model_dump(exclude={"layers", "controls"})
        settings = LsSettings(states=states.key, **probe)
        return self.graph.add("separability", readable_part(states.key), settings, {"states": states})

    def _few_labels(self, weights: _Weights) -> Job:
        inputs = {
            f"states_{role}": self._extract(weights, self._evaluation_set(name, self.experiment.sizes.eval))
            for role, name in self.experiment.repair_sets.items()
        }
        repair, states = self.experiment.repair, [job.key for job in inputs.values()]
        settings = FewLabelsSettings(states=states, labels=repair.labels, draws=repair.draws)
        return self.graph.add("few_labels", weights.name, settings, inputs)

    def _projection(self, weights: _Weights, challenge: str) -> Job:
        source, sizes = self.experiment.source, self.experiment.sizes
        sets = (
            self._evaluation_set(f"{source}_train", sizes.project),
            self._evaluation_set(challenge, sizes.eval),
        )
        inputs = {f"states_{index}": self._extract(weights, rows) for index, rows in enumerate(sets)}
        return self.graph.add(
            "project", weights.name, Settings(states=[job.key for job in inputs.values()]), inputs
        )
