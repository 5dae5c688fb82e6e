"""A model to train: a copy of the user's, or its base under a new head."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shortcut_probe.errors import about
from shortcut_probe.models.architecture import (
    is_decoder,
    last_linear,
    max_positions,
    output_labels,
    without_peft,
)
from shortcut_probe.models.backends.classifier import ClassifierPredictor
from shortcut_probe.models.backends.one_label import OneLabelPredictor
from shortcut_probe.models.checkpoints import model_folder, refuse_pickles
from shortcut_probe.models.loading import load_pretrained, load_tokenizer
from shortcut_probe.models.options import ModelOptions
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.models.tokenizing import Texts, Tokenizing, Tokens

PAIR_TEMPLATE = "{text}\n{text_pair}"


@dataclass(frozen=True)
class Trainable:
    new_model: Callable[[], Any]  # with a logit for each label, and the same weights on every call
    tokenizing: Tokenizing
    width: int
    weights: int  # those that each token passes through
    one_logit: dict[str, Any] | None  # the config of an original that has one logit
    skipped_id: int | None  # the pad id of a decoder, which classifies by its last other token
    identity: Any = None  # of a base's files

    def tokens(self, texts: Sequence[Texts]) -> list[Tokens]:
        """Return each text's tokens, up to the one that the saved model will classify it by.

        A chat template often ends with the token that a decoder pads with. Our loop reads the very last.
        """
        examples = self.tokenizing(texts)
        for row, example in enumerate(examples):
            end = np.flatnonzero(example.ids != self.skipped_id).max(initial=0) + 1
            examples[row] = Tokens(example.ids[:end], None if example.types is None else example.types[:end])
        return examples

    def save(self, model: Any, folder: Path) -> None:
        if self.one_logit:
            _set_outputs(model, lambda rows: rows[1:] - rows[:1], self.one_logit["id2label"].values())
            model.config.problem_type = self.one_logit["problem_type"]
        self.tokenizing.record_in(model.config)
        model.save_pretrained(folder)
        self.tokenizing.tokenizer.save_pretrained(folder)


def is_multi_label(predictor: Predictor) -> bool:
    return isinstance(predictor, OneLabelPredictor) and len(predictor.inner.labels) > 1


def own_weights(predictor: Predictor) -> Trainable | None:
    """None for a model that our loop cannot train."""
    inner = getattr(predictor, "inner", predictor)
    if not (isinstance(inner, ClassifierPredictor) and predictor.has_head) or is_multi_label(predictor):
        return None
    if inner.model.config.is_encoder_decoder:
        return None
    tokenizer = inner.tokenize.tokenizer
    own_id = getattr(inner.model.config.get_text_config(), "pad_token_id", None)
    ids = own_id, tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.eos_token_id
    pad_id = next((number for number in ids if number is not None), 0)

    def new_model() -> Any:
        model = deepcopy(inner.model)
        model = model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
        vars(model).pop("peft_config", None)
        model.use_kernels = False  # if the user loaded it, training would fetch them from the hub
        model.config.pad_token_id = pad_id
        if len(inner.labels) == 1:
            _set_outputs(model, lambda row: torch.cat([-row, row]) / 2, predictor.labels)
        return model.float().requires_grad_(True)

    skipped_id = pad_id if is_decoder(without_peft(inner.model)) else None
    return Trainable(new_model, inner.tokenize, *_size(inner.model), _one_logit(predictor), skipped_id)


def from_base(name: str, predictor: Predictor, labels: Sequence[str], options: ModelOptions) -> Trainable:
    """The base is opened here once, so that a wrong one is refused before anything is trained."""
    with about(f"--base {name}"):
        folder = model_folder(name)
        if not options.allow_pickle:
            refuse_pickles(folder)
        tokenizer = load_tokenizer(folder)
        model = load_pretrained(folder, labels, tokenizer.pad_token_id, seed=0)
    own = predictor.tokenizing
    limits = [max_positions(model), tokenizer.model_max_length, *([own.max_length] if own else [])]
    tokenizer.model_max_length = length = options.within(*limits)
    template = (
        own.pair_template if own else options.pair_template or (PAIR_TEMPLATE if is_decoder(model) else None)
    )
    tokenizing = Tokenizing(tokenizer, length, template)
    if own and own.chat:
        with about(f"--base {name}"):
            tokenizing = tokenizing.in_chat(own.chat.opens_reply)
    return Trainable(
        lambda: load_pretrained(folder, labels, tokenizer.pad_token_id, seed=0),
        tokenizing,
        *_size(model),
        _one_logit(predictor),
        tokenizer.pad_token_id if is_decoder(model) else None,
        [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(folder.iterdir())],
    )


def _size(model: Any) -> tuple[int, int]:
    weights = model.num_parameters() - model.get_input_embeddings().weight.numel()
    return model.config.get_text_config().hidden_size, weights


def _one_logit(predictor: Predictor) -> dict[str, Any] | None:
    if not (isinstance(predictor, OneLabelPredictor) and isinstance(predictor.inner, ClassifierPredictor)):
        return None
    model = predictor.inner.model
    return {"id2label": dict(enumerate(output_labels(model))), "problem_type": model.config.problem_type}


def _set_outputs(model: Any, change: Callable[[torch.Tensor], torch.Tensor], labels: Any) -> None:
    layer, names = last_linear(model), list(labels)
    for name, weight in [*layer.named_parameters()]:
        setattr(layer, name, torch.nn.Parameter(change(weight.detach())))
    model.config.id2label, model.config.label2id = (
        dict(enumerate(names)),
        {name: n for n, name in enumerate(names)},
    )
    layer.out_features = model.num_labels = len(names)
