"""From a config to every job of its study."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shortcut_probe.files import write_json
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.papers.registry import ANALYSES
from shortcut_probe.pipeline.analysis import figure_files
from shortcut_probe.pipeline.config.validation import read_config
from shortcut_probe.pipeline.graph import JobGraph
from shortcut_probe.pipeline.job import Context, Job, job_file, make_key
from shortcut_probe.pipeline.keys.identities import SNAPSHOT
from shortcut_probe.pipeline.keys.settings import ReportSettings
from shortcut_probe.pipeline.keys.styles import style_settings
from shortcut_probe.pipeline.store.manifest import MANIFEST


class Plan:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = {key: value for key, value in config.items() if key != SNAPSHOT}
        self.study, experiments = read_config(self._config)
        self.analysis = ANALYSES[self.study.analysis]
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
