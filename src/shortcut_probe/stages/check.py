"""Find out, before any training, whether a model can do a task."""

from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.data.shortcuts.base import InjectedShortcut
from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import is_decoder, max_positions
from shortcut_probe.models.classifier import make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.loading import load_pretrained, load_tokenizer
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.stages.artefacts import make_shortcut, pretrained_folder, read_rows
from shortcut_probe.study.job import Job
from shortcut_probe.study.manifest import read_manifest

SAMPLE_ROWS = 200


def run(job: Job) -> dict[str, Any]:
    folder = pretrained_folder(job)
    name = read_manifest(job.input("model"))["settings"].get("id", folder)
    tokenizer = load_tokenizer(folder)
    model = load_pretrained(folder, job.settings["labels"], tokenizer.pad_token_id, seed=0)
    tokenize = Tokenizing(tokenizer, is_decoder(model), **job.settings["tokens"])
    if tokenize.max_length > max_positions(model):
        raise UserError(
            f"tokens.max_length is {tokenize.max_length}, but {name} reads at most {max_positions(model)} "
            "tokens. Lower it."
        )

    shortcut = make_shortcut(job)
    if isinstance(shortcut, InjectedShortcut):
        rows = read_rows(job.input("source")).head(SAMPLE_ROWS)
        forms = (
            tokenize(shortcut.inject(rows, pl.lit(cue)).select("text", "text_pair").rows()) for cue in (0, 1)
        )
        if np.mean([np.array_equal(a.ids, b.ids) for a, b in zip(*forms, strict=True)]) > 0.5:
            raise UserError(
                f"The tokenizer of {name} {shortcut.erased_by}, so the model would never see the "
                f"{job.settings['shortcut']['name']} cue and would only seem robust to it. {shortcut.remedy}"
            )
    classifier = make_classifier(model, detect_hardware("fp32"), tokenize.max_length)
    return {"architecture": type(model).__name__, "decoder": is_decoder(model), "packed": classifier.packs}
