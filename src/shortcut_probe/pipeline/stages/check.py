"""The `check` stage, which finds out before any training whether a model can do a task.

For a fine-tuned checkpoint, it also tests that the outputs mean what the checkpoint's config says they do.
For a language model, it tests the prompt and the answers.
"""

import json
from typing import Any

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment
from transformers import AutoConfig, PreTrainedModel

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import is_decoder, max_positions, output_labels
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.pipeline.analysis import MIN_SHARE_ABOVE_CHANCE
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import CheckSettings
from shortcut_probe.pipeline.stages.check_cue import require_usable_cue
from shortcut_probe.pipeline.stages.opening import (
    make_tokenizing,
    model_name,
    open_fetched,
    shrink_frozen_weights,
)
from shortcut_probe.pipeline.stages.prompting import errors_in_config_terms, open_prompted
from shortcut_probe.pipeline.store.artefacts import pretrained_folder, read_rows, scan_rows

SAMPLE_ROWS = 200  # on which a checkpoint's labels, or a prompt, are tested
MIN_ACCURACY_GAIN = 0.15  # that another order of the labels must bring: over three standard errors


def run(job: Job, settings: CheckSettings) -> dict[str, Any]:
    """Refuse a model with damaged weights, too few positions, no view of the cue, or mixed-up labels.

    The facts that it returns tell later jobs whether the model is a decoder, and whether it can pack several
    texts into one sequence.
    """
    if settings.prompt:
        return _check_prompted(job, settings)
    model, tokenizer = open_fetched(job, settings)
    _require_finite_weights(job, model)
    _require_room(job, settings, max_positions(model), "tokens")
    tokenize = make_tokenizing(settings, tokenizer, is_decoder(model))
    if settings.shortcut:
        require_usable_cue(job, settings.shortcut, tokenize)
    longest = max(tokenize.max_length, settings.eval_length)
    shrink_frozen_weights(job, settings, model)
    classifier = make_classifier(model, detect_hardware("fp32"), longest)
    if settings.head is not None:  # the model keeps the head that it was fine-tuned with
        _require_enough_labels(job, settings, model)
        _require_matching_labels(job, settings, classifier, tokenize)
    return {"architecture": type(model).__name__, "decoder": is_decoder(model), "packed": classifier.packs}


@errors_in_config_terms()
def _check_prompted(job: Job, settings: CheckSettings) -> dict[str, Any]:
    """Check a language model with its prompt and its answers. Opening it refuses most faults of those two."""
    classifier = open_prompted(job, settings, "fp32")
    model = classifier.model
    _require_finite_weights(job, model)
    if classifier.reads_ahead():
        raise UserError(
            f"{model_name(job)} reads a text in both directions, as BERT does, so it cannot continue a "
            "prompt. Leave `prompt` out, or choose a model that generates text."
        )
    _require_room(job, settings, classifier.predictor.room, "tokens beside its `prompt` and its answer")
    _require_enough_labels(job, settings, model)
    # Tokenizing refuses rows that do not fit the prompt's fields, and a chat template that drops their words.
    rows = scan_rows(job.input("source")).head(SAMPLE_ROWS).select(TEXT_COLUMNS).collect()
    classifier.tokenize(rows.rows())
    if settings.shortcut:
        require_usable_cue(job, settings.shortcut, classifier.tokenize)
    return {"architecture": type(model).__name__, "decoder": not model.config.is_encoder_decoder}


def _require_finite_weights(job: Job, model: PreTrainedModel) -> None:
    """Refuse a model with a weight that is NaN or infinite."""
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise UserError(
                f"{model_name(job)} holds NaN or infinity, in {name}. Its files are damaged, or its own "
                "training diverged. Use another checkpoint."
            )


