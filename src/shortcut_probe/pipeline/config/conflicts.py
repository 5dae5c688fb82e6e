"""Find the keys of an experiment that are each valid, but cannot work together.

Each function yields messages that name the keys and the fix. What depends on a user's files or code is
checked later, as the runs are planned.
"""

import math
from collections.abc import Iterator
from itertools import chain

from shortcut_probe.data.sources import SOURCES, source_title
from shortcut_probe.errors import suggest
from shortcut_probe.pipeline.config.evaluation_sets import EVALUATION_SETS, ordinary_sets
from shortcut_probe.pipeline.config.experiment import Experiment
from shortcut_probe.pipeline.config.sections import FewLabelsKeys
from shortcut_probe.pipeline.registry import NATURAL, SHORTCUTS
from shortcut_probe.training.registry import METHODS

MIN_REGULARISED_BATCH = 3  # rows. The penalty is a correlation, which is always 1 or -1 over two.
PROBE_GROUPS = 4  # two values of the label, times two of the shortcut


def first_conflict(experiment: Experiment) -> str | None:
    """Return the message for the first keys that do not fit together, or None if all do."""
    checks = (_of_source, _of_methods, _of_untrained_models, _of_rows, _of_sets, _of_repair)
    return next(chain.from_iterable(check(experiment) for check in checks), None)


def _of_source(experiment: Experiment) -> Iterator[str]:
    """Refuse a built-in source that has no training rows, or lacks what a built-in cue needs."""
    source = SOURCES.get(experiment.source)
    if not source:  # a user's own source is checked once it has been read
        return
    if not source.positive:
        usable = ", ".join(name for name, entry in SOURCES.items() if entry.positive)
        yield (
            f"the source {experiment.source} is only for evaluation, through `evaluate`. As `source`, choose "
            f"from: {usable}, or your own `sources`."
        )
    for shortcut in experiment.shortcuts or []:
        if shortcut in SHORTCUTS and SHORTCUTS[shortcut].needs_pairs and not source.has_pairs:
            yield (
                f"the shortcut {shortcut} compares two texts, but the source {experiment.source} has one. "
                "Use `source: mnli`, or another shortcut."
            )


def _of_methods(experiment: Experiment) -> Iterator[str]:
    """Refuse an unknown method, and settings under which the regulariser or CDRE's probes cannot work."""
    known_methods = [*METHODS, *experiment.own_methods]
    for method in experiment.methods:
        if method not in known_methods:
            yield f"methods: there is no method '{method}'. {suggest(method, known_methods)}"
    if experiment.regularises and experiment.training.batch_size < MIN_REGULARISED_BATCH:
        yield (
            "the regulariser is a correlation over a batch. "
            f"Set training.batch_size to {MIN_REGULARISED_BATCH} or more."
        )
    if math.ceil(experiment.sizes.probe * experiment.probe.test_fraction) < PROBE_GROUPS:
        yield (
            "the probes' held-out split needs a row from each of the four groups of label and shortcut. "
            "Raise sizes.probe or probe.test_fraction."
        )


def _of_untrained_models(experiment: Experiment) -> Iterator[str]:
    """Refuse a key about training in an experiment with a model that is not trained."""
    is_changed = {
        "methods": experiment.methods != ["baseline"],
        "selections": experiment.selections != ["all"],
        "fractions": experiment.fractions != [1],
        "snapshots.every": experiment.snapshots.every,
        "snapshots.sets": experiment.snapshots.sets,
    }
    changed_keys = [key for key, value in is_changed.items() if value]
    for model in experiment.models:
        if experiment.is_trained(model) or not changed_keys:
            continue
        if model.finetuned:
            reason = "is fine-tuned already"
        elif model.has_head:
            reason = "answers a prompt and is not trained"
        else:
            reason = "is frozen by `training.epochs: 0`"
        yield (
            f"{model.id} {reason}, so {changed_keys[0]} cannot apply to it. Give it an experiment of its "
            f"own, without that key or with its default."
        )


def _of_rows(experiment: Experiment) -> Iterator[str]:
    """Refuse keys for natural training rows beside a ratio to draw, and the reverse."""
    is_training = any(map(experiment.is_trained, experiment.models))
    if is_training and experiment.drawn_ratios:
        ratio = f"a ratio such as {experiment.drawn_ratios[0]:g}"
        if experiment.sizes.train is None:
            yield (
                f"sizes.train is `all`, but {ratio} needs a number of rows to draw. Give sizes.train a "
                f"number, or set `ratios: [{NATURAL}]` to train on the rows as they are."
            )
        if experiment.selections != ["all"] or experiment.fractions != [1]:
            yield (
                f"selections and fractions choose among the rows as they are, and {ratio} draws its own. "
                f"Set `ratios: [{NATURAL}]`, or leave those keys out."
            )
    for shortcut in experiment.shortcuts or []:
        removes_cue = shortcut in SHORTCUTS and experiment.options(shortcut).get("remove_first")
        if removes_cue and NATURAL in experiment.ratios:
            yield (
                f"{shortcut}.remove_first changes the training rows, so their ratio cannot be {NATURAL}. To "
                "study the cue as your rows have it, define it under `cues`."
            )
    if experiment.snapshots.sets and not experiment.snapshots.are_asked_for:
        yield "snapshots.sets is set, but no snapshots are taken. Set snapshots.every."


def _of_sets(experiment: Experiment) -> Iterator[str]:
    """Refuse an evaluation set that is unknown, or that does not suit the source."""
    source = experiment.source
    is_built_in = source in SOURCES
    is_also_a_set = source in EVALUATION_SETS or source in experiment.challenge_sets
    if experiment.named_sets and is_also_a_set and not is_built_in:
        yield f"'{source}' names both a source and an evaluation set. Give your source another name."
    for name in experiment.named_sets:
        if name in experiment.usable_sets:
            continue
        if name not in EVALUATION_SETS:
            yield f"there is no evaluation set '{name}'. {suggest(name, experiment.usable_sets)}"
        elif is_built_in:  # the labels of a user's own source are compared with the set's once it is read
            yield (
                f"a model of {source_title(source)} cannot answer the set {name}, which has other labels. "
                f"Choose from: {', '.join(experiment.usable_sets)}."
            )


def _of_repair(experiment: Experiment) -> Iterator[str]:
    """Refuse a few-label refit that lacks a challenge set or an ordinary set."""
    repair = experiment.repair
    ordinary = ordinary_sets(experiment.source)
    if repair != FewLabelsKeys() and not repair.challenge:
        yield "`repair` has keys, but no set to repair. Set repair.challenge, for example to hans."
    if experiment.repair_sets and experiment.repair_sets["ordinary"] not in ordinary:
        yield f"repair.ordinary must be like the training rows. Choose from: {', '.join(ordinary)}."
    if repair.challenge in ordinary:
        yield f"repair.challenge is {repair.challenge}, which is like the training rows. Choose another set."
