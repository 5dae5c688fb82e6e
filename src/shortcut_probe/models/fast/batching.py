"""Laying examples out in a rectangle of tokens, which is one batch.

A batch is "packed" if each row holds several examples end to end, and "padded" if each row holds one. Packing
wastes almost no work on padding, but needs an attention mask that keeps the examples of a row apart. A "slot"
is one place in the rectangle, numbered row after row.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel

from shortcut_probe.models.architecture import is_decoder, sliding_window
from shortcut_probe.models.tokenizing import Tokens

# The width in tokens that packed rows aim for. Wider rows are easier to fill, but attention costs the square.
PACKED_WIDTH = 64
ROW_COUNTS_TRIED = 4  # by `pack`, which keeps the one that needs the fewest slots
WIDTH_MULTIPLE = 8  # of a batch whose width is rounded up


@dataclass(frozen=True)
class Batch:
    """A rectangle of tokens. Any padding is at the right end of a row."""

    ids: np.ndarray  # [rows, width]
    types: np.ndarray | None  # [rows, width]: the token type ids, if the examples have them
    positions: np.ndarray  # [rows, width]: they restart at 0 for each example
    example_numbers: np.ndarray  # [rows, width]: the example in each slot, or -1 for padding
    first_slots: np.ndarray  # [examples]: the slot of each example's first token
    last_slots: np.ndarray  # [examples]: the slot of each example's last token that is not the pad token

    def slots_by_example(self, without_first: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots of all real tokens, example after example, and where each one starts in those.

        `without_first` leaves out each example's first token, so an example of one token has no slots.
        """
        numbers = self.example_numbers.flatten()
        if without_first:
            numbers[self.first_slots] = -1
        padding_count = np.count_nonzero(numbers < 0)
        slots = np.argsort(numbers, kind="stable")[padding_count:]
        return slots, np.searchsorted(numbers[slots], np.arange(len(self.first_slots)))


def lay_out(
    examples: Sequence[Tokens], rows: Sequence[Sequence[int]], pad_id: int, round_up_to: int
) -> Batch:
    """Return the batch in which each row holds the examples whose numbers `rows` lists for it.

    The width is rounded up to a multiple of WIDTH_MULTIPLE, but not beyond `round_up_to`. So 0 turns it off.
    """
    needed_width = max(sum(len(examples[number]) for number in row) for row in rows)
    rounded_width = math.ceil(needed_width / WIDTH_MULTIPLE) * WIDTH_MULTIPLE
    width = max(needed_width, min(rounded_width, round_up_to))
    ids = np.full((len(rows), width), pad_id, dtype=np.int64)
    example_numbers = np.full_like(ids, -1)
    positions = np.zeros_like(ids)
    types = np.zeros_like(ids)
    first_slots, last_slots = np.zeros((2, len(examples)), dtype=np.int64)
    for row, numbers in enumerate(rows):
        start = 0
        for number in numbers:
            example = examples[number]
            place = (row, slice(start, start + len(example)))
            ids[place] = example.ids
            example_numbers[place] = number
            positions[place] = np.arange(len(example))
            if example.types is not None:
                types[place] = example.types
            first_slots[number] = row * width + start
            # This is the token that transformers' own head reads, even if the text ends in the pad token.
            last_slots[number] = first_slots[number] + np.flatnonzero(example.ids != pad_id).max(initial=0)
            start += len(example)
    has_types = examples[0].types is not None
    return Batch(ids, types if has_types else None, positions, example_numbers, first_slots, last_slots)


class Packing(NamedTuple):
    """One way to share examples out among rows."""

    width: int  # the tokens in the fullest row
    rows: list[list[int]]  # the numbers of each row's examples


