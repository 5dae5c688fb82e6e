"""The `check_method` stage, which tries a user's own training method briefly before any run trains."""

import io
import pickle
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
import torch

from shortcut_probe.errors import UserError, prefix_errors
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.loading import load_tokenizer
from shortcut_probe.own_code import explain_user_failures
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import FinetuneSettings
from shortcut_probe.pipeline.stages.finetune import make_method, make_run
from shortcut_probe.pipeline.stages.opening import open_classifier, open_fetched, shrink_frozen_weights
from shortcut_probe.pipeline.store.artefacts import pretrained_folder, read_rows
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method

ROWS_PER_GROUP = 8  # a group is the rows with one label and one value of the cue
TRIAL_BATCH_SIZE = 8
TRIAL_STEPS = 2


class _TrialEnded(UserError):
    """Stops the training loop. It is a UserError because the loop then first looks for a diverged loss."""


def run(job: Job, settings: FinetuneSettings) -> dict[str, Any]:
    """Train for a few steps on a few rows, and keep nothing. An error names the user's method."""
    rows = read_rows(job.input("dataset"))
    position_in_group = pl.int_range(pl.len()).over("set", "group" if "cue" in rows else "label")
    rows = rows.filter(position_in_group < ROWS_PER_GROUP)
    tokenizer = load_tokenizer(pretrained_folder(job))

    def new_classifier() -> Classifier:
        model, _ = open_fetched(job, settings)
        shrink_frozen_weights(job, settings, model)
        classifier = open_classifier(job, settings, model)
        if model.supports_gradient_checkpointing:  # so that the trial fits any GPU that its runs fit
            classifier.recompute_activations()
        return classifier

    def stop_early(step: int, classifier: Classifier) -> None:
        if step == TRIAL_STEPS:
            raise _TrialEnded("")

    with (
        tempfile.TemporaryDirectory() as work,
        prefix_errors(f"own_methods: {job.context.code}"),
        explain_user_failures(),
    ):
        trial = make_run(job, settings, rows, Path(work), new_classifier, tokenizer)
        batch_size = min(trial.schedule.batch_size, TRIAL_BATCH_SIZE)
        schedule = replace(trial.schedule, batch_size=batch_size, accumulation=1)
        method = make_method(job, settings, replace(trial, schedule=schedule))
        with suppress(_TrialEnded):
            train(method, stop_early)
        _require_storable_state(method)
    return {}


def _require_storable_state(method: Method) -> None:
    """Refuse a method whose `state` cannot be loaded safely. It would fail only when a run resumes."""
    saved = io.BytesIO()
    torch.save(method.state, saved)
    saved.seek(0)
    try:
        torch.load(saved, weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(
            "`state` may hold only tensors, numbers, text, lists and dicts. Convert the rest."
        ) from None
