"""Production's text as training rows, with a model's labels."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.optimize import linear_sum_assignment

from shortcut_probe.stats import resampled

MAX_ROWS = 2000  # the work grows with their cube


def pseudo_labels(scores: np.ndarray, groups: np.ndarray, names: Sequence[str]) -> pl.Series:
    """The labels with the highest `scores` [rows, labels], but with the same shares in every group.

    A model's own answers would teach it what is left of its shortcut. These take that out.
    """
    labels, rng = scores.argmax(1), np.random.default_rng(0)
    shares = np.bincount(labels, minlength=len(names)).astype(float)
    for rows in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        places = resampled(shares, len(rows), rng)
        labels[rows] = places[linear_sum_assignment(scores[rows][:, places], maximize=True)[1]]
    return pl.Series("label", np.array(names)[labels])
