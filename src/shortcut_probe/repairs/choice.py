"""The one rule by which every method's settings are chosen."""

import numpy as np


def merit(right: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The worst group's accuracy on validation rows, and for ties the groups' mean. The highest wins."""
    accuracies = [float(right[groups == group].mean()) for group in np.unique(groups)]
    return min(accuracies), float(np.mean(accuracies))
