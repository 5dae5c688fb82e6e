"""From a raw config to every job of its study, with one plain message for whatever is wrong in the config."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from shortcut_probe.errors import UserError, shortened, suggest
from shortcut_probe.files import write_json
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.pipeline.analysis import figure_files, load_analysis, style_settings
from shortcut_probe.pipeline.config.files import require_small
from shortcut_probe.pipeline.config.schema import MAX_RUNS, Section
from shortcut_probe.pipeline.config.study import Experiment, Study
from shortcut_probe.pipeline.graph import JobGraph
from shortcut_probe.pipeline.job import Context, Job, job_file, make_key
from shortcut_probe.pipeline.keys.identities import SNAPSHOT
from shortcut_probe.pipeline.registry import ANALYSES, STAGES
from shortcut_probe.pipeline.settings import ReportSettings
from shortcut_probe.pipeline.store.manifest import MANIFEST

Schema = TypeVar("Schema", bound=Section)


def read_config(config: Mapping[str, Any]) -> tuple[Study, dict[str, Experiment]]:
    """Each experiment starts from the top level's values, and overrides some."""
    require_small(dict(config))
    study = _parse(Study, {key: value for key, value in config.items() if key in Study.model_fields}, ())
    schema = load_analysis(study.analysis).schema
    shared = {key: value for key, value in config.items() if key not in Study.model_fields}
    for key in shared:
        if key not in schema.model_fields:
            owners = [name for name in ANALYSES if key in load_analysis(name).schema.model_fields]
            choices = suggest(str(key), [*Study.model_fields, *schema.model_fields])
            fix = f"It belongs to `analysis: {owners[0]}`." if owners else choices
            raise UserError(f"there is no key '{key}'. {fix}")
    own = {"source": study.sources, "shortcut": study.cues}
    _parse(schema, shared, (), own)
    experiments, runs = {}, 0
    for name, overrides in (study.experiments or {"main": None}).items():
        experiment = _parse(schema, _merge(shared, overrides or {}), ("experiments", name), own)
        if (runs := runs + experiment.run_count) > MAX_RUNS:
            raise UserError(
                f"this study has {runs:,} runs or more, and the limit is {MAX_RUNS:,}. List fewer seeds, "
                "ratios, models or settings, or split it into several studies."
            )
        if conflict := experiment.conflict():
            raise UserError(f"experiments.{name}: {conflict}" if study.experiments else conflict)
        experiments[name] = experiment
    return study, experiments


def _merge(shared: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Sections merge key by key; anything else is replaced."""
    merged = shared | overrides
    for key, value in overrides.items():
        if key != "models" and isinstance(shared.get(key), dict) and isinstance(value, dict | None):
            merged[key] = _merge(shared[key], value or {})
    return merged


def _parse(schema: type[Schema], values: dict[str, Any], parents: tuple[str, ...], own: Any = None) -> Schema:
    try:
        return schema.model_validate(values, context=own)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            key = ".".join(
                part for part in (*parents, *problem["loc"]) if isinstance(part, str) and part != "[key]"
            )
            if problem["type"] == "value_error":
                cause = str(problem["ctx"]["error"])
            elif problem["type"] == "missing":
                cause = "this key is required."
            elif problem["type"] == "model_type":
                cause = f"expected indented `key: value` lines, not {shortened(repr(problem['input']))}."
            else:
                cause = f"{problem['msg']} (found {shortened(repr(problem['input']))})."
            lines.append(f"{key}: {cause}" if key else cause)
        raise UserError("\n".join(lines)) from None


class Plan:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = {key: value for key, value in config.items() if key != SNAPSHOT}
        self.study, experiments = read_config(self._config)
        self.analysis = load_analysis(self.study.analysis)
        self.results = self.study.results_dir
        self.folder = self.results / self.study.name
        graph = JobGraph(self.study, config.get(SNAPSHOT, {}))
        self.runs = [
            {"experiment": name} | run
            for name, experiment in experiments.items()
            for run in self.analysis.add_runs(graph, experiment)
        ]
        self._jobs, self._fingerprints = graph.jobs, graph.fingerprints
        self._identities = graph.identities
        self.table_names = self.analysis.table_names(self.runs)
        self.figure_names = self.analysis.figure_names(self.runs)
        self.table_files = [self.folder / "tables" / name for name in (*self.table_names, MANIFEST)]
        self.figure_files = [self.folder / name for name in figure_files(self.figure_names)]
        self._outputs = [
            str(path.relative_to(self.folder)) for path in (*self.table_files, *self.figure_files)
        ]
        settings = {"runs": self.runs, "files": self.table_names}
        self.aggregate = self._report_job("aggregate", "tables", settings)
        self.partial = self._report_job("aggregate", "partial", settings | {"allow_gaps": True})
        drawing = {"tables": self.aggregate.key, "figures": self.figure_names}
        self.figures = self._report_job("figures", "figures", drawing | style_settings(self.study.style))
        self.stamp = self.folder / f"{self.figures.key}.stamp"  # says which config the folder belongs to

    def jobs(self, stage: str | None = None) -> list[Job]:
        return [job for job in self._jobs.values() if stage in (None, job.stage)]

    def job(self, stage: str, key: str) -> Job:
        """A key from before the config was edited is still known from its saved file."""
        return self._jobs.get((stage, key)) or Job.load(job_file(self.results, stage, key))

    def job_with_key(self, key: str) -> Job:
        """Return the job that has this key. A key's hash covers the stage, so no two stages share one."""
        for stage in STAGES:
            if (stage, key) in self._jobs:
                return self._jobs[stage, key]
        for stage in STAGES:  # it is from before the config was edited
            if job_file(self.results, stage, key).exists():
                return self.job(stage, key)
        raise UserError(f"No study in {self.results} has planned a job with the key {key}. Check the path.")

    def job_in(self, folder: Path) -> Job:
        """Return the job that writes this folder of the cache."""
        return self.job(folder.parent.name, folder.name)

    def log(self, stage: str, key: str) -> Path:
        return self.results / "logs" / stage / f"{key}.log"

    def save(self, extra: Mapping[str, Any] | None = None) -> Path:
        """Write each job's settings, and the whole config, where no later edit reaches them.

        Returns the latter. It refuses if the study would overwrite a file of the user's.
        """
        OutputFolder(self.folder).require_free(*self._outputs)
        self._fingerprints.save()
        for job in self._jobs.values():
            job.save(self.results)
        text = json.dumps({**self._config, **(extra or {}), SNAPSHOT: self._identities.save()}, default=str)
        path = job_file(self.results, "configs", hashlib.sha256(text.encode()).hexdigest()[:16])
        write_json(path, json.loads(text))
        return path

    def _report_job(self, stage: str, subfolder: str, settings: dict[str, Any]) -> Job:
        settings = ReportSettings(analysis=self.study.analysis, **settings).model_dump()
        key = make_key(stage, self.study.name, settings)
        job = Job(stage, key, str(self.folder / subfolder), settings, {}, Context(outputs=self._outputs))
        self._jobs[stage, key] = job
        return job
