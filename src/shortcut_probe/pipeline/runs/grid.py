"""List the runs of a study's experiments, and add the jobs of each to the study's graph.

A method with several *candidate* settings or learning rates has a run for each, and the tables choose among
them. A *refit* is a method that gives the baseline's model a new last layer.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.sections import Training
from shortcut_probe.pipeline.config.study import StudyModel
from shortcut_probe.pipeline.graph import job_references
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.registry import NATURAL
from shortcut_probe.pipeline.runs.cue_rows import CueRows
from shortcut_probe.pipeline.runs.cue_scores import CueScores
from shortcut_probe.pipeline.runs.run_settings import model_settings, training_settings
from shortcut_probe.pipeline.runs.set_scores import FinalWeights, SetScores
from shortcut_probe.pipeline.runs.task import StudyTask
from shortcut_probe.pipeline.runs.training import TrainingJobs
from shortcut_probe.pipeline.runs.weights import FetchedModel, add_untrained_model
from shortcut_probe.pipeline.settings import RepairSettings, Variant
from shortcut_probe.pipeline.store.planned_runs import PlannedRun, RunSettings
from shortcut_probe.training.registry import (
    EXTERNAL_METHOD,
    FROZEN_METHOD,
    PROMPTED_METHOD,
    UNTRAINED_METHODS,
    method_entry,
)


@dataclass(frozen=True)
class _GridRun:
    """A run whose jobs are in the graph, but for those that are not worth training it again for."""

    place: dict[str, Any]  # what labels its row in the tables
    settings: RunSettings
    jobs: dict[str, Job]  # by role
    add_optional_jobs: Callable[[], dict[str, Job]] = dict


def add_runs(tasks: Mapping[str, StudyTask]) -> list[PlannedRun]:
    """Add the jobs of every experiment to the graph, and return the runs. `tasks` is by experiment."""
    runs_by_experiment = {name: _add_experiment(task) for name, task in tasks.items()}
    planned = []
    for name, runs in runs_by_experiment.items():
        for run in runs:
            jobs = job_references(run.jobs | run.add_optional_jobs())
            planned.append({"experiment": name} | run.place | {"settings": run.settings, "jobs": jobs})
    return planned


def _add_experiment(task: StudyTask) -> list[_GridRun]:
    experiment = task.experiment
    if not (task.shortcuts or experiment.sets):
        raise UserError(
            "evaluate: this experiment has no cue and no evaluation set, so nothing would be scored. Set "
            "`evaluate: all`, or name a cue under `shortcuts`."
        )
    shortcuts: Sequence[str | None] = [*task.shortcuts] or [None]
    runs: list[_GridRun] = []
    for shortcut, model in product(shortcuts, experiment.models):
        if experiment.is_trained(model):
            runs += _add_trained_runs(task, model, shortcut)
        else:
            runs.append(_add_untrained_run(task, model, shortcut))
    _require_distinct_places(runs)
    return runs


def _place(task: StudyTask, model: StudyModel, shortcut: str | None, **values: Any) -> dict[str, Any]:
    """Return a run's place in the tables. Without a cue it has no ratio, and drawn rows no selection."""
    place = {"source": task.experiment.source, "shortcut": shortcut, "model": model.title} | values
    unused = ["selection", "fraction"] if shortcut and values["ratio"] != NATURAL else []
    if not shortcut:
        unused = ["shortcut", "ratio"]
    return {key: value for key, value in place.items() if key not in unused}


def _add_trained_runs(task: StudyTask, model: StudyModel, shortcut: str | None) -> Iterator[_GridRun]:
    """Add the runs of one model and cue: one for each choice of rows, method, seed and candidate."""
    experiment = task.experiment
    fetched = FetchedModel(task.graph.model(model))
    row_choices = product(experiment.ratios, experiment.selections, experiment.fractions)
    for (ratio, selection, fraction), method, seed in product(
        row_choices, experiment.methods, experiment.seeds
    ):
        builder = TrainingJobs(task, fetched, shortcut, ratio, selection, fraction, seed)
        rows = {"ratio": ratio, "selection": selection, "fraction": fraction}
        place = _place(task, model, shortcut, **rows, method=method, seed=seed)
        for training, options in product(experiment.training.candidates, experiment.candidates(method)):
            settings = model_settings(task, model, shortcut)
            settings |= training_settings(builder, method, options, training)
            jobs = _add_trained_jobs(builder, method, options, training)
            if not builder.cue_rows:
                yield _GridRun(place, settings, jobs)
                continue
            add_optional = CueScores(builder.cue_rows).add_if_possible
            yield _GridRun(
                place, settings, jobs, partial(add_optional, jobs["run"], fetched, jobs.get("repair"))
            )