def _require_room(job: Job, settings: CheckSettings, room: int, unit: str) -> None:
    """Refuse a limit above the `room` that the model has for a row. `unit` follows it in the error."""
    lengths = {"max_length": settings.tokens.max_length, "eval_length": settings.eval_length}
    for key, length in lengths.items():
        if length > room:
            raise UserError(
                f"tokens.{key} is {length}, but {model_name(job)} reads at most {room} {unit}. Lower it."
            )


def _require_enough_labels(job: Job, settings: CheckSettings, model: PreTrainedModel) -> None:
    """Refuse a model with NLI's two labels, unless it is scored only on sets that have two."""
    names = output_labels(model)
    if len(names) < len(settings.labels) and not settings.may_merge:
        raise UserError(
            f"{model_name(job)} has two labels ({', '.join(names)}), but this experiment scores sets that "
            "have three. Give it an experiment of its own, with `evaluate: [hans]` and no `repair`."
        )


def _require_matching_labels(
    job: Job, settings: CheckSettings, classifier: Classifier, tokenize: Tokenizing
) -> None:
    """Refuse a fine-tuned checkpoint whose labels are in the wrong order.

    A linear assignment finds the names for the outputs that score best on a sample. The order is wrong if
    those clearly beat both the checkpoint's own order and the majority class.
    """
    names = output_labels(classifier.model)
    rows = _rows_to_test_labels(job, settings, names)
    logits, _ = classifier.predict(tokenize(rows.drop("label").rows()))
    is_answer = np.eye(len(names))[logits.argmax(1)]  # [rows, outputs]
    # [outputs, names]: the share of all rows that an output would get right if it had that name
    shares_right = is_answer.T @ allowed_answers(rows["label"], names) / len(rows)
    outputs, best_order = linear_sum_assignment(shares_right, maximize=True)
    best_accuracy = shares_right[outputs, best_order].sum()
    accuracy = shares_right.trace()
    chance = rows["label"].value_counts()["count"].to_numpy().max() / len(rows)
    if best_accuracy > max(accuracy + MIN_ACCURACY_GAIN, chance + MIN_SHARE_ABOVE_CHANCE * (1 - chance)):
        stored_names = AutoConfig.from_pretrained(pretrained_folder(job), trust_remote_code=False).id2label
        mapping = {stored_names[output]: names[index] for output, index in enumerate(best_order)}
        raise UserError(
            f"The labels of {model_name(job)} seem to be in another order than its outputs. As they are, it "
            f"gets {accuracy:.0%} of {len(rows)} rows right, and in the order that fits best, "
            f"{best_accuracy:.0%}. Put this beside its id in the config: "
            f"`labels: {json.dumps(mapping, ensure_ascii=False)}`."
        )


def _rows_to_test_labels(job: Job, settings: CheckSettings, names: list[str]) -> pl.DataFrame:
    """Return the text, text_pair and label of rows that a checkpoint with these outputs should get right."""
    source = read_rows(job.input("source"))
    held_out = source.filter(~pl.col("split").is_in(["train", "pool"]))
    if not held_out.is_empty():
        source = held_out
    if len(set(names)) < len(names):  # several outputs count as one class, so the rows' labels must too
        source = source.with_columns(
            pl.col("label").replace_strict(settings.labels, settings.labels, default=settings.labels[0])
        )
    rows = source.sample(min(len(source), SAMPLE_ROWS), shuffle=True, seed=0)
    rows = rows.select("text", "text_pair", "label")
    if settings.is_like_training:
        return rows

    # On a challenge set, even the right order may score badly. So each text is paired with itself and with
    # another row's second text, where the answers are obvious.
    rows = rows.head(SAMPLE_ROWS // 2)
    positive = "entailment" if "entailment" in names else "duplicate"
    unrelated_texts = rows["text_pair"][np.roll(np.arange(len(rows)), 1)]
    same = rows.with_columns(text_pair="text", label=pl.lit(positive))
    unrelated = rows.with_columns(text_pair=unrelated_texts, label=pl.lit(f"non-{positive}"))
    return pl.concat([same, unrelated])
