"""A transformers classifier that takes unpadded examples and returns logits and pooled states."""

import logging
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.models.architecture import (
    first_position,
    is_decoder,
    last_linear,
    max_positions,
    sliding_window,
)
from shortcut_probe.models.fast.batching import (
    MAX_PADDING,
    Batch,
    lay_out,
    pack,
    similar_lengths,
    within_budget,
)
from shortcut_probe.models.fast.cpu_kernels import CpuKernels
from shortcut_probe.models.fast.hooks import head_on_slots, inputs_of, last_block_parts, skipping_unpooled
from shortcut_probe.models.fast.masks import packed_mask
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.tokenizing import Tokens

# "readout" is how cache keys spell the last layer followed by the head features, which enter the head's last
# linear layer. Zeros fill the narrower of the two.
Layers = Literal["none", "last", "all", "readout"]
# Tokens in one forward pass: the paper's batch at full length.
TOKEN_BUDGET = 32 * 128
CPU_INFERENCE_BUDGET = 1024  # few enough to stay in the processor's cache
TOLERANCE = 1e-4  # of the largest value, between a fast path and plain transformers

logger = logging.getLogger(__name__)


class Output(NamedTuple):
    logits: torch.Tensor  # [examples, labels]
    states: torch.Tensor  # [examples, layers, features]; with all layers, entry 0 is the embeddings


