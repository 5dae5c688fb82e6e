"""Laying examples out in a rectangle of tokens: packed end to end, or one to a row."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shortcut_probe.models.tokenizing import Tokens

# Wider rows are easier to fill, but attention costs the square of the width.
PACKED_WIDTH = 96
# Padded micro-batches are cut where more than this share of the slots would be padding.
MAX_PADDING = 0.2


@dataclass(frozen=True)
class Batch:
    """The arrays are [rows, width], except `first` and `last`, which index the flattened rectangle."""

    ids: np.ndarray
    types: np.ndarray | None
    positions: np.ndarray  # restart at 0 for each example
    owners: np.ndarray  # the example in each slot, or -1 for padding, which is always on the right
    first: np.ndarray  # [examples]
    last: np.ndarray  # [examples]

    def slots_by_example(self) -> tuple[np.ndarray, np.ndarray]:
        """The slots of all real tokens, example after example, and where each example starts among them."""
        owners = self.owners.ravel()
        slots = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        return slots, np.searchsorted(owners[slots], np.arange(len(self.first)))


def lay_out(
    examples: Sequence[Tokens], rows: Sequence[Sequence[int]], pad_id: int, round_up_to: int = 0
) -> Batch:
    """`rows` lists the examples of each row. Up to a width of `round_up_to`, it is a multiple of 8."""
    width = max(sum(len(examples[index]) for index in row) for row in rows)
    shape = (len(rows), max(width, min(-(-width // 8) * 8, round_up_to)))
    ids, owners = np.full(shape, pad_id, dtype=np.int64), np.full(shape, -1, dtype=np.int64)
    positions, types = np.zeros(shape, dtype=np.int64), np.zeros(shape, dtype=np.int64)
    first, last = np.zeros((2, len(examples)), dtype=np.int64)
    for number, row in enumerate(rows):
        start = 0
        for index in row:
            example = examples[index]
            slots = (number, slice(start, start + len(example)))
            ids[slots], owners[slots], positions[slots] = example.ids, index, np.arange(len(example))
            if example.types is not None:
                types[slots] = example.types
            first[index] = number * shape[1] + start
            # The token that transformers' own head reads, even if the text ends in the pad token.
            last[index] = first[index] + np.flatnonzero(example.ids != pad_id).max(initial=0)
            start += len(example)
    return Batch(ids, None if examples[0].types is None else types, positions, owners, first, last)


def pack(lengths: Sequence[int], max_width: int) -> list[list[int]]:
    """Share examples out among rows of nearly equal length, so that almost no slot is padding."""
    total, longest = sum(lengths), max(lengths)
    most = max(1, total // max(longest, min(PACKED_WIDTH, max_width // 2)))
    fewest = max(math.ceil(total / max_width), most - 3, 1)
    options = [_balance(lengths, count) for count in range(fewest, max(most, fewest) + 1)]
    while options[-1][0] > max(max_width, longest):
        options.append(_balance(lengths, len(options[-1][1]) + 1))
    fitting = [option for option in reversed(options) if option[0] <= max(max_width, longest)]
    return min(fitting, key=lambda option: option[0] * len(option[1]))[1]


def _balance(lengths: Sequence[int], count: int) -> tuple[int, list[list[int]]]:
    """Longest example first, each into the emptiest of `count` rows. Returns the width and the rows."""
    rows: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, row) for row in range(count)]
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        load, row = loads[0]
        rows[row].append(index)
        heapq.heapreplace(loads, (load + lengths[index], row))
    return max(loads)[0], rows


def similar_lengths(lengths: Sequence[int], max_padding: float = MAX_PADDING) -> Iterator[list[int]]:
    """Groups of examples that can be padded to one length cheaply."""
    group: list[int] = []
    tokens = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if group and tokens + lengths[index] < (1 - max_padding) * lengths[group[0]] * (len(group) + 1):
            yield group
            group, tokens = [], 0
        group.append(index)
        tokens += lengths[index]
    yield group


def within_budget(sizes: Sequence[int], budget: int) -> Iterator[slice]:
    """Runs of consecutive items whose sizes add up to at most `budget`; a larger item stands alone."""
    start, used = 0, 0
    for index, size in enumerate(sizes):
        if index > start and used + size > budget:
            yield slice(start, index)
            start, used = index, 0
        used += size
    if sizes:
        yield slice(start, len(sizes))
