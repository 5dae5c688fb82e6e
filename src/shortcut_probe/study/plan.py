"""From a config to every job of its study. What goes into each key is decided here, and only here."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.study.config import Experiment, Model
from shortcut_probe.study.fingerprints import Fingerprints
from shortcut_probe.study.job import Job, job_file, make_key, readable_part
from shortcut_probe.study.origins import Origin, data_origin, model_origin
from shortcut_probe.study.registry import DESIGNS, FIGURES, METHODS, SHORTCUTS, SOURCES, STAGE_VERSIONS, VIEWS
from shortcut_probe.study.validation import read_config


class Plan:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.study, experiments = read_config(config)
        self.results = self.study.results_dir
        self.folder = self.results / self.study.name
        self._jobs: dict[tuple[str, str], Job] = {}
        self._fingerprints = Fingerprints(self.results / "cache" / "fingerprints.json")
        self._models_by_title: dict[str, str] = {}
        self.runs = [
            run for name, experiment in experiments.items() for run in self._experiment(name, experiment)
        ]
        shortcuts = {run["shortcut"] for run in self.runs}
        self.figure_names = [name for name, figure in FIGURES.items() if shortcuts & set(figure.shortcuts)]
        self.aggregate = self._report_job("aggregate", "tables", {"runs": self.runs})
        self.figures = self._report_job(
            "figures", "figures", {"tables": self.aggregate.key, "figures": self.figure_names}
        )

    def jobs(self, stage: str) -> list[Job]:
        return [job for job in self._jobs.values() if job.stage == stage]

    def job(self, stage: str, key: str) -> Job:
        """A key from before the config was edited is still known from its saved file."""
        return self._jobs.get((stage, key)) or Job.load(job_file(self.results, stage, key))

    def save(self) -> None:
        for job in self._jobs.values():
            job.save(self.results)

    def _add(
        self,
        stage: str,
        name: str,
        settings: dict[str, Any],
        inputs: Mapping[str, Job] | None = None,
        **context: Any,
    ) -> Job:
        key = make_key(stage, name, settings)
        folder = self.results / "cache" / stage / key
        folders = {role: job.folder for role, job in (inputs or {}).items()}
        return self._jobs.setdefault((stage, key), Job(stage, key, str(folder), settings, folders, context))

    def _report_job(self, stage: str, subfolder: str, settings: dict[str, Any]) -> Job:
        key = make_key(stage, self.study.name, settings)
        context = {"cache": str(self.results / "cache"), "tables": str(self.folder / "tables")}
        job = Job(stage, key, str(self.folder / subfolder), settings, context=context)
        self._jobs[stage, key] = job
        return job

    def _fetch(self, stage: str, origin: Origin) -> Job:
        return self._add(stage, origin.name, origin.identity, **origin.location)

    def _model(self, model: Model) -> Job:
        job = self._fetch("fetch_model", model_origin(model, self._fingerprints))
        if self._models_by_title.setdefault(model.title, job.key) != job.key:
            raise UserError(
                f"models: two different models would both appear as '{model.title}' in the tables. "
                f"Give one a name: {{id: {model.id}, name: another-name}}."
            )
        return job

    def _experiment(self, name: str, experiment: Experiment) -> list[dict[str, Any]]:
        source = self._fetch("fetch_data", data_origin(experiment.source, self.study, self._fingerprints))
        runs = []
        for shortcut, model in product(experiment.shortcuts, experiment.models):
            weights = self._model(model)
            for ratio, method, seed in product(experiment.ratios, experiment.methods, experiment.seeds):
                cell = {
                    "experiment": name,
                    "source": experiment.source,
                    "shortcut": shortcut,
                    "model": model.title,
                    "ratio": ratio,
                    "method": method,
                    "seed": seed,
                }
                runs.append(cell | {"jobs": self._run(experiment, cell, source, weights)})
        return runs

    def _run(self, experiment: Experiment, cell: dict[str, Any], source: Job, model: Job) -> dict[str, str]:
        """Add the jobs of one run, and name those that its tables read."""
        shortcut, method, sizes = cell["shortcut"], cell["method"], experiment.sizes
        task = {
            "source": source.key,
            "labels": SOURCES[experiment.source].task_labels,
            "shortcut": _versioned(shortcut, SHORTCUTS[shortcut].version, experiment),
        }
        has_pairs = SOURCES[experiment.source].has_pairs
        reader: dict[str, Any] = {
            "model": model.key,
            "tokens": experiment.tokens.model_dump(exclude=None if has_pairs else {"pair_template"}),
        }
        rows = task | {"ratio": cell["ratio"], "seed": cell["seed"]}
        task_name = f"{experiment.source}-{shortcut}"
        rows_name = f"{task_name}-r{cell['ratio']:g}-s{cell['seed']}"
        model_name = readable_part(model.key)
        name = f"{model_name}-{rows_name}-{method}"

        folder = model.context.get("folder")
        inputs = {"model": model, "source": source}
        check = self._add("check", f"{model_name}-{task_name}", task | reader, inputs, model_folder=folder)
        dataset = self._add("dataset", rows_name, rows | {"sizes": sizes.model_dump()}, {"source": source})

        # The keys below hold the sizes of the sets that they read, not the dataset's key: a set's rows
        # do not depend on the sizes of the others, so a larger evaluation set retrains nothing.
        reader |= {"precision": experiment.precision, "dataset_version": STAGE_VERSIONS["dataset"]}
        tracked: dict[str, Any] = {
            "probe": sizes.probe,
            "track": sizes.track,
            "readings": [
                reading([f"probe_{design}" for design in DESIGNS], "all", experiment.snapshots.pooling),
                reading([f"tracked_{view}" for view in VIEWS]),
            ],
        }
        training = {
            "sizes": sizes.model_dump(include={"train", "pool"} if METHODS[method].uses_pool else {"train"}),
            "method": _versioned(method, METHODS[method].version, experiment),
            "training": experiment.training.model_dump(),
            "snapshots": experiment.snapshots.count,
            # Temporary snapshots can be read only once, so another reading needs a run of its own.
            "read_once": None
            if self.study.keep == "all"
            else tracked | {"version": STAGE_VERSIONS["extract_snapshots"]},
        }
        inputs = {"model": model, "dataset": dataset, "check": check}
        run = self._add(
            "finetune",
            name,
            rows | reader | training,
            inputs,
            model_folder=folder,
            work=str(self.results / "cache" / "work"),
            save_every_minutes=self.study.save_every_minutes,
        )
        # Probe and tracked rows are the same at every ratio, so step 0 is too.
        untuned = self._add(
            "extract_pretrained",
            f"{model_name}-{task_name}-s{cell['seed']}",
            task | {"seed": cell["seed"]} | reader | tracked,
            inputs,
            model_folder=folder,
        )
        inputs, reader = {"run": run, "dataset": dataset}, reader | {"run": run.key}
        snapshots = self._add("extract_snapshots", name, reader | tracked, inputs)
        views = {"eval": sizes.eval, "readings": [reading(VIEWS)]}
        jobs = {
            "run": run,
            "untuned": untuned,
            "snapshots": snapshots,
            "final": self._add("extract_final", name, reader | views, inputs),
            "untuned_probe": self._probe(untuned, experiment),
            "probe": self._probe(snapshots, experiment),
        }
        return {role: f"{job.stage}/{job.key}" for role, job in jobs.items()}

    def _probe(self, states: Job, experiment: Experiment) -> Job:
        settings = {"states": states.key} | experiment.probe.model_dump()
        return self._add("probe", readable_part(states.key), settings, {"states": states})


def reading(sets: Sequence[str], layers: str = "none", pooling: str = "mean") -> dict[str, Any]:
    return {"input": "dataset", "sets": list(sets), "layers": layers, "pooling": pooling}


def _versioned(name: str, version: int, experiment: Experiment) -> dict[str, Any]:
    return {"name": name, "version": version, "options": experiment.options(name)}
