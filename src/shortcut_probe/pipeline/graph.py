"""The jobs of a study, as its analysis adds them. A job that is added twice exists once."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from shortcut_probe.data.sources import SOURCES, Source
from shortcut_probe.errors import UserError
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.pipeline.config.own import OwnSource
from shortcut_probe.pipeline.config.study import Model, Study
from shortcut_probe.pipeline.job import Context, Job, make_key
from shortcut_probe.pipeline.keys.identities import Identities
from shortcut_probe.pipeline.keys.origins import (
    MEMO,
    DrawSets,
    Origin,
    data_origin,
    model_origin,
    own_cue,
    own_origin,
    random_origin,
)
from shortcut_probe.pipeline.settings import FetchSettings, Settings


class JobGraph:
    def __init__(self, study: Study, snapshot: Mapping[str, Any]) -> None:
        self.study = study
        self.cache = study.results_dir / "cache"
        self.jobs: dict[tuple[str, str], Job] = {}
        self.fingerprints = Fingerprints(self.cache / MEMO)
        self.identities = Identities(self.cache, snapshot)
        self._models_by_title: dict[str, str] = {}

    def add(
        self,
        stage: str,
        name: str,
        settings: Settings,
        inputs: Mapping[str, Job] | None = None,
        **context: Any,
    ) -> Job:
        """`settings` make the key, and `context` must not change the result."""
        values, inputs = settings.model_dump(), inputs or {}
        key = make_key(stage, name, values)
        if "model" in inputs:
            fetch = inputs["model"].context
            context |= {"model_folder": fetch.folder, "content": fetch.content}
            context["allow_pickle"] = self.study.allow_pickle
        if "model_base" in inputs:
            context["base_folder"] = inputs["model_base"].context.folder
        if stage == "finetune":
            context |= {"work": str(self.cache / "work"), "processes": self.study.gpus_per_run}
            context |= self.study.model_dump(
                include={"save_every_minutes", "gradient_checkpointing", "log_with"}
            )
        if "precision" in values:
            context |= {"token_budget": self.study.token_budget, "keep": self.study.keep}
        folders = {role: job.folder for role, job in inputs.items()}
        job = Job(stage, key, str(self.cache / stage / key), values, folders, Context(**context))
        if "run" in inputs and (stage, key) not in self.jobs:
            inputs["run"].context.extractions.append(job)
        return self.jobs.setdefault((stage, key), job)

    def source(self, name: str, splits: Sequence[str] | None = None) -> Job:
        if name in self.study.sources:
            return self._fetch("fetch_data", own_origin(name, self.study.sources[name], self.identities))
        return self._fetch("fetch_data", data_origin(name, splits, self.study, self.fingerprints))

    def challenge_set(self, name: str, keys: OwnSource) -> Job:
        return self._fetch("fetch_data", own_origin(name, keys, self.identities, "challenge_sets"))

    def about(self, name: str, source: Job) -> Source:
        """A user's own is read to find out."""
        if not source.context.source:
            return SOURCES[name]
        from shortcut_probe.pipeline.keys.own_content import source_shape  # brings polars in

        keys = OwnSource(**source.context.source)
        shape = self.identities.content(f"shape of {source.key}", lambda: source_shape(name, keys))
        return Source(name, **json.loads(shape))

    def require_unseen_rows(self, source: str, model: Model) -> None:
        if source in self.study.sources and not self.study.sources[source].validation:
            raise UserError(
                f"sources.{source}: {model.id} may have been trained on any row of `train`, so none can be "
                "set aside to score it. Name rows that it has not seen as `validation`."
            )

    def own_shortcut(self, name: str, source: Job, draw_sets: DrawSets) -> Origin:
        """Identify a user's cue. `draw_sets` serves to recognise it in the cache of an earlier release."""
        return own_cue(name, self.study.cues[name], source, self.identities, draw_sets)

    def model(self, model: Model, in_tables: bool = True) -> Job:
        origin = (
            random_origin(model)
            if self.study.random_weights
            else model_origin(model, self.fingerprints, self.identities)
        )
        job = self._fetch("fetch_model", origin)
        if in_tables and self._models_by_title.setdefault(model.title, job.key) != job.key:
            raise UserError(
                f"models: two different models would both appear as '{model.title}' in the tables. "
                f"Give one a name: {{id: {model.id}, name: another-name}}."
            )
        return job

    def _fetch(self, stage: str, origin: Origin) -> Job:
        return self.add(stage, origin.name, FetchSettings(**origin.identity), **origin.location)


def named(jobs: Mapping[str, Job]) -> dict[str, str]:
    return {role: f"{job.stage}/{job.key}" for role, job in jobs.items()}


def inference(
    sets: Sequence[str], layers: str = "none", pooling: str = "mean", role: str = "dataset"
) -> dict[str, Any]:
    """What an extraction keeps of some sets of its input `role`."""
    return {"input": role, "sets": list(sets), "layers": layers, "pooling": pooling}
