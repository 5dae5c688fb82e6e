"""The jobs that score a run on the evaluation sets, and measure linear separability (LS) there.

LS is the accuracy of a linear probe for the label. An *ordinary* set is like the training rows. Wherever a
function takes `weights`, those are a fetched model's, or the final ones of a `finetune` job.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shortcut_probe.data.sources import SOURCES
from shortcut_probe.pipeline.config.evaluation_sets import ordinary_sets
from shortcut_probe.pipeline.config.sections import LS_KEYS
from shortcut_probe.pipeline.early_snapshots import snapshot_settings
from shortcut_probe.pipeline.graph import reading_settings
from shortcut_probe.pipeline.job import Job, JobSize, readable_part
from shortcut_probe.pipeline.runs.task import StudyTask
from shortcut_probe.pipeline.runs.weights import FetchedModel
from shortcut_probe.pipeline.settings import (
    CheckSettings,
    ExtractSettings,
    FewLabelsSettings,
    LsSettings,
    Settings,
)

BAG_OF_WORDS_KEYS = LS_KEYS - {"standardize"}  # the keys under `probe` that the bag of words uses

FinalWeights = FetchedModel | Job


@dataclass(frozen=True)
class SetScores:
    """Adds to the study's graph the jobs that run one experiment's models on its evaluation sets."""

    task: StudyTask

    def add_scores(self, weights: FinalWeights, untuned: FetchedModel | None) -> dict[str, Job]:
        """Add a model's accuracy and LS on each set, with the controls. Return the jobs by role."""
        experiment = self.task.experiment
        jobs = {}
        for name in experiment.sets:
            rows = self.task.add_evaluation_set(name, experiment.sizes.eval)
            states = self._add_extraction(weights, rows)
            jobs[f"rows:{name}"] = rows
            jobs[f"final:{name}"] = states
            jobs[f"separability:{name}"] = self._add_probe(states)
            if experiment.probe.controls:
                settings = LsSettings(rows=rows.key, **experiment.probe.model_dump(include=BAG_OF_WORDS_KEYS))
                jobs[f"words:{name}"] = self.task.graph.add("bag_of_words", name, settings, {"dataset": rows})
                if untuned:
                    jobs[f"untuned:{name}"] = self._add_probe(self._add_extraction(untuned, rows))
        return jobs

    def add_head_inputs(self, run: Job) -> dict[str, Job]:
        """Add the jobs that store what a run's last layer reads, for a refit. Return them by set."""
        experiment = self.task.experiment
        return {
            name: self._add_extraction(
                run, self.task.add_evaluation_set(name, experiment.sizes.eval), "readout"
            )
            for name in experiment.sets
        }

    def add_tracked_sets(self) -> list[Job]:
        """Add the jobs that make the samples which are scored at every snapshot."""
        experiment = self.task.experiment
        return [
            self.task.add_evaluation_set(name, experiment.sizes.track) for name in experiment.tracked_sets
        ]

    def add_dynamics(self, run: Job, untuned: FetchedModel) -> dict[str, Job]:
        """Add accuracy and LS on the tracked sets, from step 0 through a run's snapshots, by role."""
        tracked = self.add_tracked_sets()
        if not tracked:
            return {}
        name = readable_part(run.key)
        if len(tracked) == 1:
            name += f"-{tracked[0].settings['set']}"
        values = self.inference_settings(tracked) | _trained_settings(run) | snapshot_settings(run)
        inputs = {"run": run} | {f"dataset_{index}": rows for index, rows in enumerate(tracked)}
        load = self._load(tracked, self.task.experiment.probe.layers, run.context.load.snapshots + 1)
        snapshots = self.task.graph.add(
            "extract_snapshots", name, ExtractSettings(**values), inputs, load=load
        )

        jobs = {"snapshots:sets": snapshots, "dynamics": self._add_probe(snapshots)}
        for rows in tracked:
            jobs[f"start:{rows.settings['set']}"] = self._add_probe(self._add_extraction(untuned, rows))
        return jobs

    def add_few_labels(self, weights: FinalWeights) -> Job:
        """Add the job that refits a model's head on a few challenge labels, and the extractions it needs."""
        experiment = self.task.experiment
        inputs = {}
        for role, name in experiment.repair_sets.items():
            rows = self.task.add_evaluation_set(name, experiment.sizes.eval)
            inputs[f"states_{role}"] = self._add_extraction(weights, rows)
        keys = [job.key for job in inputs.values()]
        settings = FewLabelsSettings(
            states=keys, labels=experiment.repair.labels, draws=experiment.repair.draws
        )
        return self.task.graph.add("few_labels", _name(weights), settings, inputs)

    def add_projection(self, weights: FinalWeights, challenge: str) -> Job:
        """Add the job that fits one PCA to a model's states on training rows and on a challenge set."""
        experiment = self.task.experiment
        sets = (
            self.task.add_evaluation_set(f"{experiment.source}_train", experiment.sizes.project),
            self.task.add_evaluation_set(challenge, experiment.sizes.eval),
        )
        inputs = {f"states_{index}": self._add_extraction(weights, rows) for index, rows in enumerate(sets)}
        settings = Settings(states=[job.key for job in inputs.values()])
        return self.task.graph.add("project", _name(weights), settings, inputs)

    def add_check(self, model: FetchedModel) -> Job:
        """Add the job that checks, before any long work, that a model loads and can read these rows."""
        settings = self._fetched_settings(model) | {
            "tokens": self.task.token_settings(),
            "eval_length": self.task.token_settings(for_evaluation=True).max_length,
        }
        inputs = model.inputs
        if model.head is not None:
            inputs["source"], label_settings = self._label_order_check()
            settings |= label_settings
        return self.task.graph.add("check", model.name, CheckSettings(**settings), inputs)

    def _label_order_check(self) -> tuple[Job, dict[str, Any]]:
        """Choose the rows on which to try whether a finished checkpoint's labels are in the right order.

        Return the job that fetches them, and the check's settings. The rows are those of a set that the
        experiment uses anyway, so nothing more is downloaded. An ordinary set is preferred.
        """
        experiment = self.task.experiment
        sets = [*experiment.sets, *experiment.repair_sets.values()] or experiment.named_sets
        ordinary = [name for name in sets if name in ordinary_sets(experiment.source)]
        if experiment.source not in SOURCES:
            ordinary = [experiment.source]
        source = self.task.add_fetch((ordinary or sets)[0])
        settings = {
            "source": source.key,
            "is_like_training": bool(ordinary),
            "may_merge": set(sets) == {"hans"},
        }
        return source, settings

    def inference_settings(self, sets: Sequence[Job], layers: str | None = None) -> dict[str, Any]:
        """Return the settings for running a model on these sets and keeping the state that its head reads.

        `layers` defaults to the config's `probe.layers`.
        """
        experiment = self.task.experiment
        layers = layers or experiment.probe.layers
        return {
            "rows": [rows.key for rows in sets],
            "precision": experiment.precision,
            "tokens": self.task.token_settings(for_evaluation=True),
            "readings": [
                reading_settings([rows.settings["set"]], layers, "head", f"dataset_{index}")
                for index, rows in enumerate(sets)
            ],
        }

    def _fetched_settings(self, model: FetchedModel) -> dict[str, Any]:
        return {"model": model.fetch.key, "labels": self.task.labels} | model.loading_settings

    def _add_extraction(self, weights: FinalWeights, rows: Job, layers: str | None = None) -> Job:
        """Add the job that stores a model's states and predictions on one set."""
        if isinstance(weights, Job):
            stage = "extract_final"
            values = _trained_settings(weights)
            inputs = {"run": weights}
        else:
            stage = "extract_pretrained"
            values = self._fetched_settings(weights) | {"seed": 0}
            inputs = weights.inputs | {"check": self.add_check(weights)}
        settings = ExtractSettings(**self.inference_settings([rows], layers) | values)
        load = self._load([rows], "last" if layers else self.task.experiment.probe.layers)
        name = f"{_name(weights)}-{rows.settings['set']}"
        return self.task.graph.add(stage, name, settings, inputs | {"dataset_0": rows}, load=load)

    def _load(self, sets: Sequence[Job], layers: str, passes: int = 1) -> JobSize:
        """Return the load of reading these sets `passes` times, and storing those layers."""
        rows = passes * sum(job.context.load.rows for job in sets)
        tokens = passes * sum(job.context.load.tokens for job in sets)
        return JobSize(rows, tokens, {layers: rows})

    def _add_probe(self, states: Job) -> Job:
        """Add the job that measures LS on the states of an extraction."""
        settings = LsSettings(states=states.key, **self.task.experiment.probe.model_dump(include=LS_KEYS))
        return self.task.graph.add("separability", readable_part(states.key), settings, {"states": states})


def _name(weights: FinalWeights) -> str:
    """Return the readable start of the key of a job that reads these weights."""
    return readable_part(weights.key) if isinstance(weights, Job) else weights.name


def _trained_settings(run: Job) -> dict[str, Any]:
    """Return the settings that stand for the weights of a `finetune` job."""
    return {"model": run.settings["model"], "run": run.key}
