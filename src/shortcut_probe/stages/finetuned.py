"""Opening a finished run, for the stages that read it."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from shortcut_probe.models.architecture import is_decoder
from shortcut_probe.models.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.loading import load_finetuned, load_tokenizer
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.stages.inputs import read_rows
from shortcut_probe.study.job import Job
from shortcut_probe.study.manifest import read_manifest


@dataclass(frozen=True)
class Finetuned:
    classifier: Classifier
    tokenize: Tokenizing
    steps: list[int]
    sets: pl.DataFrame
    facts: dict[str, Any]  # for the reader's own manifest


def open_finetuned(job: Job) -> Finetuned:
    run, dataset = read_manifest(job.input("run")), read_manifest(job.input("dataset"))
    sets = read_rows(job.input("dataset"))
    checkpoint, settings = job.input("run") / "checkpoint", run["settings"]
    model, hardware = load_finetuned(checkpoint), detect_hardware(settings["precision"])
    return Finetuned(
        make_classifier(model, hardware, settings["tokens"]["max_length"]),
        Tokenizing(load_tokenizer(checkpoint), is_decoder(model), **settings["tokens"]),
        run["snapshot_steps"],
        sets,
        hardware.describe()
        | {"model_commit": run["model_commit"]}
        | {name: dataset[name] for name in ("data_commit", "splits")},
    )
