"""Preparing a transformers model for a repair's training: a copy of the user's, or its base with a new head.

Our training loop needs one logit for each label. A model with a single logit is therefore given two while it
is trained, and is saved with one again. For the `removal` step, a model can also be given a tokenizer that
*hides* the cues, by deleting them from every text before it is split into tokens.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Regex, normalizers
from transformers import PreTrainedTokenizerFast

from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.kinds.insertion import Insertable
from shortcut_probe.cues.kinds.phrases import Word
from shortcut_probe.cues.kinds.swaps import Slot, SpeakerPrefix
from shortcut_probe.cues.redrawing import swap_as_terms
from shortcut_probe.cues.text.tokens import phrase_pattern
from shortcut_probe.errors import prefix_errors
from shortcut_probe.models.architecture import (
    is_decoder,
    last_linear,
    max_positions,
    output_labels,
    without_peft,
)
from shortcut_probe.models.backends.classifier import ClassifierPredictor, OneLabelPredictor
from shortcut_probe.models.checkpoints import model_folder, refuse_pickles
from shortcut_probe.models.loading import load_pretrained, load_tokenizer
from shortcut_probe.models.options import ModelOptions
from shortcut_probe.models.predictor import Predictor
from shortcut_probe.models.tokenizing import Texts, Tokenizing, Tokens

# How a decoder is shown a pair of texts, unless the user says otherwise.
PAIR_TEMPLATE = "{text}\n{text_pair}"
TOKENIZER_SETTINGS = ("model_max_length", "model_input_names", "padding_side", "truncation_side")


@dataclass(frozen=True)
class Trainable:
    """A starting point for training, with what is needed to save the result in the original's form."""

    new_model: Callable[[], Any]  # gives a model with a logit for each label, with the same weights each time
    tokenizing: Tokenizing
    width: int  # of its hidden states
    parameters: int  # without the embeddings, so those that each token passes through
    one_logit: dict[str, Any] | None  # the config of an original that has one logit
    skipped_id: int | None  # the pad id of a decoder, which classifies by its last other token
    identity: Any = None  # the name, size and time of each of a base's files, for the repair's key

    def tokens(self, texts: Sequence[Texts]) -> list[Tokens]:
        """Return each text's tokens, up to the one that the saved model will classify it by.

        A chat template often ends with the token that a decoder pads with. The saved model skips that token,
        while our loop reads the very last one.
        """
        examples = self.tokenizing(texts)
        for row, example in enumerate(examples):
            end = np.flatnonzero(example.ids != self.skipped_id).max(initial=0) + 1
            examples[row] = Tokens(example.ids[:end], None if example.types is None else example.types[:end])
        return examples

    def save(self, model: Any, folder: Path) -> None:
        """Save a trained model and its tokenizer. If the original had one logit, so does this one."""
        if self.one_logit:
            _replace_outputs(model, lambda rows: rows[1:] - rows[:1], self.one_logit["id2label"].values())
            model.config.problem_type = self.one_logit["problem_type"]
        self.tokenizing.record_in(model.config)
        model.save_pretrained(folder)
        self.tokenizing.tokenizer.save_pretrained(folder)

    def can_hide(self, cues: Sequence[EditableCue]) -> bool:
        """Return whether there are cues, and this model's tokenizer can be made to delete them all."""
        is_fast = hasattr(self.tokenizing.tokenizer, "backend_tokenizer")
        # With a chat template, the tokenizer would see the template's words around each text.
        return bool(cues) and is_fast and not self.tokenizing.chat and all(map(can_remove, cues))

    def hiding(self, cues: Sequence[EditableCue]) -> "Trainable":
        """Return the same starting point, with a tokenizer that deletes the cues."""
        tokenizer = tokenizer_without(self.tokenizing.tokenizer, cues)
        return replace(self, tokenizing=replace(self.tokenizing, tokenizer=tokenizer))


def is_multi_label(predictor: Predictor) -> bool:
    """Return whether the predictor is one label of a model that has several independent ones."""
    return isinstance(predictor, OneLabelPredictor) and len(predictor.inner.labels) > 1


def trainable_copy(predictor: Predictor) -> Trainable | None:
    """Return the user's own model as a starting point, or None if our loop cannot train it."""
    inner = getattr(predictor, "inner", predictor)
    if not (isinstance(inner, ClassifierPredictor) and predictor.has_head) or is_multi_label(predictor):
        return None
    if inner.model.config.is_encoder_decoder:
        return None
    tokenizer = inner.tokenizing.tokenizer
    configured_id = getattr(inner.model.config.get_text_config(), "pad_token_id", None)
    possible_ids = (configured_id, tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.eos_token_id)
    pad_id = next((number for number in possible_ids if number is not None), 0)

    def new_model() -> Any:
        model = deepcopy(inner.model)
        if hasattr(model, "merge_and_unload"):  # it has a PEFT adapter
            model = model.merge_and_unload()
        vars(model).pop("peft_config", None)
        model.use_kernels = False  # if the user loaded it, training would fetch them from the hub
        model.config.pad_token_id = pad_id
        if len(inner.labels) == 1:  # a softmax over -z/2 and z/2 equals the sigmoid of z
            _replace_outputs(model, lambda row: torch.cat([-row, row]) / 2, predictor.labels)
        return model.float().requires_grad_(True)

    skipped_id = pad_id if is_decoder(without_peft(inner.model)) else None
    return Trainable(new_model, inner.tokenizing, *_size(inner.model), _one_logit(predictor), skipped_id)


