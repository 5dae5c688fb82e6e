"""Plan the jobs that make a separability study's evaluation sets, from built-in sources or a user's files.

The *task* is the source that an experiment fine-tunes on. `jobs.py` builds on this to plan the models' jobs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shortcut_probe.data.sources import SOURCES, Source
from shortcut_probe.errors import UserError, listed
from shortcut_probe.pipeline.graph import JobGraph
from shortcut_probe.pipeline.job import Job, JobSize
from shortcut_probe.pipeline.settings import EvaluationSetSettings

from .config import EVALUATION_SETS, EvaluationSet, SeparabilityExperiment


@dataclass(frozen=True)
class SetJobs:
    """Adds the jobs for one experiment's evaluation sets to the study's graph."""

    graph: JobGraph
    experiment: SeparabilityExperiment

    @cached_property
    def task(self) -> Source:
        """The task's labels, text columns and sizes. A user's own source is read to find them."""
        name = self.experiment.source
        task = SOURCES.get(name) or self.graph.describe_source(name, self.graph.source(name))
        if self.experiment.selections != ["all"] and not task.has_pairs:
            raise UserError(
                f"selections: word overlap needs pairs of texts, but each row of {name} has one text. Leave "
                "that key out."
            )
        return task

    def _definition(self, name: str) -> EvaluationSet:
        """Return how the set of this name is made.

        Besides the built-in sets and the user's challenge sets, two come from the task itself. The name of a
        user's own source stands for its validation rows, and "<source>_train" for the training rows.
        """
        if name in self.experiment.challenge_sets:
            return EvaluationSet(name, 1, name, ("train", "validation"))  # all that its file has
        if name in EVALUATION_SETS:
            return EVALUATION_SETS[name]
        split = "validation" if name == self.experiment.source else "train"
        return EvaluationSet(name, 1, self.experiment.source, (split,))

    def add_fetch(self, name: str) -> Job:
        """Add the job that fetches the rows from which the set of this name is made."""
        if challenge := self.experiment.challenge_sets.get(name):
            return self.graph.challenge_set(name, challenge.source)
        definition = self._definition(name)
        return self.graph.source(definition.source, definition.splits)

    def add_evaluation_set(self, name: str, size: int | None) -> Job:
        """Add the job that makes a set, or a sample of `size` of its rows."""
        definition = self._definition(name)
        fetch = self.add_fetch(name)
        source = self.graph.describe_source(definition.source, fetch)
        inputs = {"source": fetch}
        task_name = self.experiment.source
        is_users_task = task_name not in SOURCES

        # A setting enters the cache key only if it is given, and built-in sets on built-in tasks need none.
        extra_settings: dict[str, Any] = {}
        if definition.source == task_name:
            if is_users_task:
                extra_settings["split"] = definition.splits[0]
        elif is_users_task or definition.source not in SOURCES:
            extra_settings["labels"] = self._label_mapping(name, source)
            if challenge := self.experiment.challenge_sets.get(name):
                extra_settings["subcase"] = challenge.subcase
            if is_users_task:  # the job drops the rows that are also training rows
                inputs["source_trained"] = self.graph.source(task_name)
                extra_settings["trained"] = inputs["source_trained"].key
        settings = EvaluationSetSettings(
            set=name,
            version=definition.version,
            source=fetch.key,
            suffixes=list(definition.suffixes),
            rows=size,
            **extra_settings,
        )

        available = sum(source.published_rows.get(split, 0) for split in definition.splits)
        rows = min(size or available, available)
        load = JobSize(rows, rows * source.tokens_per_row)
        return self.graph.add("evaluation_set", name, settings, inputs, load=load)

    def _label_mapping(self, name: str, source: Source) -> dict[str, str]:
        """Return the task's label for each label of the set `name`, or refuse a set that does not fit.

        As in HANS, a set may have a label "non-X", which stands for every label of the task but X.
        """
        from shortcut_probe.data.labels import match_labels  # brings numpy in

        task = self.task
        if source.has_pairs != task.has_pairs:
            raise UserError(
                f"the set {name} has {len(source.text_columns)} text columns, but {task.title} has "
                f"{len(task.text_columns)}. Name its columns under `text`."
            )
        negated = [f"non-{label}" for label in task.labels]
        mapping = match_labels(source.labels, [*negated, *task.labels])
        for label in source.labels:
            if label not in mapping:
                raise UserError(
                    f"the set {name} has the label '{label}', but {task.title} has {listed(task.labels)}. "
                    "Spell the set's labels as the task's are spelled."
                )
        return mapping
