"""The cosine between the directions in which a label and a shortcut move the hidden states.

A probe finds the direction that best separates two classes. That need not be the direction along which they
differ (Haufe et al., 2014), so CDRE, the cosine between two probes, falls as a cue grows stronger. The
difference between two classes' means has no such fault.

A sample's differences of means hold noise, which makes them longer and their cosine smaller. In an inner
product of differences from separate halves of the rows, that noise cancels. This module computes the mean of
such a product over every way of halving the rows, which has a closed form, so nothing is drawn at random.
"""

import math
from typing import Any

import numpy as np

from shortcut_probe.probes.arrays import as_codes, as_states, binary_targets

# A difference has a direction only if its squared length is this many standard errors above 0.
MIN_STANDARD_ERRORS = 2
# The weights of the four cells' means in the concept's difference, and in the shortcut's. A *cell* is the
# rows with one value of each, and has the number 2 * concept + shortcut.
CONTRASTS = np.array([[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, -0.5, 0.5]])


def mean_cosine(
    states: Any, concept: Any, shortcut: Any, *, groups: Any = None, standardize: bool = True
) -> float:
    """Estimate the cosine, from -1 to 1, between the differences of means for `concept` and for `shortcut`.

    `states` is [rows, features]. `concept` and `shortcut` are [rows], each with two values of any type. A
    difference is the mean for the value that sorts last, minus the mean for the other. Each is taken within
    the values of the other variable, so a correlation of the two in the rows does not raise the cosine.

    Rows with one value of `groups`, such as two forms of a sentence, stay in the same half. `standardize`
    divides each feature by its standard deviation within the four combinations of concept and shortcut. The
    result is NaN if either difference cannot be told from noise, since it then has no direction.
    """
    states = as_states(states).astype(np.float64)
    concept, shortcut = binary_targets(concept, shortcut, len(states), test_fraction=0.5)
    groups = np.arange(len(states)) if groups is None else as_codes("groups", groups, len(states))
    cells = 2 * concept + shortcut
    sizes = np.bincount(cells)
    means = np.stack([states[cells == cell].mean(0) for cell in range(len(sizes))])
    residuals = states - means[cells]
    if standardize:
        # The deviation over all rows would grow with the cue, and so bend the directions of a strong one.
        deviation = residuals.std(0)
        scale = np.where(deviation > 1e-12 * np.abs(means).max(0), deviation, 1.0)
        means /= scale
        residuals /= scale

    # Scaled like this, a cell's squared residuals add up to the variance of its mean.
    residuals /= np.sqrt(sizes * (sizes - 1))[cells, None]
    noise = np.zeros((2, groups.max() + 1, states.shape[1]))  # what each group adds to each difference
    for of_difference, contrast in zip(noise, CONTRASTS, strict=True):
        np.add.at(of_difference, groups, contrast[cells, None] * residuals)

    # Without each group's product with itself, these are the mean products between two halves.
    differences = CONTRASTS @ means
    products = differences @ differences.T - np.einsum("agf,bgf->ab", noise, noise)
    squared_lengths = np.diag(products)
    rounding = 1e-20 * np.sum(means**2)
    limits = [MIN_STANDARD_ERRORS * _standard_error(of_difference) + rounding for of_difference in noise]
    if (squared_lengths <= limits).any():
        return math.nan
    return float(np.clip(products[0, 1] / math.sqrt(squared_lengths.prod()), -1, 1))


def _standard_error(noise: np.ndarray) -> float:
    """Return the standard error of a difference's squared length, if the true difference is 0.

    That length is then the sum of the inner products between different rows of `noise` [groups, features].
    """
    gram = noise @ noise.T if len(noise) < noise.shape[1] else noise.T @ noise  # Both have the same norm.
    of_same_group = np.sum(np.sum(noise**2, axis=1) ** 2)
    return math.sqrt(2 * max(np.sum(gram**2) - of_same_group, 0))