def trainable_base(
    name: str, predictor: Predictor, labels: Sequence[str], options: ModelOptions
) -> Trainable:
    """Return the model that --base names as a starting point. It is shown texts as the `predictor` is.

    The base is opened here once, so that a wrong one is refused before anything is trained.
    """

    def new_model() -> Any:
        return load_pretrained(folder, labels, tokenizer.pad_token_id, seed=0)

    with prefix_errors(f"--base {name}"):
        folder = model_folder(name)
        if not options.allow_pickle:
            refuse_pickles(folder)
        tokenizer = load_tokenizer(folder)
        model = new_model()

    original = predictor.tokenizing  # None if the user's model is a function
    limits = [max_positions(model), tokenizer.model_max_length]
    if original:
        limits.append(original.max_length)
        template = original.pair_template
    else:
        template = options.pair_template or (PAIR_TEMPLATE if is_decoder(model) else None)
    max_length = options.token_limit(*limits)
    tokenizer.model_max_length = max_length
    tokenizing = Tokenizing(tokenizer, max_length, template)
    if original and original.chat:
        with prefix_errors(f"--base {name}"):
            tokenizing = tokenizing.in_chat(original.chat.opens_reply)

    skipped_id = tokenizer.pad_token_id if is_decoder(model) else None
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(folder.iterdir())]
    return Trainable(new_model, tokenizing, *_size(model), _one_logit(predictor), skipped_id, files)


def _size(model: Any) -> tuple[int, int]:
    """Return the width of the model's hidden states, and its number of parameters outside the embeddings."""
    parameters = model.num_parameters() - model.get_input_embeddings().weight.numel()
    return model.config.get_text_config().hidden_size, parameters


def _one_logit(predictor: Predictor) -> dict[str, Any] | None:
    """Return the config with which to save a model as the one-logit original was, or None for any other."""
    if not (isinstance(predictor, OneLabelPredictor) and isinstance(predictor.inner, ClassifierPredictor)):
        return None
    model = predictor.inner.model
    return {"id2label": dict(enumerate(output_labels(model))), "problem_type": model.config.problem_type}


def _replace_outputs(
    model: Any, change: Callable[[torch.Tensor], torch.Tensor], labels: Iterable[str]
) -> None:
    """Apply `change` to the last layer's weight and bias [logits, ...], and name the new logits `labels`."""
    layer = last_linear(model)
    for name, parameter in list(layer.named_parameters()):
        setattr(layer, name, torch.nn.Parameter(change(parameter.detach())))
    names = dict(enumerate(labels))
    model.config.id2label = names
    model.config.label2id = {name: number for number, name in names.items()}
    layer.out_features = model.num_labels = len(names)


def tokenizer_without(tokenizer: Any, cues: Sequence[EditableCue]) -> Any:
    """Return a copy of a fast tokenizer whose normaliser first deletes the cues from every text.

    A cue of letter case is removed by lower-casing. The copy is of the generic class, since a model's own
    class would drop the normaliser.
    """
    steps: list[Any] = [normalizers.Replace(_regex(cue), "") for cue in cues if not cue.is_letter_case]
    if steps:  # a deletion leaves spaces behind
        steps += [normalizers.Replace(Regex(" {2,}"), " "), normalizers.Strip()]
    if any(cue.is_letter_case for cue in cues):
        steps.append(normalizers.Lowercase())
    backend = deepcopy(tokenizer.backend_tokenizer)
    if backend.normalizer:
        steps.append(backend.normalizer)
    backend.normalizer = normalizers.Sequence(steps)
    settings = {name: getattr(tokenizer, name) for name in TOKENIZER_SETTINGS}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map, **settings)


def can_remove(cue: EditableCue) -> bool:
    """Return whether a tokenizer can delete the cue. Its regular expressions are not quite Python's."""
    try:
        return cue.is_letter_case or bool(_regex(cue))
    except Exception:
        return False


def _regex(cue: EditableCue) -> Regex:
    """Return the tokenizer's regular expression for the text of a cue. It raises for a cue that has none."""
    cue = swap_as_terms(cue)
    if isinstance(cue, SpeakerPrefix):
        return Regex(r"(?i)Speaker \d:")
    if isinstance(cue, Slot):
        cue = cue.frame
    assert isinstance(cue, Insertable)
    if not cue.terms:
        return Regex(cue.pattern.pattern)
    # A set phrase goes wherever it stands. One opening or closing word may mean something elsewhere.
    is_set_phrase = isinstance(cue, Word) and len(cue.value.split()) > 2 and not cue.value.endswith("___")
    return Regex("(?i)" + (phrase_pattern(cue.value) if is_set_phrase else cue.pattern.pattern))
