"""The `check` stage, which finds out before any training whether a model can do a task.

For a fine-tuned checkpoint, it also tests that the outputs mean what the checkpoint's config says they do.
"""

import json
from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment
from transformers import AutoConfig

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import is_decoder, max_positions, output_labels
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.pipeline.analysis import HEADWAY
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import CheckSettings
from shortcut_probe.pipeline.stages.check_cue import require_sound_cue
from shortcut_probe.pipeline.stages.opening import model_name, open_fetched, tokenizing
from shortcut_probe.pipeline.store.artefacts import pretrained_folder, read_rows

SAMPLE_ROWS = 200
MARGIN = 0.15  # of accuracy: over three standard errors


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
        require_sound_cue(job, settings.shortcut, tokenize)
    classifier = make_classifier(model, detect_hardware("fp32"), max(lengths.values()))
    if settings.head is not None:
        require_fitting_labels(job, settings, classifier, tokenize)
    return {"architecture": type(model).__name__, "decoder": is_decoder(model), "packed": classifier.packs}


def require_fitting_labels(
    job: Job, settings: CheckSettings, classifier: Classifier, tokenize: Tokenizing
) -> None:
    names = output_labels(classifier.model)
    if len(names) < len(settings.labels) and not settings.may_merge:
        raise UserError(
            f"{model_name(job)} has two labels ({', '.join(names)}), but this experiment scores sets that "
            "have three. Give it an experiment of its own, with `evaluate: [hans]` and no `repair`."
        )
    source = read_rows(job.input("source"))
    if not (unseen := source.filter(pl.col("split") != "train")).is_empty():
        source = unseen
    if len({*names}) < len(names):  # its outputs are merged, and the rows' labels must be too
        source = source.with_columns(
            pl.col("label").replace_strict(settings.labels, settings.labels, default=settings.labels[0])
        )
    rows = source.sample(min(len(source), SAMPLE_ROWS), shuffle=True, seed=0).select(
        "text", "text_pair", "label"
    )
    if not settings.is_like_training:
        rows = _obvious_pairs(
            rows.head(SAMPLE_ROWS // 2), "entailment" if "entailment" in names else "duplicate"
        )
    answers = classifier.predict(tokenize(rows.drop("label").rows()))[0].argmax(1)
    # [outputs, names]: the share of the rows that an output would get right under each name
    right = np.eye(len(names))[answers].T @ allowed_answers(rows["label"], names) / len(rows)
    order = linear_sum_assignment(right, maximize=True)[1]
    best, fitted, given = (
        [names[index] for index in order],
        right[range(len(names)), order].sum(),
        right.trace(),
    )
    chance = rows["label"].value_counts()["count"].to_numpy().max() / len(rows)
    if fitted > max(given + MARGIN, chance + HEADWAY * (1 - chance)):
        own = AutoConfig.from_pretrained(pretrained_folder(job), trust_remote_code=False).id2label
        fitting = json.dumps({own[index]: name for index, name in enumerate(best)}, ensure_ascii=False)
        raise UserError(
            f"The labels of {model_name(job)} seem to be in another order than its outputs. As they are, it "
            f"gets {given:.0%} of {len(rows)} rows right, and in the order that fits best, "
            f"{fitted:.0%}. Put this beside its id: `labels: {fitting}`."
        )


def _obvious_pairs(rows: pl.DataFrame, same: str) -> pl.DataFrame:
    """Each text with itself, and with another row's. On a challenge set, the right order may score badly."""
    other = rows["text_pair"][np.roll(np.arange(len(rows)), 1)]
    return pl.concat(
        [
            rows.with_columns(text_pair="text", label=pl.lit(same)),
            rows.with_columns(text_pair=other, label=pl.lit(f"non-{same}")),
        ]
    )
