"""A language model that answers a prompt, in the form in which a study runs a classifier.

The prompt's tokens and the logits are those of the audit's `PromptedPredictor`. This module adds the hidden
states, which come from a forward pass that scores the answers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import linear

from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import stack_layers
from shortcut_probe.models.backends.prompted import PromptedPredictor
from shortcut_probe.models.fast.classifier import Classifier, Layers, Output
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.inference import inference_mode, unpadded_batches
from shortcut_probe.models.tokenizing import Texts, Tokens

# Rounding alone moves a logit by less than this share of the largest one.
ROUNDING_TOLERANCE = 1e-3


@dataclass(frozen=True)
class PromptTokenizing:
    """Stands in for a `Tokenizing`, and turns each row into the tokens of the whole prompt.

    `max_length` limits the row's texts alone. Each text of a pair may have half of it.
    """

    predictor: PromptedPredictor
    max_length: int

    def __call__(self, rows: Sequence[Texts]) -> list[Tokens]:
        if any((pair is not None) != self.predictor.has_pairs for _, pair in rows):
            if self.predictor.has_pairs:
                raise UserError("`prompt` holds {text_pair}, but the rows have one text each. Take it out.")
            raise UserError("The rows are pairs of texts, but `prompt` lacks {text_pair}. Add it.")
        prompts = [self.predictor.prompt_ids(*row) for row in self.shortened(rows)]
        return [Tokens(np.array(ids, dtype=np.int64)) for ids in prompts]

    def shortened(self, rows: Sequence[Texts]) -> list[Texts]:
        """Return the rows' texts as they go into the prompt."""
        return self.predictor.cut_texts(rows)

    def counts(self, rows: Sequence[Texts]) -> np.ndarray:
        """Return for each row the least `max_length` that leaves it whole.

        That is the number of tokens in its text, or twice the number in the longer text of a pair.
        """
        counts = []
        for row in rows:
            lengths = [len(self.predictor.text_ids(text)) for text in row if text is not None]
            counts.append(len(lengths) * max(lengths))
        return np.array(counts)

    def counts_within_limit(self, rows: Sequence[Texts]) -> np.ndarray:
        """Return `counts`, with `max_length` for each row that is cut, as a classifier's rows have it."""
        return np.minimum(self.counts(rows), self.max_length)


class PromptedClassifier(Classifier):
    """Runs a language model on prompts, for inference only. A logit is an answer's log probability.

    It uses none of a `Classifier`'s fast paths: as in an audit, a batch holds prompts of one length.
    """

    def __init__(self, predictor: PromptedPredictor, hardware: Hardware, max_length: int) -> None:
        """`max_length` is the limit on a row's tokens with which the predictor was opened."""
        super().__init__(predictor.model, hardware)
        self.predictor = predictor
        self.tokenize = PromptTokenizing(predictor, max_length)
        self.packs = False
        self.pads = False
        if hardware.dtype != torch.float32:
            predictor.model.get_output_embeddings().register_forward_hook(_repeat_in_fp32)

    def forward(self, examples: Sequence[Tokens], layers: Layers = "none", pooling: str = "mean") -> Output:
        """Return the answers' log probabilities, and the states in these layers, in the examples' order.

        With "head", a state is that of the position whose output predicts the answer's first token. With
        "mean", it is the mean over all tokens of the prompt, which include the instruction and any chat
        template, and never an answer. An encoder-decoder has the first in its decoder, and the second in its
        encoder.
        """
        if layers == "readout":
            raise ValueError("A language model has no classifier head whose features could be read.")
        prompts = [example.ids.tolist() for example in examples]
        order = []
        logits = []
        states = []
        with inference_mode(self.model), self.hardware.autocast():
            for rows, inputs in unpadded_batches(self.model, {"input_ids": prompts}):
                batch = inputs["input_ids"]
                batch_logits, output = self.predictor.score(batch, with_states=layers != "none")
                order += rows
                logits.append(batch_logits)
                states.append(self._pooled_states(output, batch.shape[1], layers, pooling))
        original_order = self.hardware.tensor(np.argsort(order))
        return Output(torch.cat(logits)[original_order], torch.cat(states)[original_order])

    def reads_ahead(self) -> bool:
        """Return whether the model's output at a position depends on later tokens, so it cannot generate.

        transformers loads BERT and its kin as decoders without complaint. So two texts that differ only in
        their last token are tried.
        """
        model: Any = self.model
        if model.config.is_encoder_decoder:
            return False
        middle_id = model.config.get_text_config().vocab_size // 2
        ids = middle_id + torch.tensor([[0, 1, 2], [0, 1, 3]], device=model.device)
        with inference_mode(model):
            first, second = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits[:, :-1]
        return bool((first - second).abs().max() > ROUNDING_TOLERANCE * first.abs().max())

    def _pooled_states(self, output: Any, prompt_length: int, layers: Layers, pooling: str) -> torch.Tensor:
        """Return the states [prompts, layers, features] in the output of a pass that scored some answers."""
        if layers == "none":
            return output.logits.new_zeros((len(output.logits), 0, 0), dtype=torch.float32)
        if not self.model.config.is_encoder_decoder:
            hidden = output.hidden_states
            positions = slice(prompt_length - 1 if pooling == "head" else 0, prompt_length)
        elif pooling == "head":
            hidden = output.decoder_hidden_states
            positions = slice(0, 1)
        else:
            hidden = output.encoder_hidden_states
            positions = slice(0, prompt_length)
        wanted = hidden if layers == "all" else hidden[-1:]
        return stack_layers([layer[:, positions].float().mean(1) for layer in wanted])


def _repeat_in_fp32(layer: Any, inputs: Any, _output: torch.Tensor) -> torch.Tensor:
    """Return a linear layer's output in fp32. This is a forward hook for the layer that gives the logits.

    A language model's logits are often above 16, where bf16 has steps of 1/8. Close answers would then tie,
    and the first label would win each tie.
    """
    with torch.autocast(inputs[0].device.type, enabled=False):
        return linear(inputs[0].float(), layer.weight, layer.bias)
