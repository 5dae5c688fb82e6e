"""What the jobs of one model, cue and seed share, whoever trains the model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shortcut_probe.data.sources import OWN_SOURCE, SOURCES, Source
from shortcut_probe.pipeline.graph import JobGraph, inference
from shortcut_probe.pipeline.job import Job, Load, readable_part
from shortcut_probe.pipeline.keys.origins import Origin
from shortcut_probe.pipeline.own_parts import metric_hashes
from shortcut_probe.pipeline.registry import DESIGNS, PROBE_STAGES, SHORTCUTS, STAGES, VIEWS
from shortcut_probe.pipeline.settings import CheckSettings, Settings

from .config import DatasetSettings, EntanglementExperiment, MetricSettings


@dataclass(frozen=True)
class TaskJobs:
    graph: JobGraph
    experiment: EntanglementExperiment
    source: Job
    model: Job
    shortcut: str
    seed: int

    @cached_property
    def _about(self) -> Source:
        return SOURCES.get(self.experiment.source, OWN_SOURCE)

    @cached_property
    def _cue(self) -> Origin:
        if (name := self.shortcut) not in SHORTCUTS:
            return self.graph.own_shortcut(name, self.source, _draw_sets)
        options = self.experiment.options(name)
        return Origin(name, {"name": name, "version": SHORTCUTS[name].version, "options": options})

    @cached_property
    def _task(self) -> dict[str, Any]:
        return {"source": self.source.key, "labels": self._about.task_labels, "shortcut": self._cue.identity}

    @cached_property
    def _rows_name(self) -> str:
        return f"{self.source.settings['source']}-{self._cue.name}"

    @cached_property
    def _tokenizing(self) -> dict[str, Any]:
        unused = None if self._about.has_pairs else {"pair_template"}
        return {"model": self.model.key, "tokens": self.experiment.tokens.model_dump(exclude=unused)}

    @cached_property
    def _inference(self) -> dict[str, Any]:
        return self._tokenizing | {
            "precision": self.experiment.precision,
            "dataset_version": STAGES["dataset"].version,
        }

    @cached_property
    def _tracked(self) -> dict[str, Any]:
        readings = [
            inference([f"probe_{design}" for design in DESIGNS], "all", self.experiment.snapshots.pooling),
            inference([f"tracked_{view}" for view in VIEWS]),
        ]
        return {
            "probe": self.experiment.sizes.probe,
            "track": self.experiment.sizes.track,
            "readings": readings,
        }

    @cached_property
    def _task_name(self) -> str:
        return f"{readable_part(self.model.key)}-{self._rows_name}"

    def _tracking(self, steps: int) -> Load:
        sizes = self.experiment.sizes
        probed = steps * len(DESIGNS) * sizes.probe
        return self._load(probed + steps * len(VIEWS) * sizes.track, {"all": probed})

    def _load(self, rows: int, states: dict[str, int], snapshots: int = 0) -> Load:
        return Load(rows, rows * self._about.tokens_per_row, states, snapshots)

    def _check(self, inputs: dict[str, Job], **settings: Any) -> Job:
        checked = CheckSettings(**self._task, **self._tokenizing, **settings)
        return self.graph.add(
            "check", self._task_name, checked, inputs | {"source": self.source}, **self._cue.location
        )

    def _measures(self, states: dict[str, Job]) -> dict[str, Job]:
        """What is computed from each one's layers. A role is the measure, a colon and that of the states."""
        experiment, jobs = self.experiment, {}
        hashes = metric_hashes(experiment.own_metrics, experiment.sizes.probe, self.graph.identities)
        for role, job in states.items():
            name, inputs = readable_part(job.key), {"states": job}
            for stage in (stage for stage, entry in PROBE_STAGES.items() if entry.by_layer):
                settings = Settings(states=job.key, **experiment.options(stage))
                jobs[f"{stage}:{role}"] = self.graph.add(stage, name, settings, inputs)
            for metric, code in experiment.own_metrics.items():
                settings = MetricSettings(
                    states=job.key, code=hashes[metric], deep_fraction=experiment.probe.deep_fraction
                )
                jobs[f"{metric}:{role}"] = self.graph.add("own_metric", name, settings, inputs, code=code)
        return jobs


def _draw_sets(source: Any, labels: list[str], values: dict[str, Any]) -> Any:
    """Return the table that a `dataset` job with these settings draws from the source's rows."""
    from .stages import drawn_sets  # brings polars in

    settings = DatasetSettings(**values)
    sets, _ = drawn_sets(source, labels, settings.shortcut, settings)
    return sets