def pack(lengths: Sequence[int], max_width: int) -> list[list[int]]:
    """Share examples out among rows of nearly equal length, and return the numbers of each row's examples.

    A few counts of rows are tried, and the one that needs the fewest slots wins. Of equals, the one with more
    and narrower rows wins. No row is wider than `max_width`, unless a single example is.
    """
    total = sum(lengths)
    longest = max(lengths)
    aimed_width = max(longest, min(PACKED_WIDTH, max_width // 2))
    most_rows = max(1, total // aimed_width)
    fewest_rows = max(math.ceil(total / max_width), most_rows - ROW_COUNTS_TRIED + 1, 1)
    packings = [_fill_rows(lengths, count) for count in range(fewest_rows, max(most_rows, fewest_rows) + 1)]
    allowed_width = max(max_width, longest)
    while packings[-1].width > allowed_width:
        packings.append(_fill_rows(lengths, len(packings[-1].rows) + 1))
    fitting = [packing for packing in reversed(packings) if packing.width <= allowed_width]
    return min(fitting, key=lambda packing: packing.width * len(packing.rows)).rows


def _fill_rows(lengths: Sequence[int], row_count: int) -> Packing:
    """Put each example, the longest first, into the emptiest of `row_count` rows."""
    rows: list[list[int]] = [[] for _ in range(row_count)]
    loads = [(0, row) for row in range(row_count)]  # a heap of (tokens so far, row)
    for number in _longest_first(lengths):
        tokens, row = loads[0]
        rows[row].append(number)
        heapq.heapreplace(loads, (tokens + lengths[number], row))
    return Packing(max(loads)[0], rows)


def similar_lengths(lengths: Sequence[int], max_padding: float) -> Iterator[list[int]]:
    """Yield the numbers of the examples in groups, each of which needs at most this share of padding."""
    group: list[int] = []
    tokens = 0
    for number in _longest_first(lengths):
        # The group's first example is its longest, and so gives its width.
        if group and tokens + lengths[number] < (1 - max_padding) * lengths[group[0]] * (len(group) + 1):
            yield group
            group = []
            tokens = 0
        group.append(number)
        tokens += lengths[number]
    yield group


def _longest_first(lengths: Sequence[int]) -> list[int]:
    """Return the numbers of the examples by falling length. Equally long ones keep their order."""
    return sorted(range(len(lengths)), key=lambda number: -lengths[number])


def within_budget(sizes: Sequence[int], budget: int) -> Iterator[slice]:
    """Yield runs of consecutive items whose sizes add up to at most `budget`. A larger item stands alone."""
    start = 0
    used = 0
    for index, size in enumerate(sizes):
        if index > start and used + size > budget:
            yield slice(start, index)
            start = index
            used = 0
        used += size
    if sizes:
        yield slice(start, len(sizes))


def packed_mask(
    model: PreTrainedModel, example_numbers: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor | dict[str, torch.Tensor]:
    """Return the attention mask [rows, 1, width, width] that lets each token see only its own example.

    `example_numbers` is [rows, width], as in `Batch`. transformers uses such a mask just as it is, so it must
    also hold a decoder's causal order and any sliding window. A model whose layers differ in their window
    gets a mask for each kind of layer, since it would use a single mask for both.
    """
    columns = torch.arange(example_numbers.shape[1], device=example_numbers.device)
    distance = columns[:, None] - columns[None, :]  # how far back the key is from the query
    allowed = example_numbers[:, :, None] == example_numbers[:, None, :]
    if is_decoder(model):
        allowed &= distance >= 0
    window = sliding_window(model)
    if window is None:
        return _additive_mask(allowed, dtype)
    is_near = distance < window if is_decoder(model) else distance.abs() <= window
    sliding_mask = _additive_mask(allowed & is_near, dtype)
    if getattr(model.config.get_text_config(), "layer_types", None) is None:
        return sliding_mask
    return {"full_attention": _additive_mask(allowed, dtype), "sliding_attention": sliding_mask}


def _additive_mask(allowed: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return 0 where attention is allowed and the lowest number elsewhere, with an axis for the heads.

    Eager attention adds the mask to its scores, so a boolean mask would be silently wrong.
    """
    mask = torch.zeros(allowed.shape, dtype=dtype, device=allowed.device)
    return mask.masked_fill_(~allowed, torch.finfo(dtype).min)[:, None]
