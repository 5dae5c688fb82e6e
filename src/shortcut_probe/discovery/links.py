"""The link between a cue and a label, in rows."""

import numpy as np
import polars as pl
from scipy.stats import hypergeom

from shortcut_probe.stats import share

SURE_BREAK = 4.5  # a z score. Hundreds of cues are tried, and each was chosen for its link in the first rows.
Link = tuple[np.ndarray, np.ndarray]  # masks of the rows that have the cue, and that have the label


def p_value(has: np.ndarray, is_label: np.ndarray) -> float:
    return float(hypergeom.sf((has & is_label).sum() - 1, len(has), is_label.sum(), has.sum()))


def correlation(has: np.ndarray, is_label: np.ndarray) -> float:
    return float(np.cov(has, is_label, bias=True)[0, 1] / (has.std() * is_label.std() + 1e-12))


def log_odds_ratio(has: np.ndarray, is_label: np.ndarray) -> tuple[float, float]:
    """With its variance."""
    cells = np.bincount(2 * has + is_label, minlength=4) + 0.5
    return float(np.log(cells) @ [1, -1, -1, 1]), float((1 / cells).sum())


def most_enriched(has: np.ndarray, labels: pl.Series) -> str:
    return str(max(labels.unique().sort(), key=lambda label: correlation(has, (labels == label).to_numpy())))


def breaks(first: Link, second: Link) -> bool:
    """Is the second's log odds ratio surely far below the first's?"""
    # Where the second's rows agree with the cue, or lack it, its ratio is low only because they are few.
    halfway = 50 * (first[1][first[0]].mean() + second[1].mean())
    if not second[0].any() or share(second[1][second[0]]).high > halfway:
        return False
    (before, one), (after, other) = log_odds_ratio(*first), log_odds_ratio(*second)
    return bool(after < before / 3 and before - after > SURE_BREAK * np.sqrt(one + other))
