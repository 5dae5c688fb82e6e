"""Turn a study's config into its `Plan`, which holds every job, table and figure of the study.

A *study* is one config. It has *experiments*, each of which is a grid of *runs*, and a run needs several
jobs. Whatever is wrong in the config becomes one `UserError` that names the key. Planning writes nothing
until `Plan.save` is called.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from shortcut_probe.errors import UserError, shortened, suggest
from shortcut_probe.files import write_json
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.pipeline.analysis import figure_files, load_analysis, style_settings
from shortcut_probe.pipeline.config.conflicts import first_conflict
from shortcut_probe.pipeline.config.experiment import Experiment
from shortcut_probe.pipeline.config.files import require_small
from shortcut_probe.pipeline.config.schema import MAX_RUNS, Section
from shortcut_probe.pipeline.config.study import Study
from shortcut_probe.pipeline.graph import JobGraph
from shortcut_probe.pipeline.job import Context, Job, job_file, make_key
from shortcut_probe.pipeline.keys.identities import SAVED_IDENTITIES
from shortcut_probe.pipeline.registry import EXTRA_ROLES, REPORT_STAGES, STAGES
from shortcut_probe.pipeline.runs.grid import add_runs
from shortcut_probe.pipeline.runs.task import StudyTask
from shortcut_probe.pipeline.settings import ReportSettings
from shortcut_probe.pipeline.store.manifest import MANIFEST, is_done
from shortcut_probe.pipeline.store.planned_runs import without_roles

Schema = TypeVar("Schema", bound=Section)


def read_config(config: Mapping[str, Any]) -> tuple[Study, dict[str, Experiment]]:
    """Check a raw config. Return its study-wide keys, and each of its experiments by name.

    An experiment starts from the values at the config's top level, and overrides some of them. A config
    without `experiments` has one, named "main".
    """
    require_small(dict(config))
    study = _parse(Study, {key: value for key, value in config.items() if key in Study.model_fields})
    defaults = load_analysis(study.analysis).defaults
    shared = {key: value for key, value in config.items() if key not in Study.model_fields}
    for key in shared:
        if key not in Experiment.model_fields:
            known_keys = [*Study.model_fields, *Experiment.model_fields]
            raise UserError(f"there is no key '{key}'. {suggest(str(key), known_keys)}")

    own_names = {"source": study.sources, "shortcut": study.cues}
    _parse(Experiment, shared, own_names)  # so that a mistake at the top level is not blamed on an experiment

    experiments = {}
    run_count = 0
    for name, overrides in (study.experiments or {"main": None}).items():
        values = _with_defaults(_merge(shared, overrides or {}), defaults)
        experiment = _parse(Experiment, values, own_names, parents=("experiments", name))
        run_count += experiment.run_count
        if run_count > MAX_RUNS:
            raise UserError(
                f"this study has {run_count:,} runs or more, and the limit is {MAX_RUNS:,}. List fewer "
                "seeds, ratios, models or settings, or split it into several studies."
            )
        conflict = first_conflict(experiment)
        if conflict:
            raise UserError(f"experiments.{name}: {conflict}" if study.experiments else conflict)
        experiments[name] = experiment
    return study, experiments


def _with_defaults(values: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Add an analysis's defaults for the keys that are missing or left blank, also within sections."""
    merged = dict(values)
    for key, default in defaults.items():
        if values.get(key) is None:
            merged[key] = default
        elif isinstance(default, dict) and isinstance(values[key], dict):
            merged[key] = _with_defaults(values[key], default)
    return merged


