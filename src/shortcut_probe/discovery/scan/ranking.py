"""Which cues predict the label, best first, and without those that only repeat a better one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import gammaln, ndtri

from shortcut_probe.cues.case import Case
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.rules import Column
from shortcut_probe.cues.scales import Scale
from shortcut_probe.discovery.scan.candidates import Family

FALSE_DISCOVERY_RATE = 0.01
SAME_ROWS = 0.5  # a Jaccard index above this is one cue under two names
MOSTLY_EXPLAINED = 0.5


@dataclass(frozen=True)
class Finding:
    cue: Cue
    label: int
    rows: np.ndarray  # those that have the cue
    hits: int  # ... and the label
    z: float
    p: float


def rank_cues(families: Sequence[Family], labels: np.ndarray, top: int) -> list[Finding]:
    """labels: [rows] of 0 to classes - 1."""
    totals = np.bincount(labels)
    parts = [_enriched(family.matrix, labels, totals) for family in families]
    family_of = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
    column, label, hits, size, z = (np.concatenate(values) for values in zip(*parts, strict=True))
    p = _tail(hits, size, totals[label], len(labels))
    cutoff = _benjamini_hochberg(p, tests=len(totals) * sum(family.matrix.shape[1] for family in families))
    chosen = np.flatnonzero(p <= cutoff)
    if not len(chosen):
        return []
    matrix = sparse.hstack(
        [family.matrix[:, column[chosen][family_of[chosen] == n]] for n, family in enumerate(families)], "csc"
    )
    by_row, open_ = matrix.tocsr(), np.ones(len(chosen), dtype=bool)
    are_columns = [family.matrix.shape[1] > 0 and isinstance(family.cue(0), Column) for family in families]
    is_column = np.array(are_columns)[family_of[chosen]]
    findings: list[Finding] = []
    while open_.any() and len(findings) < top:
        place = int(np.argmax(np.where(open_, z[chosen].round(6), -np.inf)))
        best, rows = chosen[place], matrix.indices[matrix.indptr[place] : matrix.indptr[place + 1]]
        cue = families[family_of[best]].cue(int(column[best]))
        if any(_is_same_scale(cue, found.cue) for found in findings):
            open_[place] = False
            continue
        findings.append(
            Finding(cue, int(label[best]), np.sort(rows), int(hits[best]), float(z[best]), float(p[best]))
        )
        adds = _adds_something(
            by_row, rows, labels, label[chosen], hits[chosen], size[chosen], -ndtri(cutoff)
        )
        # A model never sees a column, so one explains away no cue in the text.
        open_ &= adds | (isinstance(cue, Column) & ~is_column)
    return findings


def _is_same_scale(cue: Cue, other: Cue) -> bool:
    """Another cut of the same end of a scale, which would say the same thing twice."""
    if isinstance(cue, Scale) and isinstance(other, Scale) and cue.bound[0] != other.bound[0]:
        return False
    return isinstance(cue, Case | Scale) and (cue.type, cue.field) == (other.type, other.field)


def _counts(matrix: sparse.csc_array, labels: np.ndarray, classes: int) -> sparse.coo_array:
    """[classes, cues]: how many rows of each class have each cue."""
    narrow = labels.astype(np.min_scalar_type(classes))  # so that they fit the processor's cache
    counts = sparse.csc_array(
        (np.ones(matrix.nnz, dtype=np.int32), narrow[matrix.indices].astype(np.int32), matrix.indptr),
        (classes, matrix.shape[1]),
    ).tocsr()  # which puts each class's entries in order, so that adding them up needs no sort
    counts.sum_duplicates()
    return counts.tocoo()


def _enriched(matrix: sparse.csc_array, labels: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, ...]:
    """The cue, label, hits, rows and z of each pair that could be significant."""
    counts = _counts(matrix, labels, len(totals))
    size, share = np.diff(matrix.indptr)[counts.col], totals[counts.row] / len(labels)
    z = (counts.data - size * share) / np.sqrt(size * share * (1 - share))
    # A cue that most rows have varies less than z supposes.
    kept = np.flatnonzero(z > 2 * np.sqrt(1 - size / len(labels)) + 1e-9)
    kept = kept[np.lexsort((counts.row[kept], counts.col[kept]))]
    return tuple(values[kept] for values in (counts.col, counts.row, counts.data, size, z))


def _tail(hits: np.ndarray, size: np.ndarray, total: np.ndarray, rows: int) -> np.ndarray:
    """The chance of as many hits or more if labels were shuffled. Rare cues share few distinct tables."""
    tables, members = np.unique(
        np.column_stack([hits, size, total]).astype(np.int64), axis=0, return_inverse=True
    )
    k, n, labelled = tables.T
    # The terms fall quickly from the first. scipy's own tail takes milliseconds for each at a million rows.
    term = np.exp(_log_choose(labelled, k) + _log_choose(rows - labelled, n - k) - _log_choose(rows, n))
    tail = term.copy()
    while (term > 1e-9 * tail).any():
        term = (
            term
            * np.maximum(labelled - k, 0)
            * np.maximum(n - k, 0)
            / ((k + 1.0) * (rows - labelled - n + k + 1))
        )
        tail, k = tail + term, k + 1
    return tail[members]


def _log_choose(n: np.ndarray | int, k: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _benjamini_hochberg(p: np.ndarray, tests: int) -> float:
    """The largest p that counts as a discovery. The tests that are not in `p` count as p = 1."""
    limits = FALSE_DISCOVERY_RATE * np.arange(1, len(p) + 1) / max(tests, 1)
    return float(limits[np.sort(p) <= limits].max(initial=-1))


def _adds_something(
    by_row: sparse.csr_array,
    rows: np.ndarray,
    labels: np.ndarray,
    label: np.ndarray,
    hits: np.ndarray,
    size: np.ndarray,
    least_z: float,
) -> np.ndarray:
    """For each cue: does it still predict its label within the given rows, and within the others?

    This is the Cochran-Mantel-Haenszel test.
    """
    totals = np.bincount(labels)
    inside = np.bincount(labels[rows], minlength=len(totals))
    shared = np.bincount(by_row[rows].indices, minlength=len(size))
    expected = variance = np.zeros(len(size))
    for count, classes in ((shared, inside), (size - shared, totals - inside)):
        stratum = max(classes.sum(), 1)
        share = classes[label] / stratum
        expected = expected + count * share
        variance = variance + count * share * (1 - share) * (stratum - count) / max(stratum - 1, 1)
    excess = hits - expected
    is_distinct = shared <= SAME_ROWS * (size + len(rows) - shared)
    is_own = excess > MOSTLY_EXPLAINED * (hits - size * totals[label] / len(labels))
    return is_distinct & is_own & (excess > least_z * np.sqrt(variance))
