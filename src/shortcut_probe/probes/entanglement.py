"""CDRE: how far the direction that encodes the label lines up with the one that encodes the shortcut."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from shortcut_probe.probes.arrays import as_states, binary_targets
from shortcut_probe.probes.logistic import fit_probes

EPSILON = 1e-8


@dataclass(frozen=True)
class Cdre:
    value: float
    null: np.ndarray  # [permutations]: the value with the shortcut shuffled within each class
    concept_accuracy: float
    shortcut_accuracy: float
    directions: np.ndarray  # [2, features]: concept and shortcut, acting on unscaled states

    @property
    def null_p95(self) -> float:
        return chance_limit(self.null)


def chance_limit(null: np.ndarray) -> float:
    """What one more shuffle exceeds at most 5% of the time. With fewer than 19 shuffles, the highest.

    An interpolated 95th percentile of 20 shuffles would be exceeded twice as often.
    """
    return float(np.sort(null)[min(math.ceil(0.95 * (len(null) + 1)), len(null)) - 1])


def probe_split(
    concept: np.ndarray, shortcut: np.ndarray, test_fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The fitted and the held-out rows. They depend on the labels alone, so all layers and steps agree."""
    rows = np.arange(len(concept))
    return train_test_split(rows, test_size=test_fraction, stratify=2 * concept + shortcut, random_state=seed)


def cdre(
    states: Any,
    concept: Any,
    shortcut: Any,
    *,
    C: float = 1.0,
    standardize: bool = True,
    test_fraction: float = 0.2,
    permutations: int = 20,
    seed: int = 0,
) -> Cdre:
    """Measure the absolute cosine between the weights of a probe for `concept` and one for `shortcut`.

    `states` is [rows, features]. `concept` and `shortcut` are [rows], each with two values of any type.
    """
    states = as_states(states)
    concept, shortcut = binary_targets(concept, shortcut, len(states), test_fraction)
    if permutations < 1 or not C > 0:
        raise ValueError("permutations and C must be positive")
    fitted, held_out = probe_split(concept, shortcut, test_fraction, seed)
    shuffled = np.tile(shortcut[fitted], (permutations, 1))
    rng = np.random.default_rng(seed)
    for label in (0, 1):
        members = concept[fitted] == label
        shuffled[:, members] = rng.permuted(shuffled[:, members], axis=1)
    targets = np.vstack([concept[fitted], shortcut[fitted], shuffled])
    probes = fit_probes(states[fitted], targets, C, standardize)

    norms = np.linalg.norm(probes.weights, axis=1)
    cosines = np.abs(probes.weights[1:] @ probes.weights[0]) / (norms[1:] * norms[0] + EPSILON)
    predicted = probes.predict(states[held_out])
    return Cdre(
        value=float(cosines[0]),
        null=cosines[1:],
        concept_accuracy=float(np.mean(predicted[0] == concept[held_out])),
        shortcut_accuracy=float(np.mean(predicted[1] == shortcut[held_out])),
        directions=probes.directions[:2],
    )
