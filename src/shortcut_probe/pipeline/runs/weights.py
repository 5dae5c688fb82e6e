"""A model before, during or after training, as the jobs that run it need to know it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.models.options import require_fields
from shortcut_probe.pipeline.config.study import Model, StudyModel
from shortcut_probe.pipeline.job import Job, readable_part
from shortcut_probe.pipeline.keys.origins import is_tokenizer_file
from shortcut_probe.pipeline.runs.task import StudyTask


@dataclass(frozen=True)
class FetchedModel:
    """A model with its weights as they were fetched."""

    fetch: Job
    # Renames the labels of the model's own head, or its answer words. With None, it gets an untrained head.
    head: dict[str, str] | None = None
    tokenizer: Job | None = None  # fetches the base model, if this one has no tokenizer of its own
    prompt: str | None = None

    @property
    def name(self) -> str:
        """The readable start of its jobs' keys."""
        return readable_part(self.fetch.key)

    @property
    def inputs(self) -> dict[str, Job]:
        """The jobs that must finish before the model can be loaded, by role."""
        return {"model": self.fetch} | ({"model_base": self.tokenizer} if self.tokenizer else {})

    @property
    def loading_settings(self) -> dict[str, Any]:
        """The settings that say how it is loaded. Those that it does not use stay out of the key."""
        settings: dict[str, Any] = {"head": self.head}
        if self.tokenizer:
            settings["tokenizer"] = self.tokenizer.key
        if self.prompt is not None:
            settings["prompt"] = self.prompt
        return settings


@dataclass(frozen=True)
class UntrainedModel:
    """A model that the study measures as it is. It is fine-tuned elsewhere, prompted or frozen."""

    checkpoints: dict[int, FetchedModel]  # by training step, in order. Most models have only one.
    base: FetchedModel | None  # the model before fine-tuning, if the config names it

    @property
    def last_step(self) -> int:
        return max(self.checkpoints)

    @property
    def final(self) -> FetchedModel:
        return self.checkpoints[self.last_step]


def add_untrained_model(task: StudyTask, model: StudyModel) -> UntrainedModel:
    """Add the jobs that fetch a model which the study does not train, with its checkpoints and its base."""
    graph = task.graph
    if model.prompt is not None:
        fields = ["text", "text_pair"] if task.source.has_pairs else ["text"]
        require_fields(f"models: the prompt of {model.id}", model.prompt, fields)
        return UntrainedModel({0: FetchedModel(graph.model(model), model.labels, prompt=model.prompt)}, None)
    if not model.finetuned:
        return UntrainedModel({0: FetchedModel(graph.model(model))}, None)

    graph.require_unseen_rows(task.experiment.source, model)
    base = graph.model(Model(**dict(model.base)), in_tables=False) if model.base else None
    # Checkpoints with one name count as repeats of one run, if a seed or a cue's ratio tells them apart.
    needs_own_title = model.seed is None and not task.shortcuts
    checkpoints = {}
    for step, checkpoint in _checkpoints_by_step(model).items():
        fetch = graph.model(checkpoint, in_tables=needs_own_title and checkpoint is model)
        has_tokenizer = _has_tokenizer(fetch)
        if not has_tokenizer and not base:
            raise UserError(
                f"models: {checkpoint.id} has no tokenizer. Under `base`, name the model that it was "
                "fine-tuned from."
            )
        checkpoints[step] = FetchedModel(fetch, model.labels, None if has_tokenizer else base)
    return UntrainedModel(checkpoints, FetchedModel(base) if base else None)


def _checkpoints_by_step(model: Model) -> dict[int, Model]:
    """Return the `checkpoint-<step>` folders in a model's folder, in the order of their steps.

    A model that has none is its own only checkpoint. If its name gives no step, it counts as step 1.
    """
    folder = Path(model.id).expanduser()
    checkpoints = {}
    for path in folder.glob("checkpoint-*"):
        step = _checkpoint_step(path)
        if step and path.is_dir():
            checkpoints[step] = Model(id=str(path))
    if not checkpoints:
        return {_checkpoint_step(folder) or 1: model}
    return dict(sorted(checkpoints.items()))


def _checkpoint_step(folder: Path) -> int | None:
    """Return the step in a name such as "checkpoint-500", or None for any other name."""
    number = folder.name.removeprefix("checkpoint-")
    return int(number) if number != folder.name and number.isdecimal() else None


def _has_tokenizer(weights: Job) -> bool:
    """Return whether a local model's folder holds a tokenizer. A model on the hub is taken to have one."""
    folder = weights.context.folder
    return not folder or any(is_tokenizer_file(path.name) for path in Path(folder).iterdir())
