"""The jobs of an entanglement experiment. What goes into each key is decided here, and only here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from shortcut_probe.data.sources import OWN_SOURCE, SOURCES, Source
from shortcut_probe.pipeline.analysis import PlannedRun
from shortcut_probe.pipeline.graph import JobGraph, inference, named
from shortcut_probe.pipeline.job import Job, Load, readable_part
from shortcut_probe.pipeline.origins import Origin
from shortcut_probe.pipeline.registry import DESIGNS, SHORTCUTS, STAGES, VIEWS
from shortcut_probe.pipeline.settings import CheckSettings, ExtractSettings, FinetuneSettings, Variant
from shortcut_probe.repairs.registry import METHODS

from .config import EntanglementExperiment
from .settings import DatasetSettings, ProbeSettings, RepairSettings


def add_runs(graph: JobGraph, experiment: EntanglementExperiment) -> list[PlannedRun]:
    """A method with several candidate settings has a run for each. The tables choose among them."""
    source, runs = graph.source(experiment.source), []
    for shortcut, model in product(experiment.shortcuts, experiment.models):
        weights = graph.model(model)
        for ratio, method, seed in product(experiment.ratios, experiment.methods, experiment.seeds):
            cell: PlannedRun = {"source": experiment.source, "shortcut": shortcut, "model": model.title}
            cell |= {"ratio": ratio, "method": method, "seed": seed}
            jobs = _RunJobs(graph, experiment, source, weights, shortcut, ratio, seed)
            runs += [
                cell | {"jobs": named(jobs.of(method, options))} for options in experiment.candidates(method)
            ]
    return runs


@dataclass(frozen=True)
class _RunJobs:
    """The keys hold the sizes of the sets that a job reads, not the dataset's key.

    A set's rows do not depend on the sizes of later ones, so a larger evaluation set retrains nothing.
    """

    graph: JobGraph
    experiment: EntanglementExperiment
    source: Job
    model: Job
    shortcut: str
    ratio: float
    seed: int

    def of(self, method: str, options: dict[str, Any]) -> dict[str, Job]:
        """The jobs that the tables read, by role."""
        sizes, refits = self.experiment.sizes, METHODS[method].refits
        run = self._finetune("baseline", {}) if refits else self._finetune(method, options)
        # Where a refit needs the baseline's states on the views, the baseline's own scores come with them.
        layers = "readout" if self._has_refits and (refits or method == "baseline") else "none"
        final = self._extract(run, VIEWS, {"eval": sizes.eval}, len(VIEWS) * sizes.eval, layers)
        untuned, snapshots = self._untuned(), self._snapshots(run)
        jobs = {"run": run, "untuned": untuned, "snapshots": snapshots, "final": final}
        jobs |= {"untuned_probe": self._probe(untuned), "probe": self._probe(snapshots)}
        held, forms = sizes.model_dump(include={"probe", "validation"}), 3  # either cue, and none
        if refits:
            rows = forms * (sizes.pool + sizes.validation)
            jobs["held_out"] = self._extract(
                run, ["repair", "validation"], held | {"pool": sizes.pool}, rows, layers
            )
            inputs = {"states_held_out": jobs["held_out"], "states_views": final}
            states = [job.key for job in inputs.values()]
            settings = RepairSettings(states=states, method=_method(method, options))
            jobs["repair"] = self.graph.add("repair", f"{self._run_name}-{method}", settings, inputs)
        elif len(self.experiment.candidates(method)) > 1:
            jobs["held_out"] = self._extract(run, ["validation"], held, forms * sizes.validation, "none")
        return jobs

    @cached_property
    def _has_refits(self) -> bool:
        return any(METHODS[method].refits for method in self.experiment.methods)

    @cached_property
    def _extra_snapshots(self) -> list[int]:
        is_highest = self.ratio == max(self.experiment.ratios)
        return sorted(self.experiment.snapshots.steps or []) if is_highest else []

    @cached_property
    def _snapshot_count(self) -> int:
        return self.experiment.snapshots.count + len(self._extra_snapshots)

    @cached_property
    def _about(self) -> Source:
        return SOURCES.get(self.experiment.source, OWN_SOURCE)

    @cached_property
    def _cue(self) -> Origin:
        if (name := self.shortcut) not in SHORTCUTS:
            return self.graph.own_shortcut(name, self.source)
        options = self.experiment.options(name)
        return Origin(name, {"name": name, "version": SHORTCUTS[name].version, "options": options})

    @cached_property
    def _task(self) -> dict[str, Any]:
        return {"source": self.source.key, "labels": self._about.task_labels, "shortcut": self._cue.identity}

    @cached_property
    def _rows_name(self) -> str:
        return f"{self.source.settings['source']}-{self._cue.name}"

    @cached_property
    def _rows(self) -> dict[str, Any]:
        return self._task | {"ratio": self.ratio, "seed": self.seed}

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

    @cached_property
    def _run_name(self) -> str:
        return f"{self._task_name}-r{self.ratio:g}-s{self.seed}"

    @cached_property
    def _inputs(self) -> dict[str, Job]:
        source = {"source": self.source}
        check = self.graph.add(
            "check",
            self._task_name,
            CheckSettings(**self._task, **self._tokenizing),
            {"model": self.model} | source,
            **self._cue.location,
        )
        return {"model": self.model, "dataset": self._dataset(), "check": check}

    def _dataset(self, **extra: bool) -> Job:
        experiment = self.experiment
        chooses = self._has_refits or any(len(experiment.candidates(name)) > 1 for name in experiment.methods)
        settings = self._rows | {
            "sizes": experiment.sizes.model_dump(exclude=None if chooses else {"validation"})
        }
        settings |= {"refits": True} if self._has_refits else {}
        name = f"{self._rows_name}-r{self.ratio:g}-s{self.seed}"
        inputs = {"source": self.source}
        return self.graph.add(
            "dataset", name, DatasetSettings(**settings, **extra), inputs, **self._cue.location
        )

    def _finetune(self, method: str, options: dict[str, Any]) -> Job:
        experiment = self.experiment
        used = {"train", "pool"} if METHODS[method].needs == "pool" else {"train"}
        read_once = self._tracked | {"version": STAGES["extract_snapshots"].version}
        training: dict[str, Any] = {
            "sizes": experiment.sizes.model_dump(include=used),
            "method": _method(method, options),
            "training": experiment.training,
            "snapshots": experiment.snapshots.count,
            # Temporary snapshots can be read only once, so another inference needs a run of its own.
            "read_once": None if self.graph.study.keep == "all" else read_once,
        }
        if self._extra_snapshots:
            training["extra_snapshots"] = self._extra_snapshots
        epochs = experiment.training.epochs + options.get("first_epochs", 0)
        cost = self._load(epochs * experiment.sizes.train, {}, self._snapshot_count - 1)
        forms = 3 if METHODS[method].needs == "edits" else 1
        cost = replace(cost, distinct_rows=forms * experiment.sizes.train)
        settings = FinetuneSettings(**self._rows, **self._inference, **training)
        edited = {"dataset": self._dataset(edits=True)} if METHODS[method].needs == "edits" else {}
        return self.graph.add(
            "finetune", f"{self._run_name}-{method}", settings, self._inputs | edited, load=cost
        )

    def _untuned(self) -> Job:
        """Probe and tracked rows are the same at every ratio, so step 0 is too."""
        settings = ExtractSettings(seed=self.seed, **self._task, **self._inference, **self._tracked)
        name = f"{self._task_name}-s{self.seed}"
        return self.graph.add("extract_pretrained", name, settings, self._inputs, load=self._tracking(1))

    def _snapshots(self, run: Job) -> Job:
        return self._after(run, "extract_snapshots", self._tracked, self._tracking(self._snapshot_count))

    def _extract(self, run: Job, sets: Sequence[str], sizes: dict[str, int], rows: int, layers: str) -> Job:
        readings = [inference(sets)] if layers == "none" else [inference(sets, layers, "head")]
        cost = self._load(rows, {} if layers == "none" else {"last": 2 * rows})
        return self._after(run, "extract_final", sizes | {"readings": readings}, cost)

    def _after(self, run: Job, stage: str, parts: dict[str, Any], cost: Load) -> Job:
        inputs = {"run": run, "dataset": self._inputs["dataset"]}
        settings = ExtractSettings(run=run.key, **self._inference, **parts)
        return self.graph.add(stage, readable_part(run.key), settings, inputs, load=cost)

    def _tracking(self, steps: int) -> Load:
        sizes = self.experiment.sizes
        probed = steps * len(DESIGNS) * sizes.probe
        return self._load(probed + steps * len(VIEWS) * sizes.track, {"all": probed})

    def _load(self, rows: int, states: dict[str, int], snapshots: int = 0) -> Load:
        return Load(rows, rows * self._about.tokens_per_row, states, snapshots)

    def _probe(self, states: Job) -> Job:
        settings = ProbeSettings(states=states.key, **self.experiment.probe.model_dump())
        return self.graph.add("probe", readable_part(states.key), settings, {"states": states})


def _method(name: str, options: dict[str, Any]) -> Variant:
    return Variant(name=name, version=METHODS[name].version, options=options)
