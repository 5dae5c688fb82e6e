"""What the three extraction stages share."""

from pathlib import Path
from typing import Any

import polars as pl
from transformers import PreTrainedModel

from shortcut_probe.models.architecture import is_decoder
from shortcut_probe.models.classifier import make_classifier
from shortcut_probe.models.hardware import detect_hardware, keep_freed_memory
from shortcut_probe.models.loading import load_finetuned, load_tokenizer
from shortcut_probe.models.token_cache import TokenCache
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.stages.artefacts import scan_rows
from shortcut_probe.states.extraction import Extraction, Reading
from shortcut_probe.study.job import Job, readable_part
from shortcut_probe.study.manifest import inherited


def cached_tokenizing(job: Job, tokenizer: Any, for_decoder: bool) -> TokenCache:
    """A checkpoint has the tokenizer of the model that it began as."""
    model = job.settings["model"]
    commits = [commit for origin, _, commit in inherited(job, "commits") if origin == model]
    tokenize = Tokenizing(tokenizer, for_decoder, **job.settings["tokens"])
    return TokenCache(tokenize, [model, commits], Path(job.folder).parents[1] / "tokens")


def open_extraction(job: Job, model: PreTrainedModel, tokenizer: Any) -> Extraction:
    settings = job.settings
    keep_freed_memory()
    readings = [
        Reading(
            scan_rows(job.input(reading["input"])).filter(pl.col("set").is_in(reading["sets"])),
            reading["layers"],
            reading["pooling"],
        )
        for reading in settings["readings"]
    ]
    return Extraction(
        f"{readable_part(job.key)} (reading)",
        make_classifier(model, detect_hardware(settings["precision"]), settings["tokens"]["max_length"]),
        cached_tokenizing(job, tokenizer, is_decoder(model)),
        readings,
    )


def open_checkpoint(job: Job) -> Extraction:
    checkpoint = job.input("run") / "checkpoint"
    return open_extraction(job, load_finetuned(checkpoint), load_tokenizer(checkpoint))
