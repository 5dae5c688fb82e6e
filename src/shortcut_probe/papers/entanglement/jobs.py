"""The jobs of an entanglement experiment, and what goes into the key of each.

A model is either trained here, or was trained elsewhere: one checkpoint, or a Trainer's folder of them.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.config.study import Model
from shortcut_probe.pipeline.early_snapshots import snapshot_settings, with_snapshot_precision
from shortcut_probe.pipeline.graph import JobGraph, inference, named
from shortcut_probe.pipeline.job import Job, Load, readable_part
from shortcut_probe.pipeline.keys.origins import is_tokenizer_file
from shortcut_probe.pipeline.own_parts import method_origin
from shortcut_probe.pipeline.registry import OWN_SHORTCUT, SHORTCUTS, STAGES, VIEWS
from shortcut_probe.pipeline.settings import ExtractSettings, FinetuneSettings, Variant
from shortcut_probe.pipeline.store.planned_runs import PlannedRun
from shortcut_probe.training.registry import ELSEWHERE, method_entry, needs_of

from .config import DatasetSettings, EntanglementExperiment, RepairSettings, TrainedElsewhere
from .task_jobs import TaskJobs


def add_runs(graph: JobGraph, experiment: EntanglementExperiment) -> list[PlannedRun]:
    """A method with several candidate settings has a run for each. The tables choose among them."""
    source, runs = graph.source(experiment.source), []
    for shortcut, model in product(experiment.shortcuts, experiment.models):
        cell: PlannedRun = {"source": experiment.source, "shortcut": shortcut, "model": model.title}
        if model.finetuned:
            runs.append(cell | outside_run(graph, experiment, source, shortcut, model))
            continue
        weights = graph.model(model)
        for ratio, method, seed in product(experiment.ratios, experiment.methods, experiment.seeds):
            jobs = _RunJobs(graph, experiment, source, weights, shortcut, seed, ratio)
            runs += [
                cell
                | {"ratio": ratio, "method": method, "seed": seed, "jobs": named(jobs.of(method, options))}
                for options in experiment.candidates(method)
            ]
    require_own_places(runs)
    return runs


@dataclass(frozen=True)
class _RunJobs(TaskJobs):
    """The keys hold the sizes of the sets that a job reads, not the dataset's key.

    A set's rows do not depend on the sizes of later ones, so a larger evaluation set retrains nothing.
    """

    ratio: float

    def of(self, method: str, options: dict[str, Any]) -> dict[str, Job]:
        """The jobs that the tables read, by role."""
        sizes, refits = self.experiment.sizes, method_entry(method).refits
        run = self._finetune("baseline", {}) if refits else self._finetune(method, options)
        # Where a refit needs the baseline's states on the views, the baseline's own scores come with them.
        layers = "readout" if self._has_refits and (refits or method == "baseline") else "none"
        final = self._extract(run, VIEWS, {"eval": sizes.eval}, len(VIEWS) * sizes.eval, layers)
        untuned, snapshots = self._untuned(), self._snapshots(run)
        jobs = {"run": run, "untuned": untuned, "snapshots": snapshots, "final": final}
        jobs |= self._measures({"untuned": untuned, "snapshots": snapshots})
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
        return any(method_entry(method).refits for method in self.experiment.methods)

    @cached_property
    def _extra_snapshots(self) -> list[int]:
        is_highest = self.ratio == max(self.experiment.ratios)
        return sorted(self.experiment.snapshots.steps or []) if is_highest else []

    @cached_property
    def _snapshot_count(self) -> int:
        return self.experiment.snapshots.count + len(self._extra_snapshots)

    @cached_property
    def _first_snapshot(self) -> int:
        regular = math.ceil(self.experiment.steps / self.experiment.snapshots.count)
        return min([regular, *self._extra_snapshots])

    @cached_property
    def _rows(self) -> dict[str, Any]:
        return self._task | {"ratio": self.ratio, "seed": self.seed}

    @cached_property
    def _run_name(self) -> str:
        return f"{self._task_name}-r{self.ratio:g}-s{self.seed}"

    @cached_property
    def _inputs(self) -> dict[str, Job]:
        check = self._check({"model": self.model})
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
        variant, context = _method(method, options), {}
        if own := experiment.own_methods.get(method):
            origin = method_origin(method, own.code, options, self.graph.identities)
            variant, context = Variant(**origin.identity), origin.location
        needs = needs_of(variant.model_dump())
        used = {"train", "pool"} if needs == "pool" else {"train"}
        read_once = self._tracked | {"version": STAGES["extract_snapshots"].version}
        training: dict[str, Any] = {
            "sizes": experiment.sizes.model_dump(include=used),
            "method": variant,
            "training": experiment.training,
            "snapshots": experiment.snapshots.count,
            # Temporary snapshots can be read only once, so another inference needs a run of its own.
            "read_once": None if self.graph.study.keep == "all" else read_once,
        }
        if self._extra_snapshots:
            training["extra_snapshots"] = self._extra_snapshots
        epochs = experiment.training.epochs + (options["first_epochs"] if method == "jtt" else 0)
        cost = self._load(epochs * experiment.sizes.train, {}, self._snapshot_count - 1)
        forms = 3 if needs == "edits" else 1
        cost = replace(cost, distinct_rows=forms * experiment.sizes.train)
        settings = FinetuneSettings(**self._rows, **self._inference, **training)
        edited = {"dataset": self._dataset(edits=True)} if needs == "edits" else {}
        inputs = self._inputs | edited
        if own:  # one trial serves every ratio and seed
            tried = FinetuneSettings(
                **self._task, **self._inference, method=variant, training=experiment.training, snapshots=1
            )
            name = f"{self._task_name}-{variant.name}"
            inputs["check_method"] = self.graph.add("check_method", name, tried, dict(inputs), **context)
        name = f"{self._run_name}-{variant.name}"
        settings = with_snapshot_precision(self.graph, name, settings, self._first_snapshot)
        return self.graph.add("finetune", name, settings, inputs, load=cost, **context)

    def _untuned(self) -> Job:
        """Probe and tracked rows are the same at every ratio, so step 0 is too."""
        settings = ExtractSettings(seed=self.seed, **self._task, **self._inference, **self._tracked)
        name = f"{self._task_name}-s{self.seed}"
        return self.graph.add("extract_pretrained", name, settings, self._inputs, load=self._tracking(1))

    def _snapshots(self, run: Job) -> Job:
        parts = self._tracked | snapshot_settings(run)
        return self._after(run, "extract_snapshots", parts, self._tracking(self._snapshot_count))

    def _extract(self, run: Job, sets: Sequence[str], sizes: dict[str, int], rows: int, layers: str) -> Job:
        readings = [inference(sets)] if layers == "none" else [inference(sets, layers, "head")]
        cost = self._load(rows, {} if layers == "none" else {"last": 2 * rows})
        return self._after(run, "extract_final", sizes | {"readings": readings}, cost)

    def _after(self, run: Job, stage: str, parts: dict[str, Any], cost: Load) -> Job:
        inputs = {"run": run, "dataset": self._inputs["dataset"]}
        settings = ExtractSettings(run=run.key, **self._inference | parts)
        return self.graph.add(stage, readable_part(run.key), settings, inputs, load=cost)


def _method(name: str, options: dict[str, Any]) -> Variant:
    return Variant(name=name, version=method_entry(name).version, options=options)


def outside_run(
    graph: JobGraph, experiment: EntanglementExperiment, source: Job, shortcut: str, model: TrainedElsewhere
) -> PlannedRun:
    """It has one seed, since other rows for the same weights would be no repeat of its training."""
    graph.require_unseen_rows(experiment.source, model)
    seed = experiment.seeds[0] if model.seed is None else model.seed
    base = graph.model(Model(**dict(model.base)), in_tables=False) if model.base else None
    states = {}
    for step, checkpoint in _checkpoints(model).items():
        weights = graph.model(checkpoint, in_tables=False)
        lender = None if _has_tokenizer(weights) else base
        if not (_has_tokenizer(weights) or lender):
            raise UserError(
                f"models: {checkpoint.id} has no tokenizer. Name the model that it began as under `base`."
            )
        jobs = _CheckpointJobs(graph, experiment, source, weights, shortcut, seed, model.labels, lender)
        states[f"snapshots@{step}"] = jobs.tracked()
    if base:
        states = {"untuned": replace(jobs, model=base, head=None, lender=None).tracked()} | states
    roles = states | {f"final@{step}": jobs.final()} | jobs.measures(states)
    ratio = jobs.measured_ratio() if model.ratio is None else model.ratio
    return {"ratio": ratio, "method": ELSEWHERE, "seed": seed, "jobs": named(roles)}


def require_own_places(runs: Sequence[PlannedRun]) -> None:
    places = [
        (run["model"], run["shortcut"], run["ratio"], run["seed"])
        for run in runs
        if run["method"] == ELSEWHERE
    ]
    for (model, _, ratio, seed), count in Counter(places).items():
        if count > 1:
            raise UserError(
                f"models: {count} fine-tuned models would appear as '{model}', at the ratio {ratio:g} and "
                f"the seed {seed}. Give each its own `name`, `ratio` or `seed`."
            )


def _checkpoints(model: Model) -> dict[int, Model]:
    """By step. A model whose step is not known counts as step 1."""
    folder = Path(model.id).expanduser()
    found = {step: path for path in folder.glob("checkpoint-*") if path.is_dir() and (step := _step(path))}
    return {step: Model(id=str(found[step])) for step in sorted(found)} or {_step(folder) or 1: model}


def _step(folder: Path) -> int | None:
    number = folder.name.removeprefix("checkpoint-")
    return int(number) if number != folder.name and number.isdecimal() else None


def _has_tokenizer(weights: Job) -> bool:
    folder = weights.context.folder
    return not folder or any(is_tokenizer_file(path.name) for path in Path(folder).iterdir())


@dataclass(frozen=True)
class _CheckpointJobs(TaskJobs):
    head: dict[str, str] | None  # renames its labels. Without it, the model gets a new head.
    lender: Job | None  # of the tokenizer

    def tracked(self) -> Job:
        return self._extract(self._tracked, self._tracking(1))

    def final(self) -> Job:
        rows = self.experiment.sizes.eval
        return self._extract(
            {"eval": rows, "readings": [inference(VIEWS)]}, self._load(len(VIEWS) * rows, {})
        )

    def measures(self, states: dict[str, Job]) -> dict[str, Job]:
        return self._measures(states)

    def measured_ratio(self) -> float:
        if SHORTCUTS.get(self.shortcut, OWN_SHORTCUT).neutral_ratio == 0:
            raise UserError(
                f"models: give each fine-tuned model its `ratio`, the share of its training rows that had "
                f"the {self.shortcut} cue. If none had, that is 0."
            )
        from shortcut_probe.pipeline.keys.own_content import agreeing_share  # brings polars in

        cue = Variant(
            **self._cue.identity | ({"options": own} if (own := self._cue.location.get("cue")) else {})
        )
        name, labels = f"ratio of {cue} on {self.source.key}", self._about.task_labels
        return float(self.graph.identities.content(name, lambda: agreeing_share(cue, labels, self.source)))

    def _extract(self, parts: dict[str, Any], cost: Load) -> Job:
        inputs = {"model": self.model} | ({"model_base": self.lender} if self.lender else {})
        own = {"head": self.head, "tokenizer": self.lender and self.lender.key}
        inputs |= {"check": self._check(inputs, is_like_training=True, **own), "dataset": self._dataset}
        # Its rows are drawn with none for training.
        settings = ExtractSettings(seed=self.seed, train=0, **own, **self._task, **self._inference, **parts)
        return self.graph.add(
            "extract_pretrained", f"{self._task_name}-s{self.seed}", settings, inputs, load=cost
        )

    @cached_property
    def _dataset(self) -> Job:
        sizes = self.experiment.sizes.model_dump(exclude={"validation"}) | {"train": 0, "pool": 0}
        settings = DatasetSettings(**self._task, ratio=0, seed=self.seed, sizes=sizes)
        name = f"{self._rows_name}-s{self.seed}"
        return self.graph.add("dataset", name, settings, {"source": self.source}, **self._cue.location)
