"""Loading tokenizers and transformers models from a folder, and refusing a checkpoint that would mislead.

transformers fills any weight that a checkpoint lacks with random numbers, and only warns. Here that is an
error, except for a head that is about to be trained. No code from the hub is ever fetched or run.
"""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedModel,
)
from transformers.integrations import hub_kernels
from transformers.utils import logging

from shortcut_probe.errors import UserError, first_line

# transformers would warn about the new head on every load. Real faults are raised below.
logging.set_verbosity_error()
logging.disable_progress_bar()

ALIGNMENT = 64  # torch starts each tensor that it allocates at a multiple of this many bytes
LoadedClassifier = tuple[PreTrainedModel, set[str]]  # a model, and the names of the weights left random

# After `keep_last_model`, this holds the classifier that was loaded last, by all that decided its loading.
_last_model: dict[str, LoadedClassifier] | None = None


def keep_last_model() -> None:
    """From now on, keep the last classifier that was loaded in main memory, and serve copies of it.

    This is for a process that runs several jobs in turn. The folder is read again if any of its files has
    changed, or if the head needs another number of labels.
    """
    global _last_model
    if _last_model is None:
        _last_model = {}


def load_saved_tokenizer(folder: Path) -> Any:
    """Return the folder's tokenizer just as it was saved, which is how an audit must use it."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise UserError(f"The tokenizer in {folder} cannot be loaded: {first_line(error)}.") from error
    # Without its files, a tokenizer still loads, with a vocabulary of a few special tokens.
    names = [name for role, name in tokenizer.vocab_files_names.items() if role != "tokenizer_config_file"]
    if names and not any((folder / name).is_file() for name in (*names, "tokenizer.json")):
        raise UserError(f"{folder} holds no tokenizer vocabulary. Save the tokenizer beside the model.")
    return tokenizer


def load_tokenizer(folder: Path) -> Any:
    """Return the folder's tokenizer, set up for training: it pads and truncates on the right.

    Many decoders have no pad token, and then the end token or the unknown token serves as one.
    """
    tokenizer = load_saved_tokenizer(folder)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    if tokenizer.pad_token is None:
        raise UserError(f"The tokenizer in {folder} has no pad, end or unknown token. Give it a pad token.")
    tokenizer.padding_side = "right"
    tokenizer.truncation_side = "right"
    return tokenizer


def load_pretrained(folder: Path, labels: Sequence[str], pad_id: int, seed: int) -> PreTrainedModel:
    """Return the checkpoint's backbone under a new head for these labels, whatever head it had.

    The seed alone decides the new head's weights.
    """
    model, missing = load_classifier(
        folder, num_labels=len(labels), pad_token_id=pad_id, problem_type="single_label_classification"
    )
    model.config.id2label = dict(enumerate(labels))
    model.config.label2id = {label: index for index, label in enumerate(labels)}
    vars(model.config).pop("chat_form", None)  # it described the training of the old head
    refuse_encoder_decoder(model, folder)
    refuse_missing_weights(folder, _backbone_weights(model, missing))
    rng = np.random.default_rng(seed)
    deviation = getattr(model.config, "initializer_range", 0.02)
    for name, module in model.named_modules():
        # The only weights of the backbone that can still be missing are those of BERT's pooler.
        is_new = not name.startswith(f"{model.base_model_prefix}.") or f"{name}.weight" in missing
        if is_new and isinstance(module, torch.nn.Linear):
            weights = rng.normal(0, deviation, module.weight.shape)
            module.weight.data = torch.tensor(weights, dtype=torch.float32)
            if module.bias is not None:
                torch.nn.init.zeros_(module.bias)
    return model


def load_finetuned(folder: Path) -> PreTrainedModel:
    """Return a trained classifier with its own head."""
    model, missing = load_classifier(folder)
    if missing and not _backbone_weights(model, missing):
        raise UserError(
            f"The checkpoint in {folder} has no classifier head. Name one that is fine-tuned, or audit a "
            "language model with --prompt."
        )
    refuse_missing_weights(folder, missing)
    return model


def load_language_model(folder: Path) -> Any:
    """Return the checkpoint as a model that generates text: a decoder, or an encoder-decoder such as T5."""
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        auto_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        model, report = _load_without_hub_code(auto_class, folder, config)
    except Exception as error:
        raise UserError(
            f"The model in {folder} cannot be loaded as a language model: {first_line(error)}. For a "
            "classifier, leave --prompt out."
        ) from error
    refuse_missing_weights(folder, set(report["missing_keys"]))
    return model


def load_classifier(folder: Path, **overrides: Any) -> LoadedClassifier:
    """Return the checkpoint as a sequence classifier, and the names of the weights that were left random.

    Those are the weights that the checkpoint lacks, or has in another shape. The caller must deal with them.
    `overrides` replace values in the config.
    """
    if _last_model is None:
        return _read_classifier(folder, overrides)
    identity = repr([folder, _file_versions(folder), overrides])
    if identity not in _last_model:
        _last_model.clear()  # before the next is read, so that two are never kept
        _last_model[identity] = _read_classifier(folder, overrides)
    model, missing = _last_model[identity]
    copies = {id(weight): _copy_weight(weight) for weight in model.parameters()}
    return deepcopy(model, copies), set(missing)


def _copy_weight(weight: torch.nn.Parameter) -> torch.nn.Parameter:
    """Return a copy of a weight that has the same alignment in memory.

    Weights in fp32 are mapped from their file, where they may start at any address. On a CPU, the last bits
    of a matrix product depend on that address, so an ordinary copy would train to slightly other weights.
    """
    if not weight.is_contiguous() or weight.data_ptr() % ALIGNMENT == 0:
        return deepcopy(weight)
    memory = np.empty(weight.nbytes + ALIGNMENT, np.uint8)
    offset = (weight.data_ptr() - memory.ctypes.data) % ALIGNMENT
    copy = torch.frombuffer(memory, dtype=weight.dtype, count=weight.numel(), offset=offset)
    return torch.nn.Parameter(copy.view_as(weight).copy_(weight.detach()), weight.requires_grad)


def _file_versions(folder: Path) -> list[tuple[str, int, int, int, int]]:
    """Return facts about each file in a folder, of which one changes whenever the file does."""
    statuses = {path.name: path.stat() for path in sorted(folder.glob("*")) if path.is_file()}
    return [
        (name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for name, status in statuses.items()
    ]


def _read_classifier(folder: Path, overrides: dict[str, Any]) -> LoadedClassifier:
    """Build the classifier from the folder's files."""
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config.update(overrides)
        if getattr(config, "activation_function", None) == "gelu_new":
            config.activation_function = "gelu_pytorch_tanh"  # the same function, as one kernel
        model, report = _load_without_hub_code(
            AutoModelForSequenceClassification, folder, config, ignore_mismatched_sizes=True
        )
    except Exception as error:
        raise UserError(
            f"The model in {folder} cannot be loaded as a sequence classifier: {first_line(error)}. "
            "Check that its files are whole, or choose another model."
        ) from error
    misshapen = {name for name, *_ in report["mismatched_keys"]}
    return model, misshapen.union(report["missing_keys"])


