"""What all runs of one experiment share: the labels, the cue, the evaluation sets and the natural rows.

The *task* is the source that an experiment fine-tunes on. A job's *load* is a rough count of its work, for
the estimates of time and memory.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shortcut_probe.data.sources import OWN_SOURCE, SOURCES, Source
from shortcut_probe.errors import UserError, listed
from shortcut_probe.pipeline.config.evaluation_sets import DEFAULT_SETS, EVALUATION_SETS, EvaluationSet
from shortcut_probe.pipeline.config.experiment import Experiment
from shortcut_probe.pipeline.graph import JobGraph
from shortcut_probe.pipeline.job import Job, JobSize
from shortcut_probe.pipeline.keys.origins import Origin
from shortcut_probe.pipeline.own_parts import method_origin
from shortcut_probe.pipeline.settings import EvaluationSetSettings, TokenSettings, TrainingSetSettings
from shortcut_probe.training.registry import extra_labels_needed, method_entry

PAIR_CUE = "lexical_overlap"  # the cue of pairs of texts, if a config needs one and names none
UNKNOWN_ROWS = 10_000  # stands in the estimates for the size of a split that is not known before it is read


@dataclass(frozen=True)
class StudyTask:
    """One experiment's task. Its `add_` methods add jobs to the study's graph."""

    graph: JobGraph
    experiment: Experiment

    @cached_property
    def source(self) -> Source:
        """The task's labels, text columns and sizes. A user's own source is read to find them."""
        name = self.experiment.source
        return SOURCES.get(name) or self.graph.describe_source(name, self.graph.source(name))

    @property
    def declared_source(self) -> Source:
        """What is known of the task without reading it, which for a user's own source is next to nothing."""
        return SOURCES.get(self.experiment.source, OWN_SOURCE)

    @property
    def merges_labels(self) -> bool:
        """Whether the task sets one of a built-in source's three labels against the other two."""
        return len(self.declared_source.labels) > self.experiment.nli_classes

    @property
    def labels(self) -> list[str]:
        """The names of the classes that a model learns."""
        return self.source.task_labels if self.merges_labels else list(self.source.labels)

    def token_settings(self, for_evaluation: bool = False) -> TokenSettings:
        """Return how natural rows become tokens, in training or on the evaluation sets."""
        tokens = self.experiment.tokens
        max_length = (for_evaluation and tokens.eval_length) or tokens.max_length
        return TokenSettings(max_length=max_length, pair_template=tokens.pair_template)

    def load(self, rows: int, states: dict[str, int]) -> JobSize:
        """Return the load of running a model on so many rows. `states` counts those that are stored."""
        return JobSize(rows, rows * self.declared_source.tokens_per_row, states)

    def estimated_rows(self, size: int | None, split: str) -> int:
        """Return the size of a sample or, for None, about how many rows the whole split has."""
        return size or self.source.published_rows.get(split, UNKNOWN_ROWS)

    def method(self, name: str, options: dict[str, Any]) -> Origin:
        """Return what identifies a method with these options. A user's own is loaded and checked for that."""
        own_method = self.experiment.own_methods.get(name)
        if own_method:
            return method_origin(name, own_method.code, options, self.graph.identities)
        return Origin(name, {"name": name, "version": method_entry(name).version, "options": options})

    @cached_property
    def needs(self) -> dict[str, str | None]:
        """The extra labels that each of the methods needs: "pool", "cues", "edits" or None."""
        needs = {}
        for name in self.experiment.methods:
            first_candidate = self.experiment.candidates(name)[0]
            needs[name] = extra_labels_needed(self.method(name, first_candidate).identity)
        return needs

    @cached_property
    def set_aside(self) -> dict[str, int]:
        """The sizes of the pool and of the validation rows. Each is 0 unless some run uses those rows."""
        experiment = self.experiment
        has_choice = any(experiment.candidate_count(method) > 1 for method in experiment.methods)
        return {
            "pool": experiment.sizes.pool if "pool" in self.needs.values() else 0,
            "validation": experiment.sizes.validation if has_choice or experiment.has_refits else 0,
        }

    @cached_property
    def shortcuts(self) -> list[str]:
        """The cues of the experiment's runs. There may be none, if nothing in the config needs one."""
        experiment = self.experiment
        if experiment.shortcuts:
            return experiment.shortcuts
        reasons = [f"the method {name}" for name, needs in self.needs.items() if needs]
        reasons += [f"the metric {name}" for name in experiment.own_metrics]
        if any(map(experiment.is_trained, experiment.models)):
            reasons += [f"the ratio {ratio:g}" for ratio in experiment.drawn_ratios]
        if not reasons:
            return []
        if experiment.shortcuts is None and self.source.has_pairs:
            return [PAIR_CUE]
        raise UserError(
            f"shortcuts: {reasons[0]} needs a cue, and this experiment has none. Name one under `shortcuts`, "
            "such as one of your own `cues`. Without a cue, set `ratios: [natural]`."
        )

    def add_training_set(self, selection: str, fraction: float, seed: int, validation: int = 0) -> Job:
        """Add the job that chooses natural training rows, and beside them this many validation rows."""
        experiment = self.experiment
        if selection != "all" and not self.source.has_pairs:
            raise UserError(
                f"selections: word overlap needs pairs of texts, but each row of {experiment.source} has one "
                "text. Leave that key out."
            )
        source = self.graph.source(experiment.source, ["train"])
        settings = TrainingSetSettings(
            source=source.key,
            rows=experiment.sizes.train,
            labels=self.labels,
            selection=selection,
            fraction=fraction,
            seed=seed,
        )
        if validation:
            settings = settings.model_copy(update={"validation": validation})
        name = f"{experiment.source}-{selection}-f{fraction:g}-s{seed}"
        return self.graph.add("training_set", name, settings, {"source": source})

    def _definition(self, name: str) -> EvaluationSet:
        """Return how the evaluation set of this name is made.

        Besides the built-in sets and the user's challenge sets, two come from the task itself. The source's
        name stands for its validation rows, and "<source>_train" for its training rows.
        """
        if name in self.experiment.challenge_sets:
            return EvaluationSet(name, 1, name, ("train", "validation"))  # all that its file has
        if name in EVALUATION_SETS:
            return EVALUATION_SETS[name]
        split = "validation" if name == self.experiment.source else "train"
        return EvaluationSet(name, 1, self.experiment.source, (split,))

    def add_fetch(self, name: str) -> Job:
        """Add the job that fetches the rows from which the evaluation set of this name is made."""
        if challenge := self.experiment.challenge_sets.get(name):
            return self.graph.challenge_set(name, challenge.source)
        definition = self._definition(name)
        return self.graph.source(definition.source, definition.splits)

    def add_evaluation_set(self, name: str, size: int | None) -> Job:
        """Add the job that makes an evaluation set, or a sample of `size` of its rows."""
        definition = self._definition(name)
        fetch = self.add_fetch(name)
        source = self.graph.describe_source(definition.source, fetch)
        inputs = {"source": fetch}
        task_name = self.experiment.source
        is_users_task = task_name not in SOURCES

        # A setting enters the cache key only if it is given, and built-in sets on built-in tasks need none.
        extra_settings: dict[str, Any] = {}
        if definition.source == task_name:
            if task_name not in DEFAULT_SETS:  # its fetch may hold every split
                extra_settings["split"] = definition.splits[0]
        elif is_users_task or definition.source not in SOURCES:
            extra_settings["labels"] = self._label_mapping(name, source)
            if challenge := self.experiment.challenge_sets.get(name):
                extra_settings["subcase"] = challenge.subcase
            if is_users_task:  # the job drops the rows that are also training rows
                inputs["source_trained"] = self.graph.source(task_name)
                extra_settings["trained"] = inputs["source_trained"].key
        if self.merges_labels:
            extra_settings["labels"] = self._label_mapping(name, source)

        settings = EvaluationSetSettings(
            set=name,
            version=definition.version,
            source=fetch.key,
            suffixes=list(definition.suffixes),
            rows=size,
            **extra_settings,
        )
        available = sum(source.published_rows.get(split, 0) for split in definition.splits) or UNKNOWN_ROWS
        rows = min(size or available, available)
        load = JobSize(rows, rows * source.tokens_per_row)
        return self.graph.add("evaluation_set", name, settings, inputs, load=load)

    def _label_mapping(self, name: str, source: Source) -> dict[str, str]:
        """Return the task's label for each label of the set `name`, or refuse a set that does not fit.

        As in HANS, a set may have a label "non-X", which stands for every label of the task but X.
        """
        from shortcut_probe.data.labels import match_labels  # brings numpy in

        task = self.source
        if source.has_pairs != task.has_pairs:
            raise UserError(
                f"the set {name} has {len(source.text_columns)} text columns, but {task.title} has "
                f"{len(task.text_columns)}. Name its columns under `text`."
            )
        negated = self.labels[:1] if self.merges_labels else [f"non-{label}" for label in task.labels]
        mapping = match_labels(source.labels, [*negated, *task.labels])
        for label in source.labels:
            if label not in mapping:
                raise UserError(
                    f"the set {name} has the label '{label}', but {task.title} has {listed(task.labels)}. "
                    "Spell the set's labels as the task's are spelled."
                )
        if self.merges_labels:
            negative, positive = self.labels
            return {label: positive if ours == positive else negative for label, ours in mapping.items()}
        return mapping
