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

from shortcut_probe.probes.arrays import as_states, binary_targets

# A difference has a direction only if its squared length is this many standard errors above 0.
MIN_STANDARD_ERRORS = 2
# The weights of the four groups' means in each difference. A group's number is 2 * concept + shortcut.
CONCEPT_CONTRAST = np.array([-0.5, -0.5, 0.5, 0.5])
SHORTCUT_CONTRAST = np.array([-0.5, 0.5, -0.5, 0.5])


def mean_cosine(states: Any, concept: Any, shortcut: Any, *, standardize: bool = True) -> float:
    """Estimate the cosine, from -1 to 1, between the differences of means for `concept` and for `shortcut`.

    `states` is [rows, features]. `concept` and `shortcut` are [rows], each with two values of any type. A
    difference is the mean for the value that sorts last, minus the mean for the other. Each is taken within
    the values of the other variable, so a correlation of the two in the rows does not raise the cosine.

    `standardize` divides each feature by its standard deviation within the four groups. The result is NaN if
    either difference cannot be told from noise, since it then has no direction.
    """
    states = as_states(states).astype(np.float64)
    concept, shortcut = binary_targets(concept, shortcut, len(states), test_fraction=0.5)
    groups = 2 * concept + shortcut
    sizes = np.bincount(groups)
    means = np.stack([states[groups == group].mean(0) for group in range(len(sizes))])
    residuals = states - means[groups]
    if standardize:
        # The deviation over all rows would grow with the cue, and so bend the directions of a strong one.
        deviation = residuals.std(0)
        scale = np.where(deviation > 1e-12 * np.abs(means).max(0), deviation, 1.0)
        means /= scale
        residuals /= scale

    # Scaled like this, a group's squared residuals add up to the variance of its mean.
    residuals /= np.sqrt(sizes * (sizes - 1))[groups, None]
    noise_of_means = np.bincount(groups, weights=np.sum(residuals**2, axis=1))
    products = means @ means.T - np.diag(noise_of_means)  # [groups, groups], with no bias from noise
    concept_length = CONCEPT_CONTRAST @ products @ CONCEPT_CONTRAST  # both lengths are squared
    shortcut_length = SHORTCUT_CONTRAST @ products @ SHORTCUT_CONTRAST
    rounding = 1e-12 * np.abs(products).max()
    if min(concept_length, shortcut_length) <= MIN_STANDARD_ERRORS * _standard_error(residuals) + rounding:
        return math.nan
    cosine = CONCEPT_CONTRAST @ products @ SHORTCUT_CONTRAST / math.sqrt(concept_length * shortcut_length)
    return float(np.clip(cosine, -1, 1))


def _standard_error(residuals: np.ndarray) -> float:
    """Return the standard error of a difference's squared length, if the true difference is 0.

    That length is a sum of the inner products of different rows, each with a weight of a quarter in size.
    """
    is_wide = len(residuals) < residuals.shape[1]
    gram = residuals @ residuals.T if is_wide else residuals.T @ residuals  # Both have the same norm.
    of_same_row = np.sum(np.sum(residuals**2, axis=1) ** 2)
    return math.sqrt(2 * max(np.sum(gram**2) - of_same_row, 0)) / 4