class Classifier(torch.nn.Module):
    def __init__(self, model: PreTrainedModel, hardware: Hardware) -> None:
        super().__init__()
        self.model = model
        self.hardware = hardware
        self.packs = self.pads = True
        self.skippable = last_block_parts(model)
        self.filler = 0.0  # for the skipped tokens
        self.token_budget = TOKEN_BUDGET
        self._fast_paths: Callable[[], AbstractContextManager[None]] = nullcontext  # of the latest pass
        self.to(hardware.device).eval()

    def recompute_activations(self) -> None:
        """Gradient checkpointing. A block's second run has the same fast paths, and so the same dropout."""
        if not self.model.supports_gradient_checkpointing:
            raise UserError(f"{type(self.model).__name__} has no gradient checkpointing. Turn that key off.")
        # The model keeps the function. A cycle would hold both on the GPU until Python collects garbage.
        classifier = weakref.proxy(self)
        self.model.activation_checkpointing_enable(
            {"use_reentrant": False, "context_fn": lambda: (nullcontext(), classifier._fast_paths())}
        )

    def forward(self, examples: Sequence[Tokens], layers: Layers = "none", pooling: str = "mean") -> Output:
        lengths = [len(example) for example in examples]
        pad_id = self.model.config.pad_token_id
        # At a width of 1 mod 32, torch's memory-efficient attention can give the last token the wrong mask.
        rounded = max_positions(self.model) if self.pads and not self.hardware.is_cpu else 0
        if self.packs:
            batch = lay_out(
                examples, pack(lengths, rounded // 8 * 8 or max_positions(self.model)), pad_id, rounded
            )
            return self._run(batch, layers, pooling)
        groups = list(similar_lengths(lengths, MAX_PADDING if self.pads else 0))
        outputs = []
        for group in groups:
            batch = lay_out(
                [examples[i] for i in group], [[row] for row in range(len(group))], pad_id, rounded
            )
            outputs.append(self._run(batch, layers, pooling))
        order = self.hardware.tensor(np.argsort(np.concatenate(groups)))
        return Output(*(torch.cat(parts)[order] for parts in zip(*outputs, strict=True)))

    @torch.no_grad()
    def predict(
        self, examples: Sequence[Tokens], layers: Layers = "none", pooling: str = "mean"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Logits and states of any number of examples, without dropout."""
        was_training = self.training
        self.eval()
        # By length, so that one long example does not widen the rows of many short ones.
        order = np.argsort([len(example) for example in examples], kind="stable")
        examples = [examples[index] for index in order]
        budget = min(self.token_budget, CPU_INFERENCE_BUDGET) if self.hardware.is_cpu else self.token_budget
        with self.hardware.autocast():  # around all passes, which then share one bf16 copy of the weights
            outputs = [
                self(examples[part], layers, pooling)
                for part in within_budget([len(example) for example in examples], budget)
            ]
        self.train(was_training)
        logits, states = (
            torch.cat(parts).cpu().numpy()[np.argsort(order)] for parts in zip(*outputs, strict=True)
        )
        return logits, states

    def _run(self, batch: Batch, layers: Layers, pooling: str) -> Output:
        model: Any = self.model
        tensor = self.hardware.tensor
        owners, pooled_slots = tensor(batch.owners), tensor(batch.last if is_decoder(model) else batch.first)
        inputs: dict[str, Any] = {"input_ids": tensor(batch.ids), "output_hidden_states": layers != "none"}
        if batch.types is not None:
            inputs["token_type_ids"] = tensor(batch.types)
        if self.packs:
            inputs["position_ids"] = tensor(batch.positions + first_position(model))
            inputs["attention_mask"] = packed_mask(model, owners, self.hardware.dtype)
        else:
            inputs["attention_mask"] = (owners >= 0).long()

        skipped = self.skippable if layers == "none" or pooling == "head" else []
        self._fast_paths = partial(
            _fast_paths, self.hardware, skipped, pooled_slots, owners.shape, self.filler
        )
        watched: Any = inputs_of(last_linear(model)) if layers == "readout" else nullcontext([])
        with self.hardware.autocast(), self._fast_paths(), watched as features:
            if is_decoder(model):
                result = model.base_model(**inputs, use_cache=False)
                logits = model.score(result.last_hidden_state.flatten(0, 1)[pooled_slots])
            else:
                with head_on_slots(model, pooled_slots) if self.packs else nullcontext():
                    result = model(**inputs)
                logits = result.logits

        hidden = [] if layers == "none" else result.hidden_states[0 if layers == "all" else -1 :]
        if not hidden:
            return Output(logits.float(), logits.new_zeros((len(pooled_slots), 0, 0), dtype=torch.float32))
        if pooling == "head":
            pooled = [layer.flatten(0, 1)[pooled_slots].float() for layer in hidden]
        else:
            slots, starts = map(tensor, batch.slots_by_example())
            bag = torch.nn.functional.embedding_bag
            pooled = [bag(slots, layer.flatten(0, 1).float(), starts, mode="mean") for layer in hidden]
        if features:
            pooled = [pooled[0], features[0].flatten(1).float()]
        return Output(logits.float(), _stacked(pooled))


@contextmanager
def _fast_paths(
    hardware: Hardware, skipped: list[Any], pooled_slots: torch.Tensor, shape: torch.Size, filler: float
) -> Iterator[None]:
    with (
        CpuKernels() if hardware.is_cpu else nullcontext(),
        skipping_unpooled(skipped, pooled_slots, shape, filler),
    ):
        yield


def make_classifier(model: PreTrainedModel, hardware: Hardware, max_length: int) -> Classifier:
    """A classifier with each fast path that, on this very model, gives plain transformers' results."""
    classifier = Classifier(model, Hardware(hardware.device, torch.float32))
    window = sliding_window(model)
    lengths = [7, 3, 6, *([min(max_length, 2 * window + 2)] if window and window < max_length else [])]
    vocabulary = model.config.get_text_config().vocab_size
    rng = np.random.default_rng(0)
    tokens = np.setdiff1d(np.arange(vocabulary // 2, vocabulary // 2 + 8), [model.config.pad_token_id])
    examples = [Tokens(rng.choice(tokens, length)) for length in lengths]

    expected = _one_at_a_time(model, examples)
    if fault := _difference(classifier, examples, "all", expected):
        classifier.packs = False
        classifier.pads = not _difference(classifier, examples, "all", expected)
        logger.warning(
            "%s cannot be packed (%s). Using %s, which are slower.",
            type(model).__name__,
            fault,
            "length-sorted padded batches" if classifier.pads else "batches of one length",
        )
    # With NaN for what is skipped, a head that reads it cannot pass, however little it would matter today.
    classifier.filler = torch.nan
    if _difference(classifier, examples, "none", expected[:1]):
        classifier.skippable = []
    classifier.filler = 0
    classifier.hardware = hardware
    return classifier


@torch.no_grad()
def _one_at_a_time(model: PreTrainedModel, examples: Sequence[Tokens]) -> list[np.ndarray]:
    """Logits, and each layer's mean state."""
    outputs = [
        model(input_ids=torch.tensor(example.ids[None], device=model.device), output_hidden_states=True)
        for example in examples
    ]
    states = [_stacked([layer.mean(1) for layer in output.hidden_states]) for output in outputs]
    return [torch.cat(parts).cpu().numpy() for parts in ([output.logits for output in outputs], states)]


def _stacked(layers: Sequence[torch.Tensor]) -> torch.Tensor:
    """[examples, layers, features]. Zeros fill a narrower layer, such as OPT's last."""
    if len({layer.shape for layer in layers}) == 1:
        return torch.stack(list(layers), dim=1)
    return pad_sequence([layer.T for layer in layers]).permute(2, 1, 0).contiguous()


def _difference(
    classifier: Classifier, examples: Sequence[Tokens], layers: Layers, expected: Sequence[np.ndarray]
) -> str | None:
    try:
        found = classifier.predict(examples, layers)
    except Exception as error:
        return first_line(error)
    tolerance = max(TOLERANCE, 10 * _rounding_error(classifier.hardware.device))
    for ours, theirs in zip(found, expected, strict=False):
        if ours.shape != theirs.shape or not np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max():
            return "its results would change"
    return None


def _rounding_error(device: torch.device) -> float:
    """Of one fp32 product. Where a site has turned TF32 on, it is a thousand times the usual."""
    a, b = np.random.default_rng(0).normal(size=(2, 128, 128)).astype(np.float32)
    found = torch.nn.functional.linear(*(torch.tensor(part, device=device) for part in (a, b)))
    exact = a.astype(float) @ b.T
    return float(np.abs(found.float().cpu().numpy() - exact).max() / np.abs(exact).max())
