"""What the jobs of one model, cue and seed have in common, whether or not the study trains the model.

`jobs.py` has a subclass for each case. A job's cache key is a hash of its settings, so the properties that
end in `_settings` are parts of keys. A job's *load* is a rough count of its work, for the estimates.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shortcut_probe.data.sources import OWN_SOURCE, SOURCES, Source
from shortcut_probe.pipeline.graph import JobGraph, reading_settings
from shortcut_probe.pipeline.job import Job, JobSize, readable_part
from shortcut_probe.pipeline.keys.origins import Origin
from shortcut_probe.pipeline.own_parts import metric_hashes
from shortcut_probe.pipeline.registry import DESIGNS, PROBE_STAGES, SHORTCUTS, STAGES, VIEWS
from shortcut_probe.pipeline.settings import (
    CheckSettings,
    DatasetSettings,
    ExtractSettings,
    MetricSettings,
    Settings,
)

from .config import EntanglementExperiment


@dataclass(frozen=True)
class TaskJobs:
    """Adds the jobs of one model, cue and seed to a study's graph."""

    graph: JobGraph
    experiment: EntanglementExperiment
    source: Job  # fetches the data set
    model: Job  # fetches the weights
    shortcut: str
    seed: int

    @cached_property
    def source_entry(self) -> Source:
        """What the registry says of the data set, such as its labels and its typical length."""
        return SOURCES.get(self.experiment.source, OWN_SOURCE)

    @cached_property
    def cue(self) -> Origin:
        """The cue's identity, which goes into keys, and for a user's own cue also its location."""
        name = self.shortcut
        if name not in SHORTCUTS:
            return self.graph.own_shortcut(name, self.source, _draw_sets)
        options = self.experiment.options(name)
        return Origin(name, {"name": name, "version": SHORTCUTS[name].version, "options": options})

    @cached_property
    def task_name(self) -> str:
        """The source and the cue, for the readable part of a job's key."""
        return f"{self.source.settings['source']}-{self.cue.name}"

    @cached_property
    def model_task_name(self) -> str:
        """The model, the source and the cue, for the readable part of a job's key."""
        return f"{readable_part(self.model.key)}-{self.task_name}"

    @cached_property
    def task_settings(self) -> dict[str, Any]:
        """The settings that identify the data set, its labels and the cue."""
        labels = self.source_entry.task_labels
        return {"source": self.source.key, "labels": labels, "shortcut": self.cue.identity}

    @cached_property
    def token_settings(self) -> dict[str, Any]:
        """The settings that turn texts into tokens. The template for pairs counts only if there are pairs."""
        unused = None if self.source_entry.has_pairs else {"pair_template"}
        return {"model": self.model.key, "tokens": self.experiment.tokens.model_dump(exclude=unused)}

    @cached_property
    def model_settings(self) -> dict[str, Any]:
        """The settings of every job that runs the model on drawn rows.

        Such a job's key does not hold the dataset's key, so it holds the version of the code that draws rows.
        """
        return self.token_settings | {
            "precision": self.experiment.precision,
            "dataset_version": STAGES["dataset"].version,
        }

    @cached_property
    def tracking_settings(self) -> dict[str, Any]:
        """What is kept of each snapshot: every layer's states of the probe rows, and answers on the views."""
        sizes = self.experiment.sizes
        readings = [
            reading_settings(
                [f"probe_{design}" for design in DESIGNS], "all", self.experiment.snapshots.pooling
            ),
            reading_settings([f"tracked_{view}" for view in VIEWS]),
        ]
        return {"probe": sizes.probe, "track": sizes.track, "readings": readings}

    def tracking_load(self, snapshots: int) -> JobSize:
        """Return the load of reading this many snapshots as `tracking_settings` says."""
        sizes = self.experiment.sizes
        probe_rows = snapshots * len(DESIGNS) * sizes.probe
        tracked_rows = snapshots * len(VIEWS) * sizes.track
        return self.load(probe_rows + tracked_rows, {"all": probe_rows})

    def load(self, rows: int, states: dict[str, int]) -> JobSize:
        """Return the load of running the model on so many rows. `states` counts those that are stored."""
        return JobSize(rows, rows * self.source_entry.tokens_per_row, states)

    def add_check(self, model_inputs: dict[str, Job], **extra_settings: Any) -> Job:
        """Add the job that checks, before any long work, that the model loads and can see the cue."""
        settings = CheckSettings(**self.task_settings, **self.token_settings, **extra_settings)
        inputs = model_inputs | {"source": self.source}
        return self.graph.add("check", self.model_task_name, settings, inputs, **self.cue.location)

    def add_dataset(self, name_ending: str, **extra_settings: Any) -> Job:
        """Add the job that draws this seed's sets of rows."""
        settings = DatasetSettings(seed=self.seed, **self.task_settings, **extra_settings)
        name = f"{self.task_name}-{name_ending}"
        return self.graph.add("dataset", name, settings, {"source": self.source}, **self.cue.location)

    def add_fetched_extraction(self, inputs: dict[str, Job], load: JobSize, **extra_settings: Any) -> Job:
        """Add a job that runs the model with its weights as they were fetched."""
        settings = ExtractSettings(
            seed=self.seed, **self.task_settings, **self.model_settings, **extra_settings
        )
        name = f"{self.model_task_name}-s{self.seed}"
        return self.graph.add("extract_pretrained", name, settings, inputs, load=load)

    def add_measures(self, extractions: dict[str, Job]) -> dict[str, Job]:
        """Add the jobs that measure CDRE and the user's own metrics on the states of these extractions.

        Both dicts are by role. CDRE of the extraction "snapshots" gets the role "probe:snapshots".
        """
        experiment = self.experiment
        hashes = metric_hashes(experiment.own_metrics, experiment.sizes.probe, self.graph.identities)
        layer_stages = [stage for stage, entry in PROBE_STAGES.items() if entry.by_layer]
        jobs = {}
        for role, extraction in extractions.items():
            name = readable_part(extraction.key)
            inputs = {"states": extraction}
            for stage in layer_stages:
                settings = Settings(states=extraction.key, **experiment.options(stage))
                jobs[f"{stage}:{role}"] = self.graph.add(stage, name, settings, inputs)
            for metric, code in experiment.own_metrics.items():
                settings = MetricSettings(
                    states=extraction.key, code=hashes[metric], deep_fraction=experiment.probe.deep_fraction
                )
                jobs[f"{metric}:{role}"] = self.graph.add("own_metric", name, settings, inputs, code=code)
        return jobs


def _draw_sets(source: Any, labels: list[str], values: dict[str, Any]) -> Any:
    """Return the table that a `dataset` job with these settings draws from the source's rows."""
    from shortcut_probe.pipeline.rows.dataset import draw_sets  # a dry run should not load polars

    settings = DatasetSettings(**values)
    sets, _ = draw_sets(source, labels, settings.shortcut, settings)
    return sets
