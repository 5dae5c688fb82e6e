"""The jobs for a model that was trained elsewhere: one checkpoint, or a Trainer's folder of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.analysis import PlannedRun
from shortcut_probe.pipeline.config.study import Model
from shortcut_probe.pipeline.graph import JobGraph, inference, named
from shortcut_probe.pipeline.job import Job, Load
from shortcut_probe.pipeline.keys.model_files import is_tokenizer_file
from shortcut_probe.pipeline.keys.settings import ExtractSettings, Variant
from shortcut_probe.pipeline.registry import OWN_SHORTCUT, SHORTCUTS, VIEWS
from shortcut_probe.training.registry import ELSEWHERE

from .config import EntanglementExperiment, TrainedElsewhere
from .settings import DatasetSettings
from .task_jobs import TaskJobs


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
