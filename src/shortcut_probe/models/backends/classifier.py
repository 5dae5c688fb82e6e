"""A transformers sequence classifier, scored as plain transformers scores it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import head_layers, output_labels, without_peft
from shortcut_probe.models.plain import inferring, unpadded_batches
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts, Tokenizing


@dataclass
class ClassifierPredictor(Predictor):
    model: Any
    tokenize: Tokenizing
    fingerprint: Callable[[], Any]
    all_layers: bool = False

    def __post_init__(self) -> None:
        self.labels, self.tokenizing = output_labels(self.model), self.tokenize
        self._head: list[Any] = []  # the first and the last linear layer that the head runs
        self._find_head()

    def identity(self) -> Any:
        identity = [
            self.fingerprint(),
            self.tokenize.max_length,
            self.tokenize.pair_template,
            self.all_layers,
        ]
        if self.tokenize.chat:
            identity.append(["chat", self.tokenize.chat.opens_reply])
        return identity

    def with_all_layers(self) -> Predictor:
        return replace(self, all_layers=True)

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        order, parts = [], []
        with inferring(self.model):
            for rows, inputs in unpadded_batches(self.model, self.tokenize.encode(texts)):
                order += rows
                parts.append(self._run(inputs))
        return Predictions.joined(parts)[np.argsort(order)]

    def save_with_head(self, weights: np.ndarray, bias: np.ndarray, folder: Path) -> None:
        self.save_with_rows(slice(None), weights, bias, folder)

    def save_with_rows(self, rows: slice, weights: np.ndarray, bias: np.ndarray, folder: Path) -> None:
        """Replace only these outputs of the head. An adapter is merged into the copy."""
        model, layer = deepcopy((self.model, self._head[-1]))
        layer.weight.data[rows] = layer.weight.new_tensor(weights)
        if self.has_bias:
            layer.bias.data[rows] = layer.bias.new_tensor(bias)
        model = model.merge_and_unload() if hasattr(model, "merge_and_unload") else model
        self.tokenize.record_in(model.config)
        model.save_pretrained(folder)
        self.tokenize.tokenizer.save_pretrained(folder)

    def _find_head(self) -> None:
        """A head counts only if its last linear layer is seen to give the logits."""
        with inferring(self.model):
            _, inputs = next(unpadded_batches(self.model, self.tokenize.encode([("A short text.", None)])))
            output, calls = self._watched(inputs, head_layers(self.model))
        if getattr(output, "logits", None) is None or output.logits.ndim != 2:
            raise UserError(
                f"{type(self.model).__name__} is not a sequence classifier. Load it with "
                "AutoModelForSequenceClassification."
            )
        last = calls[-1][2] if calls else torch.zeros(0)
        if last.shape[-1] == output.logits.shape[-1] and (last == output.logits).all(-1).any():
            self._head = [calls[0][0], calls[-1][0]]
            self.has_states, self.has_bias = True, calls[-1][0].bias is not None
            # A tuned prompt cannot be merged into the weights.
            self.has_head = without_peft(self.model) is self.model or hasattr(self.model, "merge_and_unload")

    def _watched(self, inputs: dict[str, Any], layers: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The output, and (layer, input, output) for each call of one of `layers`."""
        calls: list[Any] = []
        with ExitStack() as hooks:
            for layer in set(layers):
                hooks.enter_context(layer.register_forward_hook(lambda m, i, o: calls.append((m, i[0], o))))
            return self.model(**inputs, output_hidden_states=self.all_layers, return_dict=True), calls

    def _run(self, inputs: dict[str, Any]) -> Predictions:
        (output, calls), (count, length) = self._watched(inputs, self._head), inputs["input_ids"].shape
        states = features = output.logits[:, :0]
        if self.all_layers:
            layers = (
                output.get("hidden_states") or output.encoder_hidden_states + output.decoder_hidden_states[1:]
            )
            states = pad_sequence([layer.float().mean(1).T for layer in layers]).permute(2, 1, 0)
        elif calls:
            (_, states, _), (_, features, scores) = calls[0], calls[-1]
            if scores.ndim == 3:  # a decoder scores every token, and then takes one
                token = (scores - output.logits[:, None]).abs().amax(-1).argmin(1)
                states, features = (values[range(count), token] for values in (states, features))
        logits, *rest = (values.float().cpu().numpy() for values in (output.logits, states, features))
        return Predictions(logits, np.full(count, length >= self.tokenize.max_length), *rest)
