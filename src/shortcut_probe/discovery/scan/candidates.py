"""Every cue that some rows of a table have, as one sparse matrix."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from shortcut_probe.cues.case import Case
from shortcut_probe.cues.cue import BOTH, Cue
from shortcut_probe.cues.phrases import Bigram, Closing, Opening, Punctuation, Word
from shortcut_probe.cues.rules import Column, Negation
from shortcut_probe.cues.scales import Length, Longer, Overlap, overlaps
from shortcut_probe.cues.tokens import tokens_of
from shortcut_probe.data.reading.labelled import OTHER

MIN_ROWS = 5
MAX_CATEGORIES = 100
PHRASE_TOKENS = 4
CHUNK_ROWS, THREADS = 50_000, 2
OVERLAPS = ("at-least-1", "at-least-0.9", "at-least-0.75", "at-least-0.5", "at-most-0.25", "at-most-0")
LENGTHS = (("at-most", 0.1), ("at-most", 0.25), ("at-most", 0.5), ("at-least", 0.9), ("at-least", 0.75))


@dataclass(frozen=True)
class Family:
    """Cues of one type. Most are never shown, so each is put into words only on request."""

    matrix: sparse.csc_array  # [rows, cues] of booleans
    cue: Callable[[int], Cue]


def families(rows: pl.DataFrame) -> Iterator[Family]:
    """Where two cues mark the same rows, the one that comes first here is the better description."""
    fields = ["text"] if rows["text_pair"].has_nulls() else ["text", "text_pair"]
    if fields[1:]:
        shares = overlaps(rows)
        yield family_of([(cue := Overlap(bound, field=BOTH), cue.within(shares)) for bound in OVERLAPS])
        yield family_of([(longer := Longer(field=BOTH), longer.detect(rows))])
    for column in rows.columns:
        if column.startswith(OTHER) and rows[column].n_unique() <= MAX_CATEGORIES:
            yield _categories(rows[column])
    for field in fields:
        cues = [Case("upper", field=field), Case("lower", field=field), Negation(field=field)]
        yield family_of([(cue, cue.detect(rows)) for cue in cues])
        yield from _token_families(rows[field])
        capital, counts = Case("capital", field=field), Length(field=field).measure(rows)
        bounds = dict.fromkeys(f"{side}-{int(np.quantile(counts, share))}" for side, share in LENGTHS)
        lengths = [Length(bound, field=field) for bound in bounds]
        yield family_of([(capital, capital.detect(rows)), *((cue, cue.within(counts)) for cue in lengths)])


def family_of(cues: Sequence[tuple[Cue, np.ndarray]]) -> Family:
    kept = [(cue, mask) for cue, mask in cues if mask.sum() >= MIN_ROWS]
    matrix = np.array([mask for _, mask in kept], dtype=bool).reshape(len(kept), len(cues[0][1]))
    return Family(sparse.csc_array(matrix.T), [cue for cue, _ in kept].__getitem__)


def _categories(column: pl.Series) -> Family:
    name = column.name.removeprefix(OTHER).strip()
    codes = column.rank("dense").to_numpy() - 1
    matrix, first = _by_code(np.arange(len(column)), codes, len(column))
    return Family(matrix, lambda index: Column(column[int(first[index])], name, field=BOTH))


def _by_code(row_of: np.ndarray, codes: np.ndarray, rows: int) -> tuple[sparse.csc_array, np.ndarray]:
    """A column for each code that enough rows have, and the place of one occurrence of it.

    `row_of` is sorted.
    """
    # Each code with its place in one number, since numbers sort several times as fast as their order.
    codes = _below(codes, 2**31) << 32
    codes |= np.arange(len(codes), dtype=np.int32)
    codes.sort()
    order = codes.astype(np.int32)
    codes >>= 32
    row_of = row_of[order]
    is_new_code = np.concatenate([[True], codes[1:] != codes[:-1]])[: len(codes)]
    is_new_row = is_new_code | np.concatenate([[True], row_of[1:] != row_of[:-1]])[: len(codes)]
    starts = np.flatnonzero(is_new_code[is_new_row])
    row_of = row_of[is_new_row].astype(np.int32)
    sizes = np.diff(starts, append=len(row_of))
    common = sizes >= MIN_ROWS
    members = row_of[np.repeat(common, sizes)]
    pointers = np.concatenate([[0], np.cumsum(sizes[common])]).astype(np.int32)
    matrix = sparse.csc_array(
        (np.ones(len(members), dtype=bool), members, pointers), (rows, int(common.sum()))
    )
    return matrix, order[is_new_code][common]


def _below(codes: np.ndarray, limit: int) -> np.ndarray:
    """In the same order, and numbered afresh if they reach the limit."""
    return (codes if codes.max(initial=0) < limit else np.unique(codes, return_inverse=True)[1]).astype(
        np.int64, copy=False
    )


def _tokenised(texts: pl.Series) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """The ids of all tokens, the number in each row, and the vocabulary in alphabetical order."""

    def chunk(start: int) -> tuple[np.ndarray, np.ndarray, pl.Series]:
        lists = tokens_of(texts.slice(start, CHUNK_ROWS))
        tokens = lists.explode().drop_nulls()
        own = tokens.unique().sort()
        codes = tokens.cast(pl.Enum(own)).to_physical().to_numpy().astype(np.int32)
        return codes, lists.list.len().to_numpy(), pl.Series(own.to_list(), dtype=pl.String)

    with ThreadPoolExecutor(THREADS) as pool:
        codes, lengths, owns = zip(*pool.map(chunk, range(0, len(texts), CHUNK_ROWS)), strict=True)
    vocabulary = pl.concat(owns).unique().sort()
    ids = [
        vocabulary.search_sorted(own).to_numpy().astype(np.int32)[c]
        for c, own in zip(codes, owns, strict=True)
    ]
    return np.concatenate(ids), np.concatenate(lengths).astype(np.int64), vocabulary


def _token_families(texts: pl.Series) -> Iterator[Family]:
    ids, lengths, vocabulary = _tokenised(texts)
    ends, row_of = np.cumsum(lengths), np.repeat(np.arange(len(texts), dtype=np.int32), lengths)
    is_word = vocabulary.str.contains(r"^\w").to_numpy()[ids]

    def family(kind: type[Word], starts: np.ndarray, size: int) -> Family:
        """Of the phrases of `size` tokens that begin at `starts`."""
        starts, codes = starts.astype(np.int32), ids[starts].astype(np.int64)
        for offset in range(1, size):
            codes = _below(codes, 2**62 // len(vocabulary)) * len(vocabulary) + ids[starts + offset]
        matrix, places = _by_code(row_of[starts], codes, len(texts))
        phrases = ids[starts[places, None] + np.arange(size)]
        return Family(matrix, lambda index: kind(" ".join(vocabulary[phrases[index]]), field=texts.name))

    def small_families() -> Iterator[Family]:
        for size in range(PHRASE_TOKENS, 0, -1):
            fits = lengths >= size
            yield family(Opening, (ends - lengths)[fits], size)
            yield family(Closing, ends[fits] - size, size)
        yield family(Punctuation, np.flatnonzero(~is_word), 1)

    with ThreadPoolExecutor(1) as pool:  # the two large ones take turns, for the sake of memory
        small = pool.submit(lambda: [*small_families()])
        words = family(Word, np.flatnonzero(is_word), 1)
        pairs = family(Bigram, np.flatnonzero(is_word[1:] & is_word[:-1] & (row_of[1:] == row_of[:-1])), 2)
        yield from [*small.result(), words, pairs]
