"""Find out, before any training, whether a model can do a task."""

from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.cues.case import Case
from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import is_decoder, max_positions
from shortcut_probe.models.fast.classifier import make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import CheckSettings, Variant
from shortcut_probe.pipeline.stages.artefacts import make_shortcut, read_rows
from shortcut_probe.pipeline.stages.opening import model_name, open_fetched, tokenizing

SAMPLE_ROWS = 200


def run(job: Job, settings: CheckSettings) -> dict[str, Any]:
    model, tokenizer = open_fetched(job, settings)
    if damaged := [name for name, weight in model.named_parameters() if not weight.isfinite().all()]:
        raise UserError(
            f"{model_name(job)} holds NaN or infinity, in {damaged[0]}. Its files are damaged, or its own "
            "training diverged. Use another checkpoint."
        )
    tokenize = tokenizing(settings, tokenizer, is_decoder(model))
    lengths = {"max_length": tokenize.max_length, "eval_length": settings.eval_length}
    for key, length in lengths.items():
        if length > max_positions(model):
            raise UserError(
                f"tokens.{key} is {length}, but {model_name(job)} reads at most {max_positions(model)} "
                "tokens. Lower it."
            )
    if settings.shortcut:
        _require_visible_cue(job, settings.shortcut, tokenize)
    classifier = make_classifier(model, detect_hardware("fp32"), max(lengths.values()))
    return {"architecture": type(model).__name__, "decoder": is_decoder(model), "packed": classifier.packs}


def _require_visible_cue(job: Job, variant: Variant, tokenize: Tokenizing) -> None:
    rows = read_rows(job.input("source")).head(SAMPLE_ROWS)
    if not (shortcut := make_shortcut(variant, rows, [])).is_edited:
        return
    forms = (
        tokenize(shortcut.inject(rows, pl.lit(cue)).select("text", "text_pair").rows()) for cue in (0, 1)
    )
    if np.mean([np.array_equal(a.ids, b.ids) for a, b in zip(*forms, strict=True)]) > 0.5:
        cause, fix = "maps both forms of the cue to the same tokens", "another model or another shortcut"
        if isinstance(shortcut.cue, Case):
            cause, fix = "is uncased", "a cased model, such as distilbert/distilgpt2"
        raise UserError(
            f"The tokenizer of {model_name(job)} {cause}, so the model would never see the {variant.name} "
            f"cue and would only seem robust to it. Use {fix}."
        )