def refuse_encoder_decoder(model: PreTrainedModel, folder: Path) -> None:
    """Refuse a model such as T5 or BART, which can be audited but which a study cannot train or probe."""
    if model.config.is_encoder_decoder:
        raise UserError(
            f"The model in {folder} is an encoder-decoder. A study needs an encoder or a decoder."
        )


def refuse_missing_weights(folder: Path, missing: set[str]) -> None:
    """Refuse the checkpoint in this folder if `missing` names any weights."""
    if missing:
        raise UserError(
            f"The checkpoint in {folder} lacks {len(missing)} of the model's weights, such as "
            f"{min(missing)}, which would be left random. Download or save it again."
        )


def _load_without_hub_code(auto_class: Any, folder: Path, config: Any, **options: Any) -> Any:
    """Return the model in fp32, and transformers' report of the weights that it did not find.

    On a GPU, transformers would by default fetch kernels from the hub and run them. Each way to that is shut.
    """
    for name in ("_attn_implementation", "_experts_implementation"):  # a config may name a hub kernel
        if getattr(config, name) not in ("eager", "sdpa"):
            setattr(config, name, None)
    # A few architectures ask for a kernel whatever `use_kernels` says, and do without if that fails.
    refusal = RuntimeError("it needs code from the hub, which is never fetched")
    with patch.object(hub_kernels, "get_kernel_hub", side_effect=refusal, create=True):
        return auto_class.from_pretrained(
            folder,
            config=config,
            # transformers keeps a checkpoint's own dtype. In bf16, most updates at 2e-5 round to nothing.
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,
            **options,
        )


def _backbone_weights(model: PreTrainedModel, names: set[str]) -> set[str]:
    """Return those of the weights' names that belong to the backbone, and not to the head.

    BERT's pooler counts as head, since the checkpoints of masked language models often lack it.
    """
    prefix = f"{model.base_model_prefix}."
    return {name for name in names if name.startswith(prefix) and ".pooler." not in name}
