"""Opening a transformers model, from its files or from memory, with the backend that its options call for."""

import hashlib
import json
from dataclasses import replace
from functools import cache as memoised
from pathlib import Path
from typing import Any

import torch

from shortcut_probe.errors import UserError
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.migrations import pair_template_beside
from shortcut_probe.models.architecture import is_decoder, max_positions, without_peft
from shortcut_probe.models.backends.adapter import base_folder, is_adapter, load_adapter, virtual_tokens
from shortcut_probe.models.backends.classifier import ClassifierPredictor
from shortcut_probe.models.backends.one_label import one_label_if_needed
from shortcut_probe.models.backends.prompted import PromptedPredictor, load_language_model
from shortcut_probe.models.backends.zero_shot import ZeroShotPredictor
from shortcut_probe.models.chat_choice import in_best_form
from shortcut_probe.models.checkpoints import model_folder, refuse_pickles, require_checkpoint
from shortcut_probe.models.hardware import detect_hardware, keep_freed_memory
from shortcut_probe.models.loading import load_finetuned, load_own_tokenizer
from shortcut_probe.models.options import GENERATION, HYPOTHESIS, OFF, ModelOptions, Task, require_fields
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.models.tokenizing import Tokenizing


def open_pretrained(source: Any, options: ModelOptions, task: Task, memo: Path | None) -> Predictor:
    """`source` is a name, a model, a model with its tokenizer, or a pipeline."""
    if options.prompt and options.zero_shot:
        raise UserError("--prompt is for a language model, and --zero-shot for an NLI model. Give one.")
    if options.prompt:
        require_fields("--prompt", options.prompt, ["text", "text_pair"][: 1 + task.has_pairs])
    if options.pair_template:
        require_fields("--pair-template", options.pair_template, ["text", "text_pair"])
    if isinstance(source, tuple):
        source, options = source[0], replace(options, tokenizer=source[1])
    elif hasattr(source, "task") and hasattr(source, "tokenizer"):
        hypothesis = HYPOTHESIS if source.task == "zero-shot-classification" else None
        options = replace(options, tokenizer=source.tokenizer, zero_shot=options.zero_shot or hypothesis)
        source = source.model
    if options.chat_template and (options.prompt or options.zero_shot):
        raise UserError("--chat-template is for a classifier, not for --prompt or --zero-shot. Leave it out.")

    folders = [model_folder(source)] if isinstance(source, str) else []
    if folders:
        require_checkpoint(folders[0])
    if folders and is_adapter(folders[0]):
        folders.append(base_folder(folders[0]))
    model = _loaded(folders, options) if folders else source
    tokenizer = _tokenizer(options.tokenizer, folders, model)
    limit = min(max_positions(model) - virtual_tokens(model), tokenizer.model_max_length)
    is_in_files = bool(folders) and options.tokenizer is None
    fingerprint = memoised(
        lambda: [*_tokenizer_facts(tokenizer, is_in_files), *_weight_facts(model, folders, memo)]
    )
    if options.prompt:
        return PromptedPredictor(model, tokenizer, options, task, limit, fingerprint)
    if without_peft(model).can_generate():
        raise UserError("The model is a language model. Give it a --prompt that holds {text}.")
    recorded = _recorded_template(model, folders)
    bare = Tokenizing(tokenizer, options.within(limit), options.pair_template or recorded)
    if options.zero_shot:
        return ZeroShotPredictor(ClassifierPredictor(model, bare, fingerprint), options.zero_shot, task)

    def predictor_in(form: str) -> Predictor:
        if form == OFF:
            predictor = ClassifierPredictor(model, bare, fingerprint)
            if len(folders) == 1 and not model.config.is_encoder_decoder:
                predictor.checkpoint = source  # a study trains on bare texts
        else:
            predictor = ClassifierPredictor(model, bare.in_chat(form == GENERATION), fingerprint)
        return one_label_if_needed(predictor, options.target, task)

    form = options.chat_template or getattr(model.config, "chat_form", None)
    # A study's checkpoint, which records its pair template, was trained on bare texts.
    if not form and tokenizer.chat_template and not recorded:
        return in_best_form(predictor_in, task)
    return predictor_in(form or OFF)


def _loaded(folders: list[Path], options: ModelOptions) -> Any:
    for folder in () if options.allow_pickle else folders:
        refuse_pickles(folder)
    keep_freed_memory()
    if len(folders) == 2:
        model = load_adapter(folders[0], folders[1], as_language_model=bool(options.prompt))
    else:
        model = (load_language_model if options.prompt else load_finetuned)(folders[0])
    return model.to(detect_hardware().device)


def _tokenizer(given: Any, folders: list[Path], model: Any) -> Any:
    if isinstance(given, str | Path):
        return load_own_tokenizer(model_folder(str(given)))
    if given is not None:
        return given
    if not folders and not model.name_or_path:
        raise UserError("A loaded model needs its tokenizer. Pass it as `tokenizer`.")
    folders = folders or [model_folder(model.name_or_path)]
    folder = next((folder for folder in folders if any(folder.glob("tokenizer*"))), folders[-1])
    try:
        return load_own_tokenizer(folder)
    except UserError as error:
        raise UserError(f"{error} Or name the one that it was trained with, as --tokenizer.") from error


def _recorded_template(model: Any, folders: list[Path]) -> str | None:
    """Return the template with which the checkpoint was trained on pairs, if it records one."""
    template = getattr(model.config, "pair_template", None)
    if template is None and folders and is_decoder(model):
        template = pair_template_beside(folders[0])
    if template:
        require_fields("The checkpoint's pair_template", template, ["text", "text_pair"])
    return template


def _tokenizer_facts(tokenizer: Any, is_in_files: bool) -> list[Any]:
    sample = tokenizer("A Text, in two Cases: 1 é.")["input_ids"]
    facts = [
        sorted(tokenizer.get_vocab().items()),
        sample,
        tokenizer.truncation_side,
        tokenizer.chat_template,
    ]
    if is_in_files or not hasattr(tokenizer, "backend_tokenizer"):
        return facts
    # Each call sets these two anew.
    return [*facts, json.loads(tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}]


def _weight_facts(model: Any, folders: list[Path], memo: Path | None) -> list[Any]:
    if folders:
        hashes = Fingerprints(memo and memo / "fingerprints.json")
        files = [path for folder in folders for path in sorted(folder.iterdir()) if path.is_file()]
        facts = [hashes.of(path) for path in files if path.suffix not in (".pt", ".pth")]
        hashes.save()
        return facts
    weights = hashlib.sha256(model.config.to_json_string().encode())
    for tensor in model.state_dict().values():
        weights.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    # Which adapters are on is in no weight.
    adapters = [
        str(getattr(module, name, ""))
        for module in model.modules()
        for name in ("active_adapter", "disable_adapters", "scaling")
        if hasattr(module, "base_layer")
    ]
    return [weights.hexdigest(), adapters]
