"""The config keys that apply to one run, by their dotted names, such as "training.learning_rate".

The tables show those in which a study's runs differ. A key that cannot change a run or its measurements is
left out, so that a run which two experiments share has the same settings in both.
"""

from typing import Any

from shortcut_probe.pipeline.config.sections import CDRE_KEYS, LS_KEYS, Training
from shortcut_probe.pipeline.config.study import StudyModel
from shortcut_probe.pipeline.registry import SHORTCUTS
from shortcut_probe.pipeline.runs.task import StudyTask
from shortcut_probe.pipeline.runs.training import TrainingJobs
from shortcut_probe.pipeline.store.planned_runs import RunSettings
from shortcut_probe.training.registry import method_entry


def model_settings(task: StudyTask, model: StudyModel, shortcut: str | None) -> RunSettings:
    """Return the settings of any run: its model, how that reads a text, and how it is measured."""
    experiment = task.experiment
    settings: RunSettings = {"precision": experiment.precision}
    settings |= _dotted("model", model.model_dump(include={"id", "revision", "prompt"}, exclude_none=True))
    settings["tokens.max_length"] = experiment.tokens.max_length
    if task.declared_source.has_pairs:
        settings["tokens.pair_template"] = experiment.tokens.pair_template
    if len(task.declared_source.labels) > 2:
        settings["nli_classes"] = experiment.nli_classes

    sizes = {"eval"}
    probe = {*LS_KEYS, "layers"}
    if experiment.sets:
        settings["tokens.eval_length"] = task.token_settings(for_evaluation=True).max_length
    if shortcut:
        sizes |= {"probe", "track"}
        probe |= CDRE_KEYS
        settings["snapshots.pooling"] = experiment.snapshots.pooling
        settings |= _dotted("intervention", experiment.intervention.model_dump(mode="json"))
    if shortcut in SHORTCUTS:
        settings |= _dotted(shortcut, dict(getattr(experiment, shortcut)))
    settings |= _dotted("sizes", experiment.sizes.model_dump(mode="json", include=sizes))
    return settings | _dotted("probe", experiment.probe.model_dump(include=probe))


def training_settings(
    jobs: TrainingJobs, method: str, options: dict[str, Any], training: Training
) -> RunSettings:
    """Return the further settings of a run that the study trains, with one candidate's `options`."""
    experiment = jobs.task.experiment
    settings = _dotted("training", dict(training))
    section = f"own_methods.{method}" if method in experiment.own_methods else method_entry(method).section
    settings |= _dotted(str(section), options)

    sizes = {"train"}
    if jobs.task.needs[method] == "pool":
        sizes.add("pool")
    if experiment.candidate_count(method) > 1 or method_entry(method).refits:
        sizes.add("validation")
    if experiment.tracked_sets:
        sizes.add("track")
    settings |= _dotted("sizes", experiment.sizes.model_dump(mode="json", include=sizes))

    if jobs.has_snapshots:
        snapshots = experiment.snapshots
        settings |= (
            {"snapshots.every": snapshots.every} if snapshots.every else {"snapshots.count": snapshots.count}
        )
        settings["snapshots.steps"] = jobs.extra_snapshots
    return settings


def _dotted(section: str, values: dict[str, Any]) -> RunSettings:
    return {f"{section}.{key}": value for key, value in values.items()}
