"""A transformers classifier that takes unpadded examples and returns logits and pooled states."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel

from shortcut_probe.errors import first_line
from shortcut_probe.models.architecture import first_position, is_decoder, max_positions, sliding_window
from shortcut_probe.models.batching import Batch, lay_out, pack, similar_lengths, within_budget
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.masks import packed_mask
from shortcut_probe.models.tokenizing import Tokens

Layers = Literal["none", "last", "all"]
# Tokens in one forward pass: the paper's batch at full length. A larger batch is never split.
TOKEN_BUDGET = 32 * 128

logger = logging.getLogger(__name__)


class Output(NamedTuple):
    logits: torch.Tensor  # [examples, labels]
    states: torch.Tensor  # [examples, layers, features]; with all layers, entry 0 is the embeddings


class Classifier(torch.nn.Module):
    def __init__(self, model: PreTrainedModel, hardware: Hardware) -> None:
        super().__init__()
        self.model = model
        self.hardware = hardware
        self.packs = True
        self.to(hardware.device).eval()

    def forward(self, examples: Sequence[Tokens], layers: Layers = "none", pooling: str = "mean") -> Output:
        lengths = [len(example) for example in examples]
        pad_id = self.model.config.pad_token_id
        if self.packs:
            batch = lay_out(examples, pack(lengths, max_positions(self.model)), pad_id)
            return self._run(batch, layers, pooling)
        groups = list(similar_lengths(lengths))
        outputs = []
        for group in groups:
            batch = lay_out([examples[i] for i in group], [[row] for row in range(len(group))], pad_id)
            outputs.append(self._run(batch, layers, pooling))
        order = self._tensor(np.argsort(np.concatenate(groups)))
        return Output(*(torch.cat(parts)[order] for parts in zip(*outputs, strict=True)))

    @torch.no_grad()
    def predict(
        self, examples: Sequence[Tokens], layers: Layers = "none", pooling: str = "mean"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Logits and states of any number of examples, without dropout."""
        was_training = self.training
        self.eval()
        outputs = [
            [tensor.cpu().numpy() for tensor in self(examples[part], layers, pooling)]
            for part in within_budget([len(example) for example in examples], TOKEN_BUDGET)
        ]
        self.train(was_training)
        logits, states = (np.concatenate(parts) for parts in zip(*outputs, strict=True))
        return logits, states

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.hardware.device, non_blocking=True)

    def _run(self, batch: Batch, layers: Layers, pooling: str) -> Output:
        owners = self._tensor(batch.owners)
        read = self._tensor(batch.last if is_decoder(self.model) else batch.first)
        inputs: dict[str, Any] = {
            "input_ids": self._tensor(batch.ids),
            "output_hidden_states": layers != "none",
        }
        if batch.types is not None:
            inputs["token_type_ids"] = self._tensor(batch.types)
        if self.packs:
            inputs["position_ids"] = self._tensor(batch.positions + first_position(self.model))
            inputs["attention_mask"] = packed_mask(self.model, owners, self.hardware.dtype)
        else:
            inputs["attention_mask"] = (owners >= 0).long()

        model: Any = self.model
        with self.hardware.autocast():
            if is_decoder(model):
                result = model.base_model(**inputs, use_cache=False)
                logits = model.score(result.last_hidden_state.flatten(0, 1)[read])
            else:
                with _head_reading(model, read if self.packs else None):
                    result = model(**inputs)
                logits = result.logits

        hidden = [] if layers == "none" else result.hidden_states[-1 if layers == "last" else 0 :]
        if not hidden:
            return Output(logits.float(), logits.new_zeros((len(read), 0, 0), dtype=torch.float32))
        if pooling == "head":
            pooled = [layer.flatten(0, 1)[read].float() for layer in hidden]
        else:
            members = (owners.flatten() == torch.arange(len(read), device=owners.device)[:, None]).float()
            members /= members.sum(1, keepdim=True)
            pooled = [members @ layer.flatten(0, 1).float() for layer in hidden]
        return Output(logits.float(), torch.stack(pooled, dim=1))


@contextmanager
def _head_reading(model: Any, slots: torch.Tensor | None) -> Iterator[None]:
    """An encoder's head reads the first token of each row. Show it one row for each of `slots` instead."""
    if slots is None:
        yield
        return

    def gather(states: torch.Tensor) -> torch.Tensor:
        return states.flatten(0, 1)[slots, None]

    def after_backbone(_module: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = gather(output.last_hidden_state)

    pooler = getattr(model.base_model, "pooler", None)
    if pooler is None:
        hook = model.base_model.register_forward_hook(after_backbone)
    else:
        hook = pooler.register_forward_pre_hook(lambda _module, inputs: (gather(inputs[0]),))
    with hook:
        yield


def make_classifier(model: PreTrainedModel, hardware: Hardware, max_length: int) -> Classifier:
    """A classifier that packs if, on this very model, packing gives the results of plain padding."""
    classifier = Classifier(model, Hardware(hardware.device, torch.float32))
    window = sliding_window(model)
    lengths = [7, 3, 5, *([min(max_length, 2 * window + 2)] if window and window < max_length else [])]
    vocabulary = model.config.get_text_config().vocab_size
    rng = np.random.default_rng(0)
    tokens = np.setdiff1d(np.arange(vocabulary // 2, vocabulary // 2 + 8), [model.config.pad_token_id])
    examples = [Tokens(rng.choice(tokens, length)) for length in lengths]

    classifier.packs = False
    padded = classifier.predict(examples, "all")
    classifier.packs = True
    try:
        for ours, theirs in zip(classifier.predict(examples, "all"), padded, strict=True):
            if ours.shape != theirs.shape or np.abs(ours - theirs).max() > 1e-3 * np.abs(theirs).max():
                raise ValueError("its results would change")
    except Exception as error:
        classifier.packs = False
        logger.warning(
            "%s cannot be packed (%s). Using length-sorted padded batches, which are slower.",
            type(model).__name__,
            first_line(error),
        )
    classifier.hardware = hardware
    return classifier
