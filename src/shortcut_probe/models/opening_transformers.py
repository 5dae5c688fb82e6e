"""Opening a transformers model, from its files or from memory, as the predictor that the options call for.

Three things are settled here besides the model itself:

- the tokenizer;
- the "chat form", which is whether a classifier gets its texts bare or inside its tokenizer's chat template;
- the "fingerprint", which is the plain values that identify the weights and the tokenizer. It is part of the
  key of the model's stored answers, so a change to its form would discard them all.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy.special import log_expit
from scipy.stats import binom

from shortcut_probe.data.labels import match_labels
from shortcut_probe.errors import UserError
from shortcut_probe.files import Fingerprints
from shortcut_probe.migrations import pair_template_beside
from shortcut_probe.models.adapters import base_folder, load_adapter, virtual_tokens
from shortcut_probe.models.architecture import is_decoder, max_positions, without_peft
from shortcut_probe.models.backends.classifier import (
    ClassifierPredictor,
    ZeroShotPredictor,
    one_label_if_needed,
)
from shortcut_probe.models.backends.prompted import PromptedPredictor
from shortcut_probe.models.backends.raters import PromptedJudge, RewardModel
from shortcut_probe.models.checkpoints import is_adapter, model_folder, refuse_pickles, require_checkpoint
from shortcut_probe.models.hardware import detect_hardware, keep_freed_memory
from shortcut_probe.models.loading import load_finetuned, load_language_model, load_saved_tokenizer
from shortcut_probe.models.options import (
    GENERATION,
    HYPOTHESIS,
    OFF,
    ON,
    SCORER,
    ModelOptions,
    Task,
    require_fields,
)
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.models.prompts import answer_names, prompt_template
from shortcut_probe.models.tokenizing import Tokenizing

PAIR_FIELDS = ["text", "text_pair"]
TRIAL_ROWS = 200  # rows on which the chat forms are compared
SIGNIFICANCE = 0.01  # of the sign test by which a chat form must beat the bare texts


def open_transformers(source: Any, options: ModelOptions, task: Task, memo: Path | None) -> Predictor:
    """Return the predictor for a folder or hub id, a loaded model, a (model, tokenizer) pair or a pipeline.

    `memo` is a folder in which the hashes of a checkpoint's files are remembered between runs.
    """
    options = _checked_options(options, task)
    if isinstance(source, tuple):
        source, given_tokenizer = source
        options = replace(options, tokenizer=given_tokenizer)
    elif hasattr(source, "task") and hasattr(source, "tokenizer"):  # a pipeline
        hypothesis = HYPOTHESIS if source.task == "zero-shot-classification" else None
        options = replace(options, tokenizer=source.tokenizer, zero_shot=options.zero_shot or hypothesis)
        source = source.model
    if options.chat_template and (options.prompt or options.zero_shot):
        raise UserError("--chat-template is for a classifier, not for --prompt or --zero-shot. Leave it out.")

    model = source
    folders: list[Path] = []  # none for a loaded model, one for a checkpoint, two for an adapter and its base
    if isinstance(source, str):
        model, folders = _load_model(source, options)
    tokenizer = _find_tokenizer(options.tokenizer, folders, model)
    token_limit = min(max_positions(model) - virtual_tokens(model), tokenizer.model_max_length)

    @cache  # hashing the weights is slow, so it is done only when needed, and once
    def fingerprint() -> list[Any]:
        is_hashed_as_files = bool(folders) and options.tokenizer is None
        weights = _file_hashes(folders, memo) if folders else _loaded_weights_fingerprint(model)
        return _tokenizer_fingerprint(tokenizer, is_hashed_as_files) + weights

    if options.prompt and task.role:
        # The judge fills in its own prompt, and the language model classifies that by the answers' names.
        choice = Task(answer_names(options.prompt, task), ["text"])
        template = options.prompt.rstrip()
        # How the prompt ends decides whether a reply starts with a space.
        whole_text = replace(options, prompt="{text}" + options.prompt.removeprefix(template))
        language_model = PromptedPredictor(model, tokenizer, whole_text, choice, token_limit, fingerprint)
        return PromptedJudge(language_model, template, task)
    if options.prompt:
        return PromptedPredictor(model, tokenizer, options, task, token_limit, fingerprint)
    if without_peft(model).can_generate():
        fix = "Audit it with --role judge." if task.role else "Give it a --prompt that holds {text}."
        raise UserError(f"The model is a language model. {fix}")
    recorded_template = _recorded_pair_template(model, folders)
    bare = Tokenizing(tokenizer, options.token_limit(token_limit), options.pair_template or recorded_template)
    if options.zero_shot:
        return ZeroShotPredictor(model, bare, fingerprint, options.zero_shot, task)

    def open_in_form(chat_form: str) -> Predictor:
        tokenizing = bare if chat_form == OFF else bare.in_chat(opens_reply=chat_form == GENERATION)
        predictor = ClassifierPredictor(model, tokenizing, fingerprint)
        if task.role:
            return RewardModel(predictor, task)
        # A study trains on bare texts, and takes neither an adapter nor an encoder-decoder.
        if chat_form == OFF and len(folders) == 1 and not model.config.is_encoder_decoder:
            predictor.checkpoint = source
        return one_label_if_needed(predictor, options.target, task)

    chat_form = options.chat_template or getattr(model.config, "chat_form", None)
    # A study's checkpoint, which records its pair template, was trained on bare texts.
    if not chat_form and tokenizer.chat_template and not recorded_template:
        if task.role:  # a reward model is trained on chats
            return open_in_form(ON)
        return _choose_chat_form(open_in_form, task)
    return open_in_form(chat_form or OFF)


def _checked_options(options: ModelOptions, task: Task) -> ModelOptions:
    """Refuse options that exclude each other, and templates that lack a field, before the slow loading.

    The result has the default prompt, if the model is a judge and the user gave none.
    """
    if options.prompt and options.zero_shot:
        raise UserError("--prompt is for a language model, and --zero-shot for an NLI model. Give one.")
    if options.zero_shot:
        task.require_choice()
    if options.pair_template:
        require_fields("--pair-template", options.pair_template, PAIR_FIELDS)
    if task.role != SCORER:
        return replace(options, prompt=prompt_template(options.prompt, task))
    if options.prompt:
        raise UserError("Only a server's model can be prompted for a score. Leave --prompt out, or serve it.")
    return options


def _load_model(name: str, options: ModelOptions) -> tuple[Any, list[Path]]:
    """Return the model of this folder or hub id, on the best device, and the folders that it came from.

    An adapter comes from two folders: its own, and then that of its base.
    """
    folder = model_folder(name)
    require_checkpoint(folder)
    folders = [folder, base_folder(folder)] if is_adapter(folder) else [folder]
    if not options.allow_pickle:
        for path in folders:
            refuse_pickles(path)
    keep_freed_memory()
    if is_adapter(folder):
        model = load_adapter(folder, folders[1], as_language_model=bool(options.prompt))
    elif options.prompt:
        model = load_language_model(folder)
    else:
        model = load_finetuned(folder)
    return model.to(detect_hardware().device), folders


def _find_tokenizer(given: Any, folders: list[Path], model: Any) -> Any:
    """Return the tokenizer that the user gave or named, or else the first one in the model's folders.

    A model that is already loaded has no folders, so the one that it was loaded from is searched.
    """
    if isinstance(given, str | Path):
        return load_saved_tokenizer(model_folder(str(given)))
    if given is not None:
        return given
    if not folders and not model.name_or_path:
        raise UserError("A loaded model needs its tokenizer. Pass it as `tokenizer`.")
    folders = folders or [model_folder(model.name_or_path)]
    folder = folders[0] if any(folders[0].glob("tokenizer*")) else folders[-1]
    try:
        return load_saved_tokenizer(folder)
    except UserError as error:
        raise UserError(f"{error} Or name the one that it was trained with, as --tokenizer.") from error


def _recorded_pair_template(model: Any, folders: list[Path]) -> str | None:
    """Return the template with which the checkpoint was trained on pairs, if it records one."""
    template = getattr(model.config, "pair_template", None)
    if template is None and folders and is_decoder(model):
        template = pair_template_beside(folders[0])
    if template:
        require_fields("The checkpoint's pair_template", template, PAIR_FIELDS)
    return template


# The fingerprint.


def _tokenizer_fingerprint(tokenizer: Any, is_hashed_as_files: bool) -> list[Any]:
    """Return plain values that differ if the tokenizer would encode texts differently.

    A fast tokenizer's full definition is included, unless its files are hashed with the model's anyway.
    """
    sample_ids = tokenizer("A Text, in two Cases: 1 é.")["input_ids"]
    vocabulary = sorted(tokenizer.get_vocab().items())
    values = [vocabulary, sample_ids, tokenizer.truncation_side, tokenizer.chat_template]
    if not is_hashed_as_files and hasattr(tokenizer, "backend_tokenizer"):
        definition = json.loads(tokenizer.backend_tokenizer.to_str())
        values.append(definition | {"truncation": None, "padding": None})  # each call sets these two anew
    return values


def _file_hashes(folders: list[Path], memo: Path | None) -> list[str]:
    """Return the hash of each file in the folders, but for .pt and .pth files such as an optimiser's."""
    fingerprints = Fingerprints(memo / "fingerprints.json" if memo else None)
    hashes = [
        fingerprints.of(path)
        for folder in folders
        for path in sorted(folder.iterdir())
        if path.is_file() and path.suffix not in (".pt", ".pth")
    ]
    fingerprints.save()
    return hashes


