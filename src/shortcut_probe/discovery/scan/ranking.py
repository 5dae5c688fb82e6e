"""Ranking cues by how well they predict a label, without those that only repeat a better cue.

A *link* is a pair of a cue and a label, and its *hits* are the rows that have both. Every link gets a
hypergeometric test, and the Benjamini-Hochberg procedure allows for their number. The significant links are
then taken greedily by z score, and each one that is taken rules out the links that it explains.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln, ndtri

from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.kinds.traits import Scale
from shortcut_probe.discovery.scan.matrix import CueBlock

FALSE_DISCOVERY_RATE = 0.01
SAME_ROWS_JACCARD = 0.5  # two cues whose rows have a Jaccard index above this are one cue under two names
MIN_EFFECT_LEFT = 0.5  # the share of its hits beyond chance that a cue must keep, given a better cue


@dataclass(frozen=True)
class Finding:
    """A cue that predicts a label."""

    cue: Cue
    label: int  # an index into the file's labels
    rows: np.ndarray  # the sorted indices of the rows that have the cue
    hits: int  # how many of those rows have the label
    z: float  # the hits beyond chance, in binomial standard deviations
    p: float  # of the hypergeometric test, before the correction for the number of tests


class _Links(NamedTuple):
    """Some links, as arrays with one entry for each."""

    column: np.ndarray  # the cue's column in its block
    label: np.ndarray
    hits: np.ndarray
    size: np.ndarray  # the number of rows with the cue
    z: np.ndarray

    def select(self, chosen: np.ndarray) -> "_Links":
        """Return the links that a mask or an array of indices chooses."""
        return _Links(*(values[chosen] for values in self))


def rank_cues(blocks: Sequence[CueBlock], labels: np.ndarray, top: int) -> list[Finding]:
    """Return up to `top` findings, the best first. `labels` [rows] holds each row's label as an index."""
    label_counts = np.bincount(labels)
    links_by_block = [_promising_links(block.matrix, labels, label_counts) for block in blocks]
    block_of = np.repeat(np.arange(len(blocks)), [len(links.z) for links in links_by_block])
    links = _Links(*map(np.concatenate, zip(*links_by_block, strict=True)))
    p = _hypergeometric_tail(links.hits, links.size, label_counts[links.label], len(labels))
    cue_count = sum(block.matrix.shape[1] for block in blocks)
    max_p = _benjamini_hochberg(p, tests=len(label_counts) * cue_count)
    is_significant = p <= max_p
    if not is_significant.any():
        return []

    links = links.select(is_significant)
    block_of = block_of[is_significant]
    p = p[is_significant]
    columns = [block.matrix[:, links.column[block_of == index]] for index, block in enumerate(blocks)]
    by_link = sparse.hstack(columns, "csc")  # [rows, links]
    by_row = by_link.tocsr()
    holds_columns = [block.matrix.shape[1] > 0 and block.cue(0).is_column for block in blocks]
    is_in_text = ~np.array(holds_columns)[block_of]

    findings: list[Finding] = []
    is_open = np.ones(len(p), dtype=bool)
    while is_open.any() and len(findings) < top:
        # The rounding makes equal scores tie exactly, so that the earlier cue wins.
        best = int(np.argmax(np.where(is_open, links.z.round(6), -np.inf)))
        cue = blocks[block_of[best]].cue(int(links.column[best]))
        if any(_is_same_scale(cue, finding.cue) for finding in findings):
            is_open[best] = False
            continue
        rows = np.sort(by_link.indices[by_link.indptr[best] : by_link.indptr[best + 1]])
        label = int(links.label[best])
        findings.append(
            Finding(cue, label, rows, int(links.hits[best]), float(links.z[best]), float(p[best]))
        )
        stays_open = _adds_to_cue(links, by_row, rows, labels, min_z=-ndtri(max_p))
        if cue.is_column:  # a model never sees a column, so it explains away no cue in the text
            stays_open |= is_in_text
        is_open &= stays_open
    return findings


def _is_same_scale(cue: Cue, other: Cue) -> bool:
    """Return whether two cues say the same thing: both are letter case, or cut one end of one scale."""
    if cue.type != other.type or cue.field != other.field:
        return False
    if isinstance(cue, Scale) and isinstance(other, Scale):
        return cue.bound[0] == other.bound[0]
    return cue.is_letter_case


