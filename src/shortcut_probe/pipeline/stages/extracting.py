"""What the stages that open a model share."""

from pathlib import Path
from typing import Any

import polars as pl
from transformers import PreTrainedModel

from shortcut_probe.data.labels import match_labels
from shortcut_probe.models.architecture import is_decoder, last_linear, output_labels
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.fast.token_cache import TokenCache
from shortcut_probe.models.hardware import detect_hardware, keep_freed_memory
from shortcut_probe.models.loading import load_finetuned, load_pretrained, load_tokenizer
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.pipeline.extraction import Extraction, Inference
from shortcut_probe.pipeline.job import Job, readable_part
from shortcut_probe.pipeline.manifest import inherited, read_manifest
from shortcut_probe.pipeline.stages.artefacts import pretrained_folder, scan_rows, task_labels


def cached_tokenizing(job: Job, tokenizer: Any, for_decoder: bool) -> TokenCache:
    """A checkpoint has the tokenizer of the model that it began as."""
    model = job.settings["model"]
    commits = [commit for origin, _, commit in inherited(job, "commits") if origin == model]
    tokenize = Tokenizing(tokenizer, for_decoder, **job.settings["tokens"])
    return TokenCache(tokenize, [model, commits], Path(job.folder).parents[1] / "tokens")


def model_name(job: Job) -> str:
    return str(job.context["model_folder"] or read_manifest(job.input("model"))["settings"]["id"])


def open_fetched(job: Job) -> tuple[PreTrainedModel, Any]:
    """The model and its tokenizer. It gets a new head, unless the job says how to read its own."""
    folder, settings = pretrained_folder(job), job.settings
    tokenizer = load_tokenizer(folder)
    if settings.get("head") is None:
        return load_pretrained(
            folder, task_labels(job), tokenizer.pad_token_id, settings.get("seed", 0)
        ), tokenizer
    model = load_finetuned(folder, pad_token_id=tokenizer.pad_token_id)
    names = match_labels(model_name(job), output_labels(model), task_labels(job), settings["head"])
    model.config.id2label = dict(enumerate(names))
    return model, tokenizer


def facts_of(extraction: Extraction) -> dict[str, Any]:
    classifier = extraction.classifier
    facts: dict[str, Any] = {"labels": output_labels(classifier.model)}
    if any(inference.layers == "readout" for inference in extraction.inferences):
        layer = last_linear(classifier.model)
        name = next(name for name, module in classifier.model.named_modules() if module is layer)
        facts["last_linear"] = {
            "name": name,
            "features": layer.in_features,
            "has_bias": layer.bias is not None,
        }
    return classifier.hardware.describe() | facts


def open_classifier(job: Job, model: PreTrainedModel) -> Classifier:
    """A job that failed may have run out of memory, so each retry halves the tokens of a pass."""
    hardware = detect_hardware(job.settings["precision"])
    classifier = make_classifier(model, hardware, job.settings["tokens"]["max_length"])
    classifier.token_budget = job.context["token_budget"] >> (job.context.get("attempt", 1) - 1)
    return classifier


def open_extraction(job: Job, model: PreTrainedModel, tokenizer: Any) -> Extraction:
    settings = job.settings
    keep_freed_memory()
    inferences = [
        Inference(
            scan_rows(job.input(inference["input"])).filter(pl.col("set").is_in(inference["sets"])),
            inference["layers"],
            inference["pooling"],
        )
        for inference in settings["readings"]
    ]
    return Extraction(
        f"{readable_part(job.key)} (inference)",
        open_classifier(job, model),
        cached_tokenizing(job, tokenizer, is_decoder(model)),
        inferences,
    )


def open_checkpoint(job: Job) -> Extraction:
    checkpoint = job.input("run") / "checkpoint"
    return open_extraction(job, load_finetuned(checkpoint), load_tokenizer(checkpoint))
