"""A wrapper around a transformers classifier that takes unpadded examples, and gives logits and states.

Training and extraction both run their models through `Classifier`. It has three fast paths:

- It "packs" several examples into each row of a batch, so that almost nothing is padding (batching.py).
- It "skips" the last block's work on tokens that the head does not read (hooks.py).
- On a CPU, it uses quicker kernels for dropout and attention (cpu_kernels.py).

Some architectures give other results under the first two. So `make_classifier` tries them on each model, and
turns off any that fails. A "slot" is a token's place in the flattened batch.
"""

import logging
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.nn.functional import embedding_bag, linear
from transformers import PreTrainedModel

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.models.architecture import (
    first_position,
    is_decoder,
    last_linear,
    max_positions,
    sliding_window,
    stack_layers,
)
from shortcut_probe.models.fast.batching import (
    WIDTH_MULTIPLE,
    Batch,
    lay_out,
    pack,
    packed_mask,
    similar_lengths,
    within_budget,
)
from shortcut_probe.models.fast.cpu_kernels import CpuKernels
from shortcut_probe.models.fast.hooks import (
    BlockPart,
    head_on_slots,
    last_block_parts,
    recording_inputs,
    skipping_unread_tokens,
)
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.tokenizing import Tokens

# The layers whose states are wanted. "all" starts with the embeddings. "readout" is how cache keys spell the
# last layer followed by the head features, which enter the head's last linear layer.
Layers = Literal["none", "last", "all", "readout"]
TOKEN_BUDGET = 32 * 128  # tokens in one forward pass: the paper's batch at full length
CPU_INFERENCE_BUDGET = 1024  # tokens in one pass, few enough to stay in the processor's cache
MAX_PADDING = 0.2  # the share of a padded batch's slots that may be padding
TOLERANCE = 1e-4  # how far a fast path may be from plain transformers, as a share of the largest value

logger = logging.getLogger(__name__)


class Output(NamedTuple):
    """The result of a forward pass, always in fp32."""

    logits: torch.Tensor  # [examples, labels]
    states: torch.Tensor  # [examples, layers, features]. Zeros fill a layer that is narrower than the others.