def _promising_links(matrix: sparse.csc_array, labels: np.ndarray, label_counts: np.ndarray) -> _Links:
    """Return the links of a matrix [rows, cues] that could be significant, ordered by cue and then label.

    These have hits more than two standard deviations above chance. Only they get the slower exact test.
    """
    hits = _count_hits(matrix, labels, len(label_counts))
    size = np.diff(matrix.indptr)[hits.col]
    share = label_counts[hits.row] / len(labels)
    z = (hits.data - size * share) / np.sqrt(size * share * (1 - share)).clip(1e-9)
    # The hits of a cue that most rows have vary less than z supposes: the finite population correction.
    kept = np.flatnonzero(z > 2 * np.sqrt(1 - size / len(labels)) + 1e-9)
    order = np.lexsort((hits.row[kept], hits.col[kept]))
    return _Links(hits.col, hits.row, hits.data, size, z).select(kept[order])


def _count_hits(matrix: sparse.csc_array, labels: np.ndarray, classes: int) -> sparse.coo_array:
    """Return a sparse table [labels, cues] of how many rows of each label have each cue."""
    narrow_labels = labels.astype(np.min_scalar_type(classes))  # so that they fit the processor's cache
    label_of_entry = narrow_labels[matrix.indices].astype(np.int32)
    ones = np.ones(matrix.nnz, dtype=np.int32)
    # Converting to CSR puts each label's entries in order, so that adding them up needs no sort.
    counts = sparse.csc_array((ones, label_of_entry, matrix.indptr), (classes, matrix.shape[1])).tocsr()
    counts.sum_duplicates()
    return counts.tocoo()


def _hypergeometric_tail(hits: np.ndarray, size: np.ndarray, label_rows: np.ndarray, rows: int) -> np.ndarray:
    """Return for each link the chance of as many hits or more, if the labels were shuffled.

    Of all `rows`, `size` have the cue and `label_rows` have the label. The hits must be above chance: the
    terms of the sum then fall quickly from the first. scipy's own function takes milliseconds for each link
    at a million rows.
    """
    # Rare cues share few distinct tables, so each table is computed once.
    tables = np.column_stack([hits, size, label_rows]).astype(np.int64)
    distinct, table_of_link = np.unique(tables, axis=0, return_inverse=True)
    k, n, labelled = distinct.T
    term = np.exp(_log_choose(labelled, k) + _log_choose(rows - labelled, n - k) - _log_choose(rows, n))
    tail = term
    while (term > 1e-9 * tail).any():
        # This turns the chance of exactly k hits into that of k + 1.
        numerator = term * np.maximum(labelled - k, 0) * np.maximum(n - k, 0)
        term = numerator / ((k + 1.0) * (rows - labelled - n + k + 1))
        tail = tail + term
        k = k + 1
    return tail[table_of_link]


def _log_choose(n: np.ndarray | int, k: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _benjamini_hochberg(p: np.ndarray, tests: int) -> float:
    """Return the limit up to which a p value counts as a discovery, or -1 if none does.

    `tests` may exceed `len(p)`. The tests that are missing from `p` count as having p = 1.
    """
    limits = FALSE_DISCOVERY_RATE * np.arange(1, len(p) + 1) / max(tests, 1)
    return float(limits[np.sort(p) <= limits].max(initial=-1))


def _adds_to_cue(
    links: _Links, by_row: sparse.csr_array, cue_rows: np.ndarray, labels: np.ndarray, min_z: float
) -> np.ndarray:
    """Return a mask of the links that still say something, given a better cue that marks `cue_rows`.

    Such a link marks mostly other rows. And when the rows with and without the better cue are taken apart, it
    keeps most of its effect and passes the Cochran-Mantel-Haenszel test at `min_z`. `by_row` is the matrix
    [rows, links] of which rows have each link's cue.
    """
    label_counts = np.bincount(labels)
    label_counts_inside = np.bincount(labels[cue_rows], minlength=len(label_counts))
    shared = np.bincount(by_row[cue_rows].indices, minlength=len(links.size))
    strata = [(shared, label_counts_inside), (links.size - shared, label_counts - label_counts_inside)]
    expected = np.zeros(len(shared))
    variance = np.zeros(len(shared))
    for size, counts in strata:
        rows = max(counts.sum(), 1)
        share = counts[links.label] / rows
        expected += size * share
        variance += size * share * (1 - share) * (rows - size) / max(rows - 1, 1)
    excess_left = links.hits - expected
    excess_before = links.hits - links.size * label_counts[links.label] / len(labels)
    marks_other_rows = shared <= SAME_ROWS_JACCARD * (links.size + len(cue_rows) - shared)
    keeps_effect = excess_left > MIN_EFFECT_LEFT * excess_before
    return marks_other_rows & keeps_effect & (excess_left > min_z * np.sqrt(variance))