def _add_trained_jobs(
    builder: TrainingJobs, method: str, options: dict[str, Any], training: Training
) -> dict[str, Job]:
    """Add the jobs that train and measure one candidate of a method. Return them by role."""
    experiment = builder.task.experiment
    is_refit = method_entry(method).refits
    has_choice = experiment.candidate_count(method) > 1
    run = (
        builder.add_run("baseline", {}, training) if is_refit else builder.add_run(method, options, training)
    )
    jobs = {"run": run}
    if builder.training_set:
        jobs["training_set"] = builder.training_set

    if builder.cue_rows:
        cue_scores = CueScores(builder.cue_rows)
        # A refit needs the baseline's states on the views. The baseline asks for them too, so that one job
        # serves both.
        keeps_head_inputs = experiment.has_refits and (is_refit or method == "baseline")
        jobs |= cue_scores.add_for_trained(run, builder.model, builder.has_snapshots, keeps_head_inputs)
        if builder.cue_rows.is_natural:
            jobs["dataset"] = builder.cue_rows.dataset
        if is_refit or has_choice:
            jobs["held_out"] = cue_scores.add_held_out(run, is_refit)
    elif has_choice:
        jobs["held_out"] = builder.add_plain_validation(run)

    set_scores = SetScores(builder.task)
    jobs |= set_scores.add_scores(run, builder.model)
    if is_refit:
        return jobs | _add_refit(builder, method, options, jobs)

    # The PCA figures show the baseline's first seed, for each model and selection.
    is_first = builder.seed == experiment.seeds[0] and builder.fraction == max(experiment.fractions)
    untuned = builder.model if builder.selection == "all" else None
    jobs |= set_scores.add_dynamics(run, builder.model)
    return jobs | _add_optional_analyses(
        builder.task, run, untuned, is_projected=is_first and method == "baseline"
    )


def _add_refit(
    builder: TrainingJobs, method: str, options: dict[str, Any], jobs: dict[str, Job]
) -> dict[str, Job]:
    """Add the jobs that fit a new last layer, and answer the views and each evaluation set with it."""
    variant = Variant(**builder.task.method(method, options).identity)
    head_inputs = {"repair": jobs["final"]}
    for name, states in SetScores(builder.task).add_head_inputs(jobs["run"]).items():
        head_inputs[f"repair:{name}"] = states

    refits = {}
    for role, states in head_inputs.items():
        inputs = {"states_held_out": jobs["held_out"], "states_views": states}
        settings = RepairSettings(states=[job.key for job in inputs.values()], method=variant)
        refits[role] = builder.task.graph.add("repair", f"{builder.drawn_name}-{method}", settings, inputs)
    return refits


def _add_optional_analyses(
    task: StudyTask, weights: FinalWeights, untuned: FetchedModel | None, is_projected: bool
) -> dict[str, Job]:
    """Add the jobs that the keys `project` and `repair` ask for, by role."""
    experiment = task.experiment
    set_scores = SetScores(task)
    jobs = {}
    if experiment.project and is_projected:
        jobs["projection"] = set_scores.add_projection(weights, experiment.project)
        if untuned:
            jobs["untuned_projection"] = set_scores.add_projection(untuned, experiment.project)
    if experiment.repair_sets:
        jobs["few_labels"] = set_scores.add_few_labels(weights)
    return jobs


def _add_untrained_run(task: StudyTask, model: StudyModel, shortcut: str | None) -> _GridRun:
    """Add the jobs that measure a model as it is, and return its run.

    It gets only one seed, since scoring the same weights on other rows would not be a repeat of its training.
    Without a cue, no rows are drawn for it, so it needs no seed at all.
    """
    experiment = task.experiment
    untrained = add_untrained_model(task, model)
    method = EXTERNAL_METHOD if model.finetuned else PROMPTED_METHOD
    if not model.has_head:
        method = FROZEN_METHOD

    jobs: dict[str, Job] = {}
    seed = model.seed
    ratio: float | str | None = model.ratio
    if shortcut:
        seed = experiment.seeds[0] if seed is None else seed
        natural_rows = task.add_training_set("all", 1.0, seed) if NATURAL in experiment.ratios else None
        rows = CueRows(task, shortcut, seed, natural_rows)
        jobs |= CueScores(rows).add_for_untrained(untrained)
        if ratio is None:  # a model that was not fine-tuned has seen no bias
            ratio = rows.measured_ratio() if model.finetuned else rows.neutral_ratio
        if ratio == NATURAL:
            jobs["dataset"] = rows.dataset

    jobs |= SetScores(task).add_scores(untrained.final, untrained.base)
    jobs |= _add_optional_analyses(task, untrained.final, untrained.base, is_projected=True)
    place = _place(
        task, model, shortcut, ratio=ratio, selection="all", fraction=1.0, method=method, seed=seed
    )
    return _GridRun(place, model_settings(task, model, shortcut), jobs)


def _require_distinct_places(runs: Sequence[_GridRun]) -> None:
    """Raise an error if two models that are not trained here would get the same row of the tables."""
    counts = Counter(tuple(run.place.items()) for run in runs if run.place["method"] in UNTRAINED_METHODS)
    for items, count in counts.items():
        place = dict(items)
        if count > 1 and place["method"] == EXTERNAL_METHOD:
            raise UserError(
                f"models: {count} fine-tuned models would appear as '{place['model']}', with the same ratio "
                "and seed. Give each its own `name`, `ratio` or `seed`."
            )
        if count > 1:
            raise UserError(
                f"models: {count} entries would appear as '{place['model']}'. Give each a `name`."
            )