def _merge(shared: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Apply an experiment's overrides. A section is merged key by key, and any other value is replaced.

    A mapping under `models` is one model and not a section, so it is replaced too.
    """
    merged = shared | overrides
    for key, value in overrides.items():
        if key != "models" and isinstance(shared.get(key), dict) and isinstance(value, dict | None):
            merged[key] = _merge(shared[key], value or {})
    return merged


def _parse(
    schema: type[Schema], values: dict[str, Any], own_names: Any = None, parents: tuple[str, ...] = ()
) -> Schema:
    """Validate a section of the config, and raise a `UserError` with one line for each mistake.

    `own_names` holds the user's sources and cues, which are valid beside the built-in ones. `parents` are
    the keys that lead to this section.
    """
    try:
        return schema.model_validate(values, context=own_names)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            # pydantic's location also has list indexes, and "[key]" where a mapping's key is at fault.
            location = (*parents, *problem["loc"])
            key = ".".join(part for part in location if isinstance(part, str) and part != "[key]")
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


def _resolved_config(study: Study, tasks: Mapping[str, StudyTask]) -> dict[str, Any]:
    """Return a config that plans the same runs, with every key of every experiment written out."""
    experiments = {}
    for name, task in tasks.items():
        experiment = task.experiment
        keys = experiment.model_dump(mode="json", by_alias=True)
        keys["training"] = dict(experiment.training)  # a dump leaves out the keys that are 0
        keys["tokens"]["eval_length"] = task.token_settings(for_evaluation=True).max_length
        if all(map(experiment.is_trained, experiment.models)):
            keys["snapshots"]["sets"] = experiment.tracked_sets or None
        experiments[name] = keys | {"shortcuts": task.shortcuts, "evaluate": experiment.sets}
    return study.model_dump(mode="json") | {"experiments": experiments}


class Plan:
    """Every job of the study that a raw config describes, and the tables and figures that it will write."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = {key: value for key, value in config.items() if key != SAVED_IDENTITIES}
        self.study, experiments = read_config(self._config)
        self.analysis = load_analysis(self.study.analysis)
        self.results = self.study.results_dir  # holds the cache, the logs and each study's folder
        self.folder = self.results / self.study.name  # holds this study's tables, figures and report

        self._graph = JobGraph(self.study, config.get(SAVED_IDENTITIES, {}))
        self._jobs = self._graph.jobs
        tasks = {name: StudyTask(self._graph, experiment) for name, experiment in experiments.items()}
        self.runs = add_runs(tasks)
        self._resolved_config = _resolved_config(self.study, tasks)
        self.table_names = self.analysis.table_names(self.runs)
        self.main_table = self.analysis.main_table(self.runs)
        self.table_files = [self.folder / "tables" / name for name in (*self.table_names, MANIFEST)]
        self._unneeded: set[tuple[str, str]] = set()  # the stage and key of each job that no target needs
        self._plan_report(self.analysis.figure_names(self.runs))
        self.key = self.aggregate.key  # stands for the whole study, even once it is narrowed

    def _plan_report(self, figure_names: list[str], **table_settings: Any) -> None:
        """Plan the jobs that write all tables and these figures, in place of any that were planned before."""
        for job in self.jobs(*REPORT_STAGES):
            del self._jobs[job.stage, job.key]
        self.figure_names = figure_names
        self.figure_files = [self.folder / name for name in figure_files(figure_names)]
        self._outputs = [str(path.relative_to(self.folder)) for path in self.table_files + self.figure_files]

        tables = {"runs": self.runs, "files": self.table_names}
        self.aggregate = self._add_report_job("aggregate", "tables", tables | table_settings)
        # `snakemake partial` writes the same tables from whichever runs have finished.
        self.partial = self._add_report_job("aggregate", "partial", tables | {"allow_gaps": True})
        figures = {"tables": self.aggregate.key, "figures": self.figure_names}
        self.figures = self._add_report_job("figures", "figures", figures | style_settings(self.study.style))
        # This file's name says which config the study's folder was written for.
        self.stamp = self.folder / f"{self.figures.key}.stamp"

    def narrow_to(self, files: Sequence[str]) -> None:
        """Leave out the jobs that none of these files needs, if they are tables and figures of this study.

        The other tables then show the other runs as missing, and the other figures are not drawn. A study
        whose folder is whole already, or that would save no work, stays as it is.
        """
        targets = list(map(Path, files))
        if not targets or not all(map(self.writes, targets)) or self.stamp.exists():
            return
        runs = [run for target in targets for run in self.analysis.runs_needed(target, self.runs)]
        needed = self._with_inputs(Path(job) for run in runs for job in run["jobs"].values())
        unneeded = {(stage, key) for stage, key in self._jobs.keys() - needed if stage not in REPORT_STAGES}
        if all(is_done(self._jobs[stage, key]) for stage, key in unneeded):
            return

        self._unneeded = unneeded
        for training in self.jobs("finetune"):
            extractions = training.context.extractions
            extractions[:] = [job for job in extractions if (job.stage, job.key) not in unneeded]
        if not any(role in run["jobs"] for run in runs for role in EXTRA_ROLES):
            # The tables would otherwise take every run for unfinished.
            self.runs = [without_roles(run, EXTRA_ROLES) for run in self.runs]
        tables = [target.stem for target in targets if target.parent.name == "tables"]
        figures = [target.stem for target in targets if target.parent.name == "figures"]
        if tables and f"{tables[0]}.md" in self.table_names:
            self.main_table = f"{tables[0]}.md"
        self._plan_report(sorted(set(figures)), allow_gaps=True, targets=sorted({*tables, *figures}))

    def _with_inputs(self, folders: Iterable[Path]) -> set[tuple[str, str]]:
        """Return the stage and key of the jobs with these folders, and of all that they need.

        A run brings all of its extractions, since it may keep no weights to do the others from later. An
        intervention takes long, so a run that keeps its weights leaves that for later.
        """
        found = set()
        waiting = list(map(self.job_in, folders))
        while waiting:
            job = waiting.pop()
            if (job.stage, job.key) not in found:
                found.add((job.stage, job.key))
                waiting += [self.job_in(Path(folder)) for folder in job.inputs.values()]
                waiting += [
                    extraction
                    for extraction in job.context.extractions
                    if extraction.stage != "intervene" or self.study.keep == "none"
                ]
        return found

    def writes(self, file: str | Path) -> bool:
        """Return whether this is one of the study's tables or figures, or its report."""
        return Path(file).resolve() in {path.resolve() for path in self.table_files + self.figure_files}

    def jobs(self, *stages: str) -> list[Job]:
        """Return the jobs of these stages, stage by stage, or with no stage named, all jobs."""
        jobs = [job for name, job in self._jobs.items() if name not in self._unneeded]
        if not stages:
            return jobs
        return [job for stage in stages for job in jobs if job.stage == stage]

    def job(self, stage: str, key: str) -> Job:
        """Return one job. A job that was planned before the config was edited is read from its saved file."""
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
        """Return the job that writes this folder of the cache. The path's end, "stage/key", is enough."""
        return self.job(folder.parent.name, folder.name)

    def log(self, stage: str, key: str) -> Path:
        """Return the path of a job's log file."""
        return self.results / "logs" / stage / f"{key}.log"

    def save(self, extra: Mapping[str, Any] | None = None) -> Path:
        """Write each job and the whole config into the cache, where no later edit reaches them.

        Return the path of the saved config, which also holds the keys of `extra`. Raise a `UserError` if the
        study would overwrite a file of the user's.
        """
        OutputFolder(self.folder).require_free(*self._outputs)
        self._graph.fingerprints.save()
        for job in self._jobs.values():
            job.save(self.results)
        config = {**self._config, **(extra or {}), SAVED_IDENTITIES: self._graph.identities.save()}
        text = json.dumps(config, default=str)
        digest = hashlib.sha256(text.encode()).hexdigest()
        path = job_file(self.results, "configs", digest[:16])
        write_json(path, json.loads(text))
        return path

    def _add_report_job(self, stage: str, subfolder: str, settings: dict[str, Any]) -> Job:
        """Add a job that writes to the study's folder, where all other jobs write to the cache."""
        settings = ReportSettings(analysis=self.study.analysis, **settings).model_dump()
        key = make_key(stage, self.study.name, settings)
        context = Context(outputs=self._outputs, config=self._resolved_config)
        job = Job(stage, key, str(self.folder / subfolder), settings, {}, context)
        self._jobs[stage, key] = job
        return job