def _loaded_weights_fingerprint(model: Any) -> list[Any]:
    """Return a hash of a loaded model's config and weights, and the settings of any adapters in it."""
    content = hashlib.sha256(model.config.to_json_string().encode())
    for tensor in model.state_dict().values():
        raw_bytes = tensor.cpu().contiguous().flatten().view(torch.uint8)
        content.update(raw_bytes.numpy().data)
    # No weight shows which adapters are switched on, or how strongly.
    adapter_settings = [
        str(getattr(module, name, ""))
        for module in model.modules()
        if hasattr(module, "base_layer")
        for name in ("active_adapter", "disable_adapters", "scaling")
    ]
    return [content.hexdigest(), adapter_settings]


# The chat form. No checkpoint has to say whether it was trained inside its chat template.


def _choose_chat_form(open_in_form: Callable[[str], Predictor], task: Task) -> Predictor:
    """Return the predictor of bare texts, unless the model is significantly more accurate in a chat form.

    `open_in_form` opens the model for one of the forms. The result has a note that says what was chosen.
    """
    predictors = {OFF: open_in_form(OFF)}
    rows = _trial_rows(task, predictors[OFF].labels)
    chosen = OFF
    evidence = ""
    if rows is not None:
        margins = {OFF: _label_margins(predictors[OFF], rows)}
        for form in (ON, GENERATION):
            with suppress(UserError):  # nothing was trained in a template that cannot take these rows
                predictors[form] = open_in_form(form)
                margins[form] = _label_margins(predictors[form], rows)

        correct = {form: values > 0 for form, values in margins.items()}
        better_forms = [form for form in correct if _is_significantly_better(correct[form], correct[OFF])]
        # Two forms may both get every training row right, but training lowered the log loss in only one.
        chosen = max(better_forms, key=lambda form: log_expit(margins[form]).mean(), default=OFF)
        accuracies = ", ".join(f"{hits.mean():.0%} with {form}" for form, hits in correct.items())
        evidence = f" On {len(rows)} rows, its accuracy was {accuracies}."

    predictors[chosen].opening_notes = [
        f"The tokenizer has a chat template, and the model was run with --chat-template {chosen}.{evidence} "
        "If it was trained in another form, name that with the flag."
    ]
    return predictors[chosen]


