"""The jobs that make the evaluation sets, from built-in sources or the user's files."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shortcut_probe.data.sources import SOURCES, Source
from shortcut_probe.errors import UserError, listed
from shortcut_probe.pipeline.graph import JobGraph
from shortcut_probe.pipeline.job import Job, Load

from .config import EVALUATION_SETS, EvaluationSet, EvaluationSetSettings, SeparabilityExperiment


@dataclass(frozen=True)
class SetJobs:
    graph: JobGraph
    experiment: SeparabilityExperiment

    @cached_property
    def _task(self) -> Source:
        name = self.experiment.source
        task = SOURCES.get(name) or self.graph.about(name, self.graph.source(name))
        if self.experiment.selections != ["all"] and not task.has_pairs:
            raise UserError(
                f"selections: word overlap needs pairs, but {name} has one text. Leave that key out."
            )
        return task

    def _entry(self, name: str) -> EvaluationSet:
        source = self.experiment.source
        if name in self.experiment.challenge_sets:
            return EvaluationSet(name, 1, name, ("train", "validation"))  # all that its file has
        return EVALUATION_SETS.get(name) or EvaluationSet(
            name, 1, source, ("validation" if name == source else "train",)
        )

    def _source_of(self, name: str) -> Job:
        if challenge := self.experiment.challenge_sets.get(name):
            return self.graph.challenge_set(name, challenge.source)
        return self.graph.source(self._entry(name).source, self._entry(name).splits)

    def _evaluation_set(self, name: str, size: int | None) -> Job:
        entry, source, task = self._entry(name), self._source_of(name), self.experiment.source
        about, inputs = self.graph.about(entry.source, source), {"source": source}
        own: dict[str, Any] = {}
        if entry.source == task:
            own = {} if task in SOURCES else {"split": entry.splits[0]}
        elif entry.source not in SOURCES or task not in SOURCES:
            own = {"labels": self._task_labels(name, about)}
            if challenge := self.experiment.challenge_sets.get(name):
                own["subcase"] = challenge.subcase
            if task not in SOURCES:
                inputs["source_trained"] = self.graph.source(task)
                own["trained"] = inputs["source_trained"].key
        settings = EvaluationSetSettings(
            set=name,
            version=entry.version,
            source=source.key,
            suffixes=list(entry.suffixes),
            rows=size,
            **own,
        )
        published = sum(about.published_rows.get(split, 0) for split in entry.splits)
        cost = Load(rows := min(size or published, published), rows * about.tokens_per_row)
        return self.graph.add("evaluation_set", name, settings, inputs, load=cost)

    def _task_labels(self, name: str, about: Source) -> dict[str, str]:
        """For each label of a set, the task's. As in HANS, non-X stands for every label but X."""
        from shortcut_probe.data.labels import match_labels  # brings numpy in

        task = self._task
        if about.has_pairs != task.has_pairs:
            raise UserError(
                f"the set {name} has {len(about.text_columns)} text columns, but {task.title} has "
                f"{len(task.text_columns)}. Name its columns under `text`."
            )
        found = match_labels(about.labels, [*(f"non-{label}" for label in task.labels), *task.labels])
        if unknown := [label for label in about.labels if label not in found]:
            raise UserError(
                f"the set {name} has the label '{unknown[0]}', but {task.title} has {listed(task.labels)}. "
                "Spell them alike."
            )
        return found
