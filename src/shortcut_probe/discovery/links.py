"""Statistics of the link between a cue and a label, that is, of how far the two occur in the same rows.

Most functions take two boolean masks of shape [rows]: the rows that have the cue, and those with the label.
"""

import numpy as np
import polars as pl
from scipy.stats import hypergeom

from shortcut_probe.cues.text.lexicon import SURE_Z, Lexicon
from shortcut_probe.stats import share

# The z score at which a fall in a link is believed. It is high because hundreds of cues are tried, and each
# was chosen for its strong link in the training rows.
BREAK_Z = 4.5
Link = tuple[np.ndarray, np.ndarray]  # the masks `has_cue` and `is_label` of one table


def p_value(has_cue: np.ndarray, is_label: np.ndarray) -> float:
    """Return the chance that shuffled labels would meet the cue as often (Fisher's exact test, one-sided)."""
    hits = (has_cue & is_label).sum()
    return float(hypergeom.sf(hits - 1, len(has_cue), is_label.sum(), has_cue.sum()))


def correlation(has_cue: np.ndarray, is_label: np.ndarray) -> float:
    """Return Pearson's correlation of two masks (the phi coefficient), or 0 if either is constant."""
    covariance = np.cov(has_cue, is_label, bias=True)[0, 1]
    return float(covariance / (has_cue.std() * is_label.std() + 1e-12))


def log_odds_ratio(has_cue: np.ndarray, is_label: np.ndarray) -> tuple[float, float]:
    """Return the log odds ratio and its variance. Half a row is added to each cell, as one may be empty."""
    cells = np.bincount(2 * has_cue + is_label, minlength=4) + 0.5
    return float(np.log(cells) @ [1, -1, -1, 1]), float((1 / cells).sum())


def most_enriched(has_cue: np.ndarray, labels: pl.Series) -> str:
    """Return the label that correlates best with the cue. A tie goes to the first in alphabetical order."""
    names = labels.unique().sort()
    return str(max(names, key=lambda name: correlation(has_cue, (labels == name).to_numpy())))


def link_breaks(in_train: Link, elsewhere: Link) -> bool:
    """Return whether a link of the training rows is surely much weaker in another table.

    The log odds ratio must fall to under a third, and the fall must be significant.
    """
    train_has_cue, train_is_label = in_train
    has_cue, is_label = elsewhere
    # If few rows have the cue, the odds ratio is low even when they all have the label. So the label's share
    # of them must also be surely nearer to its share of all rows than to what it was in training.
    halfway_percent = 50 * (train_is_label[train_has_cue].mean() + is_label.mean())
    if not has_cue.any() or share(is_label[has_cue]).high > halfway_percent:
        return False
    before, variance_before = log_odds_ratio(*in_train)
    after, variance_after = log_odds_ratio(*elsewhere)
    return bool(after < before / 3 and before - after > BREAK_Z * np.sqrt(variance_before + variance_after))


def strongest_words(lexicon: Lexicon, count: int) -> np.ndarray:
    """Return the indices of up to `count` words that surely predict some label, the highest z score first."""
    z = lexicon.z.max(1)
    best = np.argsort(-z, kind="stable")[:count]
    return best[z[best] > SURE_Z]
