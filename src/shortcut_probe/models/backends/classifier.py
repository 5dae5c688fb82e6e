"""The predictors for a transformers sequence classifier, which give just what plain transformers gives.

`ClassifierPredictor` runs the model. Two others wrap it: `OneLabelPredictor` for a model with one logit or
with independent labels, and `ZeroShotPredictor` for an NLI model that is used to classify single texts.

The "head" is the layers after the encoder. A `fingerprint` is a function that returns plain values which
identify the weights and the tokenizer.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from shortcut_probe.data.labels import match_labels, no_and_yes
from shortcut_probe.errors import UserError, suggest
from shortcut_probe.models.architecture import head_layers, output_labels, stack_layers, without_peft
from shortcut_probe.models.inference import inference_mode, unpadded_batches
from shortcut_probe.models.options import Task, require_fields
from shortcut_probe.models.predictor import Predictions, Predictor
from shortcut_probe.models.tokenizing import Texts, Tokenizing


class LayerCall(NamedTuple):
    """One call of a layer during a forward pass."""

    layer: Any
    input: torch.Tensor
    output: torch.Tensor


class ClassifierPredictor(Predictor):
    """Runs a sequence classifier, and records what goes into the first and last linear layer of its head."""

    tokenizing: Tokenizing

    def __init__(
        self, model: Any, tokenizing: Tokenizing, fingerprint: Callable[[], Any], all_layers: bool = False
    ) -> None:
        """With `all_layers`, the states are every layer's mean over tokens, and not the head's input."""
        self.model = model
        self.tokenizing = tokenizing
        self.fingerprint = fingerprint
        self.all_layers = all_layers
        self.labels = output_labels(model)
        self._head_ends = self._find_head_ends()
        if self._head_ends:
            self.has_states = True
            self.has_bias = self._head_ends[-1].bias is not None
            # A new head is saved with any adapter merged in, and a tuned prompt cannot be merged.
            self.has_head = without_peft(model) is model or hasattr(model, "merge_and_unload")

    def identity(self) -> Any:
        """Return the fingerprint, and the settings that decide how a text reaches the model."""
        tokenizing = self.tokenizing
        identity = [self.fingerprint(), tokenizing.max_length, tokenizing.pair_template, self.all_layers]
        if tokenizing.chat:
            identity.append(["chat", tokenizing.chat.opens_reply])
        return identity

    def with_all_layers(self) -> Predictor:
        return ClassifierPredictor(self.model, self.tokenizing, self.fingerprint, all_layers=True)

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        """Run the texts in batches of one length each, and return the answers in the order of the texts."""
        order = []
        parts = []
        with inference_mode(self.model):
            for rows, inputs in unpadded_batches(self.model, self.tokenizing.encode(texts)):
                order += rows
                parts.append(self._predict_batch(inputs))
        return Predictions.joined(parts)[np.argsort(order)]

    def save_with_head(
        self, weights: np.ndarray, bias: np.ndarray, folder: Path, outputs: slice = slice(None)
    ) -> None:
        """Save a copy whose last linear layer has these weights [outputs, features] and bias [outputs].

        `outputs` are the logits to replace, by default all. An adapter is merged into the copy.
        """
        # Copying both at once makes `layer` the copied model's own layer.
        model, layer = deepcopy((self.model, self._head_ends[-1]))
        layer.weight.data[outputs] = layer.weight.new_tensor(weights)
        if self.has_bias:
            layer.bias.data[outputs] = layer.bias.new_tensor(bias)
        if hasattr(model, "merge_and_unload"):
            model = model.merge_and_unload()
        self.tokenizing.record_in(model.config)
        model.save_pretrained(folder)
        self.tokenizing.tokenizer.save_pretrained(folder)

    def _find_head_ends(self) -> list[Any]:
        """Return the first and the last linear layer that the head runs, by watching one forward pass.

        The result is empty unless that last layer is seen to give the logits. Otherwise, replacing its
        weights would not give the head that was fitted.
        """
        with inference_mode(self.model):
            encoded = self.tokenizing.encode([("A short text.", None)])
            _, inputs = next(unpadded_batches(self.model, encoded))
            output, calls = self._forward(inputs, head_layers(self.model))
        logits = getattr(output, "logits", None)
        if logits is None or logits.ndim != 2:
            raise UserError(
                f"{type(self.model).__name__} is not a sequence classifier. Load it with "
                "AutoModelForSequenceClassification."
            )
        if not calls:
            return []
        scores = calls[-1].output  # a decoder has scores for every token, and one token's are the logits
        if scores.shape[-1] == logits.shape[-1] and (scores == logits).all(-1).any():
            return [calls[0].layer, calls[-1].layer]
        return []

    def _forward(self, inputs: dict[str, Any], watched: Sequence[Any]) -> tuple[Any, list[LayerCall]]:
        """Return the model's output for one batch, and the calls of the watched layers in their order."""
        calls = []

        def record(layer: Any, arguments: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
            calls.append(LayerCall(layer, arguments[0], output))

        with ExitStack() as hooks:
            for layer in set(watched):
                hooks.enter_context(layer.register_forward_hook(record))
            return self.model(**inputs, output_hidden_states=self.all_layers, return_dict=True), calls

    def _predict_batch(self, inputs: dict[str, Any]) -> Predictions:
        """Return the answers for one batch of texts that all have the same number of tokens."""
        output, calls = self._forward(inputs, self._head_ends)
        count, length = inputs["input_ids"].shape
        states = head_features = output.logits[:, :0]  # no columns, unless they are found below
        if self.all_layers:
            layers = output.get("hidden_states")
            if not layers:  # an encoder-decoder. The decoder's embeddings are left out.
                layers = output.encoder_hidden_states + output.decoder_hidden_states[1:]
            states = stack_layers([layer.float().mean(1) for layer in layers])
        elif calls:
            states = calls[0].input
            _, head_features, scores = calls[-1]
            if scores.ndim == 3:  # a decoder scores every token. Find the one whose scores became the logits.
                tokens = (scores - output.logits[:, None]).abs().amax(-1).argmin(1)
                states = states[range(count), tokens]
                head_features = head_features[range(count), tokens]
        truncated = np.full(count, length >= self.tokenizing.max_length)
        return Predictions(_to_numpy(output.logits), truncated, _to_numpy(states), _to_numpy(head_features))


def _to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()


class OneLabelPredictor(Predictor):
    """One logit of a classifier, as a choice between two labels.

    The first label's logit is always 0, and the second's is the model's. So the second label is predicted
    where the model's logit is above 0, which is a probability of one half.
    """

    def __init__(self, inner: Any, output: int, labels: Sequence[str]) -> None:
        """`inner` is the `ClassifierPredictor`, and `output` is the position of the logit among its own."""
        self.inner = inner
        self.output = output
        self.labels = list(labels)
        self.has_states = inner.has_states
        self.has_head = inner.has_head
        self.has_bias = inner.has_bias
        self.tokenizing = inner.tokenizing

    def identity(self) -> Any:
        """Return the classifier's identity, and which of its logits is used."""
        return [self.inner.identity(), self.output]

    def notes(self) -> list[str]:
        return [f"The model is taken to predict {self.labels[1]} where its logit for that label is above 0."]

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        """Return the classifier's answers, with the logits [0, the chosen logit] for each text."""
        answers = self.inner.predict(texts)
        logit = answers.logits[:, [self.output]]
        return replace(answers, logits=logit * np.array([0, 1], dtype=np.float32))

    def with_all_layers(self) -> Predictor:
        return OneLabelPredictor(self.inner.with_all_layers(), self.output, self.labels)

    def save_with_head(self, weights: np.ndarray, bias: np.ndarray, folder: Path) -> None:
        """Save a copy whose one logit is the new head's second logit less its first. Other logits stay."""
        outputs = slice(self.output, self.output + 1)
        self.inner.save_with_head(np.diff(weights, axis=0), np.diff(bias), folder, outputs)


def one_label_if_needed(predictor: ClassifierPredictor, target: str | None, task: Task) -> Predictor:
    """Return the predictor itself if its labels exclude each other, and otherwise one of its logits.

    `target` is the label that the user chose with --target, if any.
    """
    model_labels = predictor.labels
    problem_type = predictor.model.config.problem_type
    if problem_type == "regression":
        raise UserError(
            "The model's config calls it a regression, so it has no threshold between labels. Wrap it in a "
            "function that returns labels, and audit that."
        )
    if len(model_labels) == 1:
        labels = task.labels if target else _labels_of_one_logit(model_labels[0], task.labels)
        return OneLabelPredictor(predictor, 0, labels)
    if problem_type != "multi_label_classification":
        if target:
            raise UserError(
                "--target is for multi-label and one-logit models. If this is one, set problem_type to "
                "multi_label_classification in its config."
            )
        return predictor
    model_target = match_labels([target], model_labels).get(target) if target else None
    if model_target is None:
        raise UserError(
            f"The model is multi-label. Name one label with --target. {suggest(target or '', model_labels)}"
        )
    return OneLabelPredictor(predictor, model_labels.index(model_target), task.labels)


def _labels_of_one_logit(logit_name: str, data_labels: Sequence[str]) -> list[str]:
    """Return the data's two labels, with the one that a high logit means last.

    That is the label which the logit is named after, or else the positive one of a pair such as no and yes.
    """
    labels = no_and_yes(data_labels)
    named = match_labels(data_labels, [logit_name])
    if named and logit_name != "LABEL_0":  # transformers' default name says nothing, but would match "0"
        labels = sorted(data_labels, key=lambda label: label in named)
    if len(labels) != 2:
        raise UserError(
            f"The model has one logit, and the data has the labels {', '.join(data_labels)}. Say which one a "
            "high logit means, with --target."
        )
    return labels


class ZeroShotPredictor(Predictor):
    """An NLI model as a classifier. A label's logit is how strongly the text entails its hypothesis."""

    batch_size = 64

    def __init__(
        self, model: Any, tokenizing: Tokenizing, fingerprint: Callable[[], Any], hypothesis: str, task: Task
    ) -> None:
        """`hypothesis` is a sentence with {} for a label's name."""
        # A long text is cut, and never the hypothesis after it.
        self.nli = ClassifierPredictor(model, replace(tokenizing, truncation="only_first"), fingerprint)
        require_fields("--zero-shot", hypothesis, [""])
        if all(label.lstrip("-").isdecimal() for label in task.labels):
            renamings = " ".join(f"{label}=..." for label in task.labels)
            raise UserError(
                "With --zero-shot, the model reads the labels' names, but these are numbers. Give each a "
                f"word: --labels {renamings}"
            )
        if task.has_pairs:
            raise UserError("--zero-shot classifies single texts, but the data holds pairs. Name one `text`.")
        outputs = [index for index, name in enumerate(self.nli.labels) if name.lower().startswith("entail")]
        if not outputs:
            raise UserError(
                f"--zero-shot needs a model with the label entailment. This has {', '.join(self.nli.labels)}."
            )
        self.entailment = outputs[0]
        self.labels = list(task.labels)
        self.hypotheses = [hypothesis.format(label) for label in self.labels]
        hypothesis_tokens = max(map(len, tokenizing.tokenizer(self.hypotheses)["input_ids"]))
        self.tokenizing = replace(tokenizing, max_length=tokenizing.max_length - hypothesis_tokens)

    def identity(self) -> Any:
        """Return the NLI model's identity, and each label's hypothesis."""
        return [self.nli.identity(), self.hypotheses]

    def predict(self, texts: Sequence[Texts]) -> Predictions:
        """Run the NLI model on each text with each label's hypothesis."""
        pairs = [(text, hypothesis) for text, _ in texts for hypothesis in self.hypotheses]
        answers = self.nli.predict(pairs)
        logits = answers.logits[:, self.entailment].reshape(len(texts), -1)
        truncated: Any = answers.truncated.reshape(len(texts), -1).any(1)
        return Predictions.from_logits(logits, truncated)
