"""Opening a checkpoint as a sequence classifier, and refusing one that would mislead."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, PreTrainedModel
from transformers.integrations import hub_kernels
from transformers.utils import logging

from shortcut_probe.errors import UserError, first_line

# The load report warns about the new head on every load; real faults are raised below.
logging.set_verbosity_error()
logging.disable_progress_bar()


def load_own_tokenizer(folder: Path) -> Any:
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
    """The tokenizer, set to pad on the right, with a pad token even if its model had none."""
    tokenizer = load_own_tokenizer(folder)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    if tokenizer.pad_token is None:
        raise UserError(f"The tokenizer in {folder} has no pad, end or unknown token. Give it a pad token.")
    tokenizer.padding_side = tokenizer.truncation_side = "right"
    return tokenizer


def load_pretrained(folder: Path, labels: Sequence[str], pad_id: int, seed: int) -> PreTrainedModel:
    """The checkpoint's backbone under a new head, whatever head it had."""
    model, absent = load_with_report(
        folder,
        id2label=dict(enumerate(labels)),
        label2id={label: index for index, label in enumerate(labels)},
        pad_token_id=pad_id,
        problem_type="single_label_classification",
    )
    vars(model.config).pop("chat_form", None)  # it described the training of the old head
    refuse_encoder_decoder(model, folder)
    backbone = f"{model.base_model_prefix}."
    require_weights(folder, _of_backbone(model, absent))
    rng = np.random.default_rng(seed)
    spread = getattr(model.config, "initializer_range", 0.02)
    for name, module in model.named_modules():
        is_new = not name.startswith(backbone) or f"{name}.weight" in absent
        if is_new and isinstance(module, torch.nn.Linear):
            module.weight.data = torch.tensor(rng.normal(0, spread, module.weight.shape), dtype=torch.float32)
            if module.bias is not None:
                torch.nn.init.zeros_(module.bias)
    return model


def load_finetuned(folder: Path, **overrides: Any) -> PreTrainedModel:
    """A checkpoint as it is, head included."""
    model, absent = load_with_report(folder, **overrides)
    if absent and not _of_backbone(model, absent):
        raise UserError(
            f"The checkpoint in {folder} has no classifier head. Name one that is fine-tuned, or audit a "
            "language model with --prompt."
        )
    require_weights(folder, absent)
    return model


def refuse_encoder_decoder(model: PreTrainedModel, folder: Path) -> None:
    if model.config.is_encoder_decoder:
        raise UserError(
            f"The model in {folder} is an encoder-decoder. A study needs an encoder or a decoder."
        )


def load_weights(kind: Any, folder: Path, config: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
    """In fp32, and with no code from the hub, which on a GPU transformers would otherwise fetch and run."""
    for name in ("_attn_implementation", "_experts_implementation"):  # a config may name a hub kernel
        if getattr(config, name) not in ("eager", "sdpa"):
            setattr(config, name, None)
    # A few architectures ask for a kernel whatever `use_kernels` says, and do without if that fails.
    refusal = RuntimeError("it needs code from the hub, which is never fetched")
    with patch.object(hub_kernels, "get_kernel_hub", side_effect=refusal, create=True):
        return kind.from_pretrained(
            folder,
            config=config,
            # transformers keeps a checkpoint's own dtype. In bf16, most updates at 2e-5 round to nothing.
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,
            **options,
        )


def load_with_report(folder: Path, **overrides: Any) -> tuple[PreTrainedModel, set[str]]:
    """The model, and the names of the weights that the checkpoint did not supply."""
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config.update(overrides)
        if getattr(config, "activation_function", None) == "gelu_new":
            config.activation_function = "gelu_pytorch_tanh"  # the same function, as one kernel
        model, report = load_weights(
            AutoModelForSequenceClassification, folder, config, ignore_mismatched_sizes=True
        )
    except Exception as error:
        raise UserError(
            f"The model in {folder} cannot be loaded as a sequence classifier: {first_line(error)}. "
            "Check that its files are whole, or choose another model."
        ) from error
    return model, set(report["missing_keys"]) | {entry[0] for entry in report["mismatched_keys"]}


def _of_backbone(model: PreTrainedModel, names: set[str]) -> set[str]:
    """BERT's pooler belongs to the head, and masked-language-model checkpoints often lack it."""
    backbone = f"{model.base_model_prefix}."
    return {name for name in names if name.startswith(backbone) and ".pooler." not in name}


def require_weights(folder: Path, absent: set[str]) -> None:
    if absent:
        raise UserError(
            f"The checkpoint in {folder} lacks {len(absent)} of the model's weights, such as {min(absent)}, "
            "which would be left random. Download or save it again."
        )
