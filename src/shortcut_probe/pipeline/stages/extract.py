"""Store a model's predictions and states on some sets of rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
import torch
from transformers import PreTrainedModel

from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import is_decoder, last_linear, output_labels
from shortcut_probe.models.hardware import keep_freed_memory
from shortcut_probe.models.loading import load_finetuned, load_tokenizer
from shortcut_probe.pipeline.job import Job, readable_part
from shortcut_probe.pipeline.settings import ExtractSettings
from shortcut_probe.pipeline.stages.extraction import Extraction, Inference
from shortcut_probe.pipeline.stages.opening import cached_tokenizing, open_classifier, open_fetched
from shortcut_probe.pipeline.store.artefacts import scan_rows, task_labels
from shortcut_probe.pipeline.store.handover import SNAPSHOTS, checkpoint_of
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.training.snapshots import load_snapshot


def pretrained(job: Job, settings: ExtractSettings) -> dict[str, Any]:
    """A model as it was fetched: step 0 of all the runs that begin from it, or a tuned checkpoint."""
    facts = _extract(job, settings, *open_fetched(job, settings), [0])
    return facts | ({"task_labels": task_labels(job, settings.labels)} if "dataset" in job.inputs else {})


def final(job: Job, settings: ExtractSettings) -> dict[str, Any]:
    return _extract(job, settings, *_checkpoint(job), read_manifest(job.input("run"))["snapshot_steps"][-1:])


def snapshots(job: Job, settings: ExtractSettings) -> dict[str, Any]:
    *earlier, last = read_manifest(job.input("run"))["snapshot_steps"]
    return _extract(job, settings, *_checkpoint(job), [last, *earlier])


def _checkpoint(job: Job) -> tuple[PreTrainedModel, Any]:
    if not (folder := checkpoint_of(job.input("run"))):
        raise UserError(
            f"{job.input('run')} has no checkpoint. Delete that folder, and snakemake trains the run again."
        )
    return load_finetuned(folder), load_tokenizer(folder)


def _extract(
    job: Job, settings: ExtractSettings, model: PreTrainedModel, tokenizer: Any, steps: Sequence[int]
) -> dict[str, Any]:
    """`model` has the weights of the first of `steps`."""
    keep_freed_memory()
    extraction = extraction_of(job, settings, model, tokenizer, job)

    def load(step: int) -> None:
        if step != steps[0]:
            load_snapshot(extraction.classifier, job.input("run") / SNAPSHOTS, step)

    extraction.write(Path(job.folder), steps, load)
    return facts_of(extraction)


def extraction_of(
    job: Job, settings: ExtractSettings, model: PreTrainedModel, tokenizer: Any, running: Job
) -> Extraction:
    """`running` is the job that does the work: this one, or its run."""
    classifier = open_classifier(running, settings, model)
    parts = [
        Inference(
            scan_rows(job.input(part.input)).filter(pl.col("set").is_in(part.sets)), part.layers, part.pooling
        )
        for part in settings.readings
    ]
    return Extraction(
        f"{readable_part(job.key)} (inference)",
        classifier,
        cached_tokenizing(running, settings, tokenizer, is_decoder(model)),
        parts,
        as_bf16=job.context.keep == "none" and classifier.hardware.dtype == torch.bfloat16,
    )


def facts_of(extraction: Extraction) -> dict[str, Any]:
    model = extraction.classifier.model
    facts: dict[str, Any] = {"labels": output_labels(model)}
    if any(part.layers == "readout" for part in extraction.inferences):
        layer = last_linear(model)
        name = next(name for name, module in model.named_modules() if module is layer)
        facts["last_linear"] = {
            "name": name,
            "features": layer.in_features,
            "has_bias": layer.bias is not None,
        }
    hardware = extraction.classifier.hardware
    return hardware.describe() | hardware.memory_use() | facts
