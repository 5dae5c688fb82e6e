"""Taking one direction out of one layer's hidden states, while a classifier runs.

Layers are numbered as in transformers' `hidden_states`: layer 0 is the embeddings, layer n is what enters
block n, and the last is what the head is given. To *erase* a direction is to give every token the same
coordinate along it, so that the later layers can read nothing from it.

The blocks below an erased layer do the same work whatever is erased. So each batch runs through the whole
model once, and those blocks then only repeat their outputs.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from shortcut_probe.models.architecture import backbone_blocks, is_decoder
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.tokenizing import Tokens


@dataclass(frozen=True)
class Erasure:
    """A direction to erase from a layer."""

    layer: int
    direction: np.ndarray  # [features], of length 1, or all zeros to erase nothing
    coordinate: float  # the one that every token gets along the direction


def erasable_layers(model: Any, layer_count: int) -> range:
    """Return the layers after the embeddings that can be erased from, given how many the model has of those.

    If its blocks cannot be told apart, as ALBERT's shared ones cannot, that is the last layer alone.
    """
    first = 1 if len(backbone_blocks(model)) == layer_count else layer_count
    return range(first, layer_count + 1)


def reaching_states(classifier: Classifier, examples: Sequence[Tokens]) -> np.ndarray:
    """Return each example's mean state [examples, layers, features], over the tokens that reach the head.

    In the last layer, that is the token which the head reads. In the others it is all of them, except for a
    decoder's first token. That one's state is often a thousand times as long as the others, whatever the
    token, so that a mean with it would mostly say how many tokens a text has.
    """
    pooling = "mean_after_first" if is_decoder(classifier.model) else "mean"
    _, states = classifier.predict(examples, "all", pooling)
    _, read_by_head = classifier.predict(examples, "last", "head")
    states[:, -1, : read_by_head.shape[-1]] = read_by_head[:, 0]
    return states


@torch.no_grad()
def logits_after_erasing(
    classifier: Classifier, examples: Sequence[Tokens], erasures: Sequence[Erasure]
) -> np.ndarray:
    """Return logits [1 + erasures, examples, labels]: the whole model's, and then with each erasure."""
    blocks = backbone_blocks(classifier.model)
    parts = []
    numbers = []
    with classifier.inferring():
        for numbers_of_pass in classifier.inference_passes(examples):
            batch = [examples[number] for number in numbers_of_pass]
            with _recording_outputs(blocks) as outputs:
                logits = [classifier(batch).logits]
            for erasure in erasures:
                below = blocks[: erasure.layer]
                with _repeating_outputs(below, outputs), _erasing(classifier, blocks, erasure):
                    logits.append(classifier(batch).logits)
            parts.append(torch.stack(logits).cpu().numpy())
            numbers.append(numbers_of_pass)
    return np.concatenate(parts, axis=1)[:, np.argsort(np.concatenate(numbers))]


@contextmanager
def _recording_outputs(blocks: Sequence[torch.nn.Module]) -> Iterator[list[list[Any]]]:
    """Give a list for each block, to which its output is added on each of its calls."""
    outputs: list[list[Any]] = [[] for _ in blocks]

    def record(of_block: list[Any], _module: Any, _inputs: Any, output: Any) -> None:
        of_block.append(output)

    with ExitStack() as hooks:
        for block, of_block in zip(blocks, outputs, strict=True):
            hooks.enter_context(block.register_forward_hook(partial(record, of_block)))
        yield outputs


@contextmanager
def _repeating_outputs(blocks: Sequence[torch.nn.Module], outputs: list[list[Any]]) -> Iterator[None]:
    """Have these first blocks of a model return their recorded outputs in turn, and compute nothing."""

    def repeat(remaining: Iterator[Any], *_inputs: Any, **_options: Any) -> Any:
        return next(remaining)

    for block, of_block in zip(blocks, outputs, strict=False):
        vars(block)["forward"] = partial(repeat, iter(of_block))
    try:
        yield
    finally:
        for block in blocks:
            del vars(block)["forward"]  # which uncovers the method of its class


@contextmanager
def _erasing(classifier: Classifier, blocks: Sequence[torch.nn.Module], erasure: Erasure) -> Iterator[None]:
    """Erase a direction from every token of one layer, in each forward pass within the block."""
    direction = classifier.hardware.tensor(erasure.direction).float()

    def erased(states: torch.Tensor) -> torch.Tensor:
        along = direction[: states.shape[-1]]  # zeros fill the direction of a narrower layer
        # Unlike a matrix product, this sum stays in fp32 under bf16 arithmetic.
        excess = (states * along).sum(-1, keepdim=True) - erasure.coordinate
        return (states - excess * along).to(states.dtype)

    def erase_input(_module: Any, inputs: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if inputs:
            return (erased(inputs[0]), *inputs[1:]), options
        name = next(name for name, value in options.items() if torch.is_tensor(value))
        return inputs, options | {name: erased(options[name])}

    def erase_output(_module: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = erased(output.last_hidden_state)

    backbone = classifier.model.base_model
    # BERT's head starts with its pooler, which runs inside the backbone.
    reader = blocks[erasure.layer] if erasure.layer < len(blocks) else getattr(backbone, "pooler", None)
    if reader is None:
        hook = backbone.register_forward_hook(erase_output)
    else:
        hook = reader.register_forward_pre_hook(erase_input, with_kwargs=True)
    with hook:
        yield