class Classifier(torch.nn.Module):
    """Runs `model` on lists of examples of any lengths. Build one with `make_classifier`."""

    def __init__(self, model: PreTrainedModel, hardware: Hardware) -> None:
        super().__init__()
        self.model = model
        self.hardware = hardware
        self.packs = True  # whether a row of a batch may hold several examples
        self.pads = True  # whether a row may end in padding. If not, a batch holds examples of one length.
        self.skippable = last_block_parts(model)  # the parts that need only run on the tokens that are read
        self.filler = 0.0  # what those parts give for the other tokens
        self.token_budget = TOKEN_BUDGET
        # It enters the fast paths of the latest forward pass.
        self._fast_paths: Callable[[], AbstractContextManager[None]] = nullcontext
        self.to(hardware.device).eval()

    def recompute_activations(self) -> None:
        """Turn on gradient checkpointing, which saves memory by running each block again for the gradients.

        A block's second run enters the same fast paths as its first, and so draws the same dropout.
        """
        if not self.model.supports_gradient_checkpointing:
            raise UserError(
                f"{type(self.model).__name__} has no gradient checkpointing. Set `gradient_checkpointing` to "
                "false."
            )
        # The model keeps the function. A cycle would hold both on the GPU until Python collects garbage.
        classifier = weakref.proxy(self)
        self.model.activation_checkpointing_enable(
            {"use_reentrant": False, "context_fn": lambda: (nullcontext(), classifier._fast_paths())}
        )

    def forward(self, examples: Sequence[Tokens], layers: Layers = "none", pooling: str = "mean") -> Output:
        """Return the examples' logits, and their states in these layers, in the order of the examples.

        An example's state is the "mean" over its tokens, or with "head" that of the token which the head
        reads. With "mean_after_first", the mean leaves out its first token, and is 0 if it has no other. The
        caller keeps the examples within `token_budget`.
        """
        lengths = [len(example) for example in examples]
        pad_id = self.model.config.pad_token_id
        max_width = max_positions(self.model)
        # On a GPU, widths are rounded up to a multiple of 8. At a width of 1 mod 32, torch's memory-efficient
        # attention can give the last token the wrong mask.
        round_up_to = max_width if self.pads and not self.hardware.is_cpu else 0
        if self.packs:
            if round_up_to >= WIDTH_MULTIPLE:
                max_width -= max_width % WIDTH_MULTIPLE  # so that a full row can be rounded up too
            batch = lay_out(examples, pack(lengths, max_width), pad_id, round_up_to)
            return self._run_batch(batch, layers, pooling)
        groups = list(similar_lengths(lengths, MAX_PADDING if self.pads else 0))
        outputs = []
        for group in groups:
            one_per_row = [[row] for row in range(len(group))]
            batch = lay_out([examples[number] for number in group], one_per_row, pad_id, round_up_to)
            outputs.append(self._run_batch(batch, layers, pooling))
        logits, states = _concatenate(outputs)
        original_order = self.hardware.tensor(np.argsort(np.concatenate(groups)))
        return Output(logits[original_order], states[original_order])

    @torch.no_grad()
    def predict(
        self, examples: Sequence[Tokens], layers: Layers = "none", pooling: str = "mean"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `forward`'s logits and states as arrays, for any number of examples and without dropout."""
        passes = self.inference_passes(examples)
        with self.inferring():
            outputs = [self([examples[number] for number in numbers], layers, pooling) for numbers in passes]
        logits, states = _concatenate(outputs)
        original_order = np.argsort(np.concatenate(passes))
        return logits.cpu().numpy()[original_order], states.cpu().numpy()[original_order]

    def inference_passes(self, examples: Sequence[Tokens]) -> list[np.ndarray]:
        """Divide examples among forward passes that need no gradients. Return each pass's example numbers."""
        # They are sorted by length, so that one long example does not widen the rows of many short ones.
        order = np.argsort([len(example) for example in examples], kind="stable")
        budget = min(self.token_budget, CPU_INFERENCE_BUDGET) if self.hardware.is_cpu else self.token_budget
        return [order[part] for part in within_budget([len(examples[number]) for number in order], budget)]

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """Turn dropout off. Under bf16, all passes within the block share one bf16 copy of the weights."""
        was_training = self.training
        self.eval()
        with self.hardware.autocast():
            yield
        self.train(was_training)

    def _run_batch(self, batch: Batch, layers: Layers, pooling: str) -> Output:
        """Run the model once, on one rectangle of tokens, with every fast path that applies."""
        model: Any = self.model
        inputs = self._model_inputs(batch)
        inputs["output_hidden_states"] = layers != "none"
        head_slots = self.hardware.tensor(batch.last_slots if is_decoder(model) else batch.first_slots)
        # A mean over tokens needs the last block's output for all of them.
        skipped = self.skippable if layers == "none" or pooling == "head" else []
        self._fast_paths = partial(
            _enter_fast_paths, self.hardware, skipped, head_slots, inputs["input_ids"].shape, self.filler
        )
        recording: Any = recording_inputs(last_linear(model)) if layers == "readout" else nullcontext([])
        with self.hardware.autocast(), self._fast_paths(), recording as head_features:
            if is_decoder(model):
                result = model.base_model(**inputs, use_cache=False)
                logits = model.score(result.last_hidden_state.flatten(0, 1)[head_slots])
            else:
                with head_on_slots(model, head_slots) if self.packs else nullcontext():
                    result = model(**inputs)
                logits = result.logits

        if layers == "none":
            return Output(logits.float(), logits.new_zeros((len(head_slots), 0, 0), dtype=torch.float32))
        hidden = result.hidden_states if layers == "all" else result.hidden_states[-1:]
        if pooling == "head":
            pooled = [layer.flatten(0, 1)[head_slots].float() for layer in hidden]
        else:
            # embedding_bag takes the mean of each example's slots in a single call.
            by_example = batch.slots_by_example(without_first=pooling == "mean_after_first")
            slots, starts = map(self.hardware.tensor, by_example)
            pooled = [
                embedding_bag(slots, layer.flatten(0, 1).float(), starts, mode="mean") for layer in hidden
            ]
        if head_features:
            pooled.append(head_features[0].flatten(1).float())
        return Output(logits.float(), stack_layers(pooled))

    def _model_inputs(self, batch: Batch) -> dict[str, Any]:
        """Return the batch as the model's keyword arguments. A packed batch brings its own positions."""
        tensor = self.hardware.tensor
        example_numbers = tensor(batch.example_numbers)
        inputs: dict[str, Any] = {"input_ids": tensor(batch.ids)}
        if batch.types is not None:
            inputs["token_type_ids"] = tensor(batch.types)
        if self.packs:
            inputs["position_ids"] = tensor(batch.positions + first_position(self.model))
            inputs["attention_mask"] = packed_mask(self.model, example_numbers, self.hardware.dtype)
        else:
            inputs["attention_mask"] = (example_numbers >= 0).long()
        return inputs


@contextmanager
def _enter_fast_paths(
    hardware: Hardware, skipped: list[BlockPart], head_slots: torch.Tensor, shape: torch.Size, filler: float
) -> Iterator[None]:
    """Use our kernels on a CPU, and run the `skipped` parts only on `head_slots` of a batch of this shape."""
    kernels = CpuKernels() if hardware.is_cpu else nullcontext()
    with kernels, skipping_unread_tokens(skipped, head_slots, shape, filler):
        yield


def _concatenate(outputs: Sequence[Output]) -> Output:
    logits, states = zip(*outputs, strict=True)
    return Output(torch.cat(logits), torch.cat(states))


def make_classifier(model: PreTrainedModel, hardware: Hardware, max_length: int) -> Classifier:
    """Return a classifier with each fast path that, on this very model, gives plain transformers' results.

    `max_length` is the most tokens that an example will have. The trial runs in fp32, whatever the hardware's
    precision is, so that rounding cannot hide a fault.
    """
    classifier = Classifier(model, Hardware(hardware.device, torch.float32))
    examples = _trial_examples(model, max_length)
    expected = _run_one_at_a_time(model, examples)
    fault = _find_fault(classifier, examples, "all", expected)
    if fault:
        classifier.packs = False
        classifier.pads = not _find_fault(classifier, examples, "all", expected)
        logger.warning(
            "%s cannot be packed (%s). Using %s, which are slower.",
            type(model).__name__,
            fault,
            "length-sorted padded batches" if classifier.pads else "batches of one length",
        )
    # With NaN for what is skipped, a head that reads it cannot pass, however little it would matter today.
    classifier.filler = torch.nan
    if _find_fault(classifier, examples, "none", expected[:1]):
        classifier.skippable = []
    classifier.filler = 0
    classifier.hardware = hardware
    return classifier


def _trial_examples(model: PreTrainedModel, max_length: int) -> list[Tokens]:
    """Return a few short examples of random tokens, and a long one if a text can pass a sliding window."""
    lengths = [7, 3, 6]
    window = sliding_window(model)
    if window and window < max_length:
        lengths.append(min(max_length, 2 * window + 2))
    middle_id = model.config.get_text_config().vocab_size // 2
    ids = np.setdiff1d(np.arange(middle_id, middle_id + 8), [model.config.pad_token_id])
    rng = np.random.default_rng(0)
    return [Tokens(rng.choice(ids, length)) for length in lengths]


@torch.no_grad()
def _run_one_at_a_time(model: PreTrainedModel, examples: Sequence[Tokens]) -> list[np.ndarray]:
    """Return the logits and every layer's mean state that plain transformers gives for each example alone."""
    outputs = []
    for example in examples:
        ids = torch.tensor(example.ids[None], device=model.device)
        result = model(input_ids=ids, output_hidden_states=True)
        states = stack_layers([layer.mean(1) for layer in result.hidden_states])
        outputs.append(Output(result.logits, states))
    return [tensor.cpu().numpy() for tensor in _concatenate(outputs)]


def _find_fault(
    classifier: Classifier, examples: Sequence[Tokens], layers: Layers, expected: Sequence[np.ndarray]
) -> str | None:
    """Return why the classifier does not give the expected arrays, or None if it does.

    `expected` holds the logits, and then the states if those are to be compared too.
    """
    try:
        results = classifier.predict(examples, layers)
    except Exception as error:  # an architecture may refuse our masks or positions in any way
        return first_line(error)
    tolerance = max(TOLERANCE, 10 * _rounding_error(classifier.hardware.device))
    for fast, plain in zip(results, expected, strict=False):
        # The comparison is written so that NaN fails it.
        is_close = fast.shape == plain.shape and np.abs(fast - plain).max() <= tolerance * np.abs(plain).max()
        if not is_close:
            return "its results would change"
    return None


def _rounding_error(device: torch.device) -> float:
    """Return the relative error of one fp32 matrix product on this device.

    Where a site has turned TF32 on, it is a thousand times the usual, and must not be taken for a fault.
    """
    left, right = np.random.default_rng(0).normal(size=(2, 128, 128)).astype(np.float32)
    product = linear(torch.tensor(left, device=device), torch.tensor(right, device=device))
    exact = left.astype(float) @ right.T
    error = np.abs(product.float().cpu().numpy() - exact).max()
    return float(error / np.abs(exact).max())
