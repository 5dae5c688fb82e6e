"""The graph of a study's jobs, which `runs/` builds by adding one job after another.

Each job has a *key*, which is a hash of its settings. Two runs that need the same job, such as the same
download, therefore get one job. A job refers to its inputs by *role*, such as "model", "dataset" or "run".
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from shortcut_probe.data.sources import SOURCES, Source
from shortcut_probe.errors import UserError
from shortcut_probe.files import Fingerprints
from shortcut_probe.pipeline.config.own import OwnSource
from shortcut_probe.pipeline.config.study import Model, Study
from shortcut_probe.pipeline.job import Context, Job, make_key
from shortcut_probe.pipeline.keys.identities import Identities
from shortcut_probe.pipeline.keys.origins import (
    FINGERPRINTS_FILE,
    DrawSets,
    Origin,
    built_in_source_origin,
    model_origin,
    own_cue_origin,
    own_source_origin,
    random_model_origin,
)
from shortcut_probe.pipeline.settings import FetchSettings, Settings


class JobGraph:
    """The jobs of one study, by stage and key.

    `saved_identities` is empty, except when a job on a cluster plans again from the study's saved config.
    It then holds what the first planning learnt about the user's files and code.
    """

    def __init__(self, study: Study, saved_identities: Mapping[str, Any]) -> None:
        self.study = study
        self.cache = study.results_dir / "cache"
        self.jobs: dict[tuple[str, str], Job] = {}
        self.fingerprints = Fingerprints(self.cache / FINGERPRINTS_FILE)
        self.identities = Identities(self.cache, saved_identities)
        self._model_keys_by_title: dict[str, str] = {}

    def add(
        self,
        stage: str,
        name: str,
        settings: Settings,
        inputs: Mapping[str, Job] | None = None,
        **context: Any,
    ) -> Job:
        """Add a job and return it. If the graph has a job with the same key already, return that one.

        `settings` make the key, so they must hold all that decides the result, and `name` is the key's
        readable start. `context` gives fields of `Context`, which must not change the result.
        """
        values = settings.model_dump()
        inputs = inputs or {}
        key = make_key(stage, name, values)
        if (stage, key) in self.jobs:
            return self.jobs[stage, key]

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
        if "precision" in values:  # the job runs a model
            context |= {"token_budget": self.study.token_budget, "keep": self.study.keep}

        input_folders = {role: job.folder for role, job in inputs.items()}
        job = Job(stage, key, str(self.cache / stage / key), values, input_folders, Context(**context))
        if "run" in inputs:
            inputs["run"].context.extractions.append(job)
        self.jobs[stage, key] = job
        return job

    def source(self, name: str, splits: Sequence[str] | None = None) -> Job:
        """Add the job that fetches a data set. `splits` applies only to a built-in one."""
        if name in self.study.sources:
            origin = own_source_origin(name, self.study.sources[name], self.identities)
        else:
            origin = built_in_source_origin(name, splits, self.study, self.fingerprints)
        return self._add_fetch("fetch_data", origin)

    def challenge_set(self, name: str, source: OwnSource) -> Job:
        """Add the job that reads one of the user's `challenge_sets`."""
        origin = own_source_origin(name, source, self.identities, "challenge_sets")
        return self._add_fetch("fetch_data", origin)

    def describe_source(self, name: str, fetch: Job) -> Source:
        """Return a source's labels, text columns and row counts. A user's own source is read for them."""
        if not fetch.context.source:
            return SOURCES[name]
        from shortcut_probe.pipeline.keys.own_content import source_shape  # imports polars

        source = OwnSource(**fetch.context.source)
        shape = self.identities.compute_once(f"shape of {fetch.key}", source_shape, name, source)
        return Source(name, **json.loads(shape))

    def require_unseen_rows(self, source: str, model: Model) -> None:
        """Refuse to score a model that was tuned elsewhere on a user's source that has only training rows."""
        if source in self.study.sources and not self.study.sources[source].validation:
            raise UserError(
                f"sources.{source}: {model.id} may have been trained on any row of `train`, so none can be "
                "set aside to score it. Name rows that it has not seen as `validation`."
            )

    def own_shortcut(self, name: str, source: Job, draw_sets: DrawSets) -> Origin:
        """Identify a user's cue. `draw_sets` serves to recognise it in the cache of an earlier release."""
        return own_cue_origin(name, self.study.cues[name], source, self.identities, draw_sets)

    def model(self, model: Model, in_tables: bool = True) -> Job:
        """Add the job that fetches a model. A model that is named in the tables needs a title of its own."""
        if self.study.random_weights:
            origin = random_model_origin(model)
        else:
            origin = model_origin(model, self.fingerprints, self.identities)
        job = self._add_fetch("fetch_model", origin)
        if in_tables and self._model_keys_by_title.setdefault(model.title, job.key) != job.key:
            raise UserError(
                f"models: two different models would both appear as '{model.title}' in the tables. "
                f"Give one a name: {{id: {model.id}, name: another-name}}."
            )
        return job

    def _add_fetch(self, stage: str, origin: Origin) -> Job:
        return self.add(stage, origin.name, FetchSettings(**origin.identity), **origin.location)


def job_references(jobs: Mapping[str, Job]) -> dict[str, str]:
    """Return each role's job as "stage/key", which is how a planned run lists its jobs."""
    return {role: f"{job.stage}/{job.key}" for role, job in jobs.items()}


def reading_settings(
    sets: Sequence[str], layers: str = "none", pooling: str = "mean", role: str = "dataset"
) -> dict[str, Any]:
    """Return one entry of `ExtractSettings.readings`: run the model on these sets of the input `role`.

    `layers` says whose hidden states are stored. With "none", only the predictions are.
    """
    return {"input": role, "sets": list(sets), "layers": layers, "pooling": pooling}
