"""Listing every simple cue that some rows of a table have, as sparse matrices of rows by cues.

The cues are words, pairs of words, openings, closings, punctuation, letter case, negation, length, the values
of columns and, for pairs of texts, their overlap. A large file has millions of them, so tokens and phrases
are handled as integer *codes*, and a `Cue` object is made only for the few that are shown.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from shortcut_probe.cues.cue import BOTH, Cue, text_fields
from shortcut_probe.cues.kinds.columns import Column
from shortcut_probe.cues.kinds.phrases import Bigram, Closing, Opening, Punctuation, Word
from shortcut_probe.cues.kinds.traits import Length, Longer, Negation, Overlap, Scale, overlaps
from shortcut_probe.cues.kinds.typography import Case
from shortcut_probe.cues.text.tokens import tokens_of
from shortcut_probe.data.reading.labelled import OTHER_COLUMN_PREFIX

MIN_ROWS = 5  # a cue in fewer rows is left out
MAX_CATEGORIES = 100  # a column with more distinct values gives no cues
MAX_EDGE_TOKENS = 4  # the length of the longest opening or closing
CHUNK_ROWS = 50_000  # are tokenised at a time
TOKENISING_THREADS = 2
# Bounds on the share of the second text's words that the first text has too.
OVERLAPS = ("at-least-1", "at-least-0.9", "at-least-0.75", "at-least-0.5", "at-most-0.25", "at-most-0")
# Bounds on a text's length, as quantiles of the lengths in the file.
LENGTHS = (("at-most", 0.1), ("at-most", 0.25), ("at-most", 0.5), ("at-least", 0.9), ("at-least", 0.75))


@dataclass(frozen=True)
class CueBlock:
    """Some cues, with the rows that have each of them."""

    matrix: sparse.csc_array  # [rows, cues] of booleans
    cue: Callable[[int], Cue]  # returns the cue of one column of the matrix


class _Tokenised(NamedTuple):
    """The tokens of some texts, laid end to end."""

    codes: np.ndarray  # [tokens]: each token's index in the vocabulary
    lengths: np.ndarray  # [texts]: the number of tokens in each
    vocabulary: pl.Series  # the distinct tokens, in alphabetical order


def cue_blocks(rows: pl.DataFrame) -> Iterator[CueBlock]:
    """Yield all the simple cues of the rows, in blocks.

    The order matters: of two cues that mark the same rows, the earlier is taken as the better description.
    """
    fields = text_fields(rows)
    if len(fields) == 2:
        yield _scale_block([Overlap(bound, field=BOTH) for bound in OVERLAPS], overlaps(rows))
        yield detect_block([Longer(field=BOTH)], rows)
    for column in rows.iter_columns():
        if column.name.startswith(OTHER_COLUMN_PREFIX) and column.n_unique() <= MAX_CATEGORIES:
            yield _column_block(column)
    for field in fields:
        upper = Case("upper", field=field)
        lower = Case("lower", field=field)
        yield detect_block([upper, lower, Negation(field=field)], rows)
        yield from _token_blocks(rows[field])
        yield detect_block([Case("capital", field=field)], rows)
        lengths = Length(field=field).measure(rows)
        bounds = [f"{side}-{int(np.quantile(lengths, quantile))}" for side, quantile in LENGTHS]
        yield _scale_block([Length(bound, field=field) for bound in dict.fromkeys(bounds)], lengths)


def detect_block(cues: Sequence[Cue], rows: pl.DataFrame) -> CueBlock:
    """Return a block of those of the cues that are in enough rows. `cues` must not be empty."""
    return _block_of_masks(cues, [cue.detect(rows) for cue in cues])


def _scale_block(cues: Sequence[Scale], measures: np.ndarray) -> CueBlock:
    """Return a block of several bounds on one scale, given each row's number on that scale."""
    return _block_of_masks(cues, [cue.within(measures) for cue in cues])


def _block_of_masks(cues: Sequence[Cue], masks: list[np.ndarray]) -> CueBlock:
    """Return a block of the cues whose masks have enough rows."""
    matrix = np.array(masks, dtype=bool)
    kept = np.flatnonzero(matrix.sum(1) >= MIN_ROWS)
    return CueBlock(sparse.csc_array(matrix[kept].T), lambda index: cues[kept[index]])


def _column_block(cells: pl.Series) -> CueBlock:
    """Return a cue for each common value of a column."""
    name = cells.name.removeprefix(OTHER_COLUMN_PREFIX).strip()  # as the user's file has it
    codes = cells.rank("dense").to_numpy() - 1
    matrix, example_rows = _matrix_of_codes(np.arange(len(cells)), codes, len(cells))
    return CueBlock(matrix, lambda index: Column(cells[int(example_rows[index])], name, field=BOTH))