def _trial_rows(task: Task, model_labels: Sequence[str]) -> pl.DataFrame | None:
    """Return up to TRIAL_ROWS of the user's rows, even among the labels, and with the model's label names.

    Training rows are preferred, since a model may fail other rows in any form. The result is None if there
    are no rows, or if one of their labels is not the model's.
    """
    table = task.tables.get("train", task.tables.get("data"))
    if table is None:
        return None
    labels = table["label"].unique()
    model_names = match_labels(labels, model_labels) | match_labels(labels, model_labels, task.renamed)
    if len(model_names) < len(labels):
        return None
    rows = table.sample(fraction=1, shuffle=True, seed=0).with_columns(pl.col("label").replace(model_names))
    rank_within_label = pl.int_range(pl.len()).over("label")
    return rows.sort(rank_within_label, maintain_order=True).head(TRIAL_ROWS)


def _label_margins(predictor: Predictor, rows: pl.DataFrame) -> np.ndarray:
    """Return how far the logit of each row's true label is ahead of the largest other logit."""
    logits = predictor.predict(rows.select("text", "text_pair").rows()).logits
    is_true_label = rows["label"].to_numpy()[:, None] == np.array(predictor.labels)
    true_logits = np.where(is_true_label, logits, -np.inf).max(1)
    return true_logits - np.where(is_true_label, -np.inf, logits).max(1)


def _is_significantly_better(correct: np.ndarray, other_correct: np.ndarray) -> bool:
    """Return whether one form gets more rows right than another, by a one-sided sign test.

    Each array says for each row whether that form's prediction is right.
    """
    wins = (correct & ~other_correct).sum()
    disagreements = (correct != other_correct).sum()
    return binom.sf(wins - 1, disagreements, 0.5) < SIGNIFICANCE
