"""Try a user's own method for a few steps on a few rows, before any run trains."""

import io
import pickle
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import torch

from shortcut_probe.errors import UserError, about
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.loading import load_tokenizer
from shortcut_probe.own_code import blaming
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import FinetuneSettings
from shortcut_probe.pipeline.stages.finetune import make_method, make_run
from shortcut_probe.pipeline.stages.opening import open_classifier, open_fetched
from shortcut_probe.pipeline.store.artefacts import pretrained_folder, read_rows
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method

GROUP_ROWS, STEPS = 8, 2


class _Tried(UserError):
    """Ends the trial. On such an error the loop first looks whether the loss has diverged."""


def run(job: Job, settings: FinetuneSettings) -> dict[str, Any]:
    sets = read_rows(job.input("dataset")).filter(pl.int_range(pl.len()).over("set", "group") < GROUP_ROWS)
    tokenizer = load_tokenizer(pretrained_folder(job))

    def new_classifier() -> Classifier:
        return open_classifier(job, settings, open_fetched(job, settings)[0])

    def stop(step: int, classifier: Classifier) -> None:
        if step == STEPS:
            raise _Tried("")

    with tempfile.TemporaryDirectory() as work, about(f"own_methods: {job.context.code}"), blaming():
        trial = make_run(job, settings, sets, Path(work), new_classifier, tokenizer)
        schedule = replace(
            trial.schedule, batch_size=min(trial.schedule.batch_size, GROUP_ROWS), accumulation=1
        )
        method = make_method(job, settings, replace(trial, schedule=schedule))
        with suppress(_Tried):
            train(method, stop)
        _require_storable(method)
    return {}


def _require_storable(method: Method) -> None:
    """Otherwise it would fail only when a run resumes."""
    torch.save(method.state, saved := io.BytesIO())
    try:
        torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(
            "`state` may hold only tensors, numbers, text, lists and dicts. Convert the rest."
        ) from None