def _token_blocks(texts: pl.Series) -> list[CueBlock]:
    """Return the blocks of one field's openings and closings (longest first), marks, words and bigrams."""
    tokens, lengths, vocabulary = _tokenise(texts)
    text_ends = np.cumsum(lengths)
    row_of_token = np.repeat(np.arange(len(texts), dtype=np.int32), lengths)
    is_word = vocabulary.str.contains(r"^\w").to_numpy()[tokens]

    def phrase_block(cue_class: type[Word], starts: np.ndarray, size: int) -> CueBlock:
        """Return a block of the phrases of `size` tokens that begin at the positions `starts`."""
        starts = starts.astype(np.int32)
        # A phrase's code has its tokens as digits, in the base of the vocabulary's size.
        codes = tokens[starts].astype(np.int64)
        for offset in range(1, size):
            codes = _codes_below(codes, 2**62 // len(vocabulary)) * len(vocabulary) + tokens[starts + offset]
        matrix, examples = _matrix_of_codes(row_of_token[starts], codes, len(texts))
        phrases = tokens[starts[examples, None] + np.arange(size)]  # [cues, size]

        def cue(index: int) -> Cue:
            return cue_class(" ".join(vocabulary[phrases[index]]), field=texts.name)

        return CueBlock(matrix, cue)

    def small_blocks() -> list[CueBlock]:
        blocks = []
        for size in range(MAX_EDGE_TOKENS, 0, -1):
            is_long_enough = lengths >= size
            blocks.append(phrase_block(Opening, (text_ends - lengths)[is_long_enough], size))
            blocks.append(phrase_block(Closing, text_ends[is_long_enough] - size, size))
        return [*blocks, phrase_block(Punctuation, np.flatnonzero(~is_word), 1)]

    # The small blocks are built in the background. The two large ones take turns, for the sake of memory.
    with ThreadPoolExecutor(1) as pool:
        small = pool.submit(small_blocks)
        words = phrase_block(Word, np.flatnonzero(is_word), 1)
        starts_bigram = is_word[1:] & is_word[:-1] & (row_of_token[1:] == row_of_token[:-1])
        bigrams = phrase_block(Bigram, np.flatnonzero(starts_bigram), 2)
        return [*small.result(), words, bigrams]


def _tokenise(texts: pl.Series) -> _Tokenised:
    """Tokenise the texts in chunks on several threads, and merge the chunks' vocabularies."""
    slices = [texts.slice(start, CHUNK_ROWS) for start in range(0, len(texts), CHUNK_ROWS)]
    with ThreadPoolExecutor(TOKENISING_THREADS) as pool:
        chunks = list(pool.map(_tokenise_chunk, slices))
    vocabulary = pl.concat(chunk.vocabulary for chunk in chunks).unique().sort()
    codes = []
    for chunk in chunks:
        merged_codes = vocabulary.search_sorted(chunk.vocabulary).to_numpy().astype(np.int32)
        codes.append(merged_codes[chunk.codes])
    lengths = np.concatenate([chunk.lengths for chunk in chunks]).astype(np.int64)
    return _Tokenised(np.concatenate(codes), lengths, vocabulary)


def _tokenise_chunk(texts: pl.Series) -> _Tokenised:
    """Tokenise some texts, with a vocabulary of their own."""
    token_lists = tokens_of(texts)
    tokens = token_lists.explode().drop_nulls()
    vocabulary = tokens.unique().sort()
    codes = tokens.cast(pl.Enum(vocabulary)).to_physical().to_numpy().astype(np.int32)
    copied = pl.Series(vocabulary.to_list(), dtype=pl.String)
    return _Tokenised(codes, token_lists.list.len().to_numpy(), copied)


def _matrix_of_codes(
    row_of: np.ndarray, codes: np.ndarray, row_count: int
) -> tuple[sparse.csc_array, np.ndarray]:
    """Turn occurrences of codes into a boolean matrix [rows, codes], for the codes that enough rows have.

    `row_of` and `codes` have one entry for each occurrence, and `row_of` must be sorted. Also return, for
    each column of the matrix, the index of one occurrence of its code.
    """
    # Sort the occurrences by code. Each code is packed with its index into one number, since sorting numbers
    # is several times as fast as an argsort.
    codes = _codes_below(codes, 2**31) << 32
    codes |= np.arange(len(codes), dtype=np.int32)
    codes.sort()
    order = codes.astype(np.int32)
    codes >>= 32
    row_of = row_of[order]

    # Keep one occurrence of a code in each row, and count the rows of each code.
    is_new_code = _differs_from_previous(codes)
    is_new_row = is_new_code | _differs_from_previous(row_of)
    row_of = row_of[is_new_row].astype(np.int32)
    sizes = np.diff(np.flatnonzero(is_new_code[is_new_row]), append=len(row_of))

    is_common = sizes >= MIN_ROWS
    row_indices = row_of[np.repeat(is_common, sizes)]
    column_starts = np.concatenate([[0], np.cumsum(sizes[is_common])]).astype(np.int32)
    entries = np.ones(len(row_indices), dtype=bool)
    matrix = sparse.csc_array((entries, row_indices, column_starts), (row_count, int(is_common.sum())))
    return matrix, order[is_new_code][is_common]


def _differs_from_previous(values: np.ndarray) -> np.ndarray:
    """Return a mask of the values that start a run of equal ones."""
    return np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]


def _codes_below(codes: np.ndarray, limit: int) -> np.ndarray:
    """Return the codes as int64. If any reaches `limit`, all are renumbered from 0, in the same order."""
    if codes.max(initial=0) >= limit:
        codes = np.unique(codes, return_inverse=True)[1]
    return codes.astype(np.int64, copy=False)
