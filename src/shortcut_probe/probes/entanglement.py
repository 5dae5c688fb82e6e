"""Measures of how far a model's hidden states mix up a task's label with a shortcut.

The *concept* is the task's label, and the *shortcut* says whether a text has a spurious cue. The main measure
is CDRE: the absolute cosine between the weights of a linear probe for each. It is 0 if the two are encoded in
orthogonal directions, and 1 if in the same one. Its *null* is the distribution of that cosine when the
shortcut is shuffled, as in a permutation test. Linear CKA and head sensitivity are reported beside it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from shortcut_probe.probes.arrays import as_states, binary_targets
from shortcut_probe.probes.logistic import fit_probes

EPSILON = 1e-8  # makes the cosine 0, and not undefined, for a probe whose weights are all 0


@dataclass(frozen=True)
class Cdre:
    """The CDRE of one layer, with what is needed to judge it."""

    value: float  # from 0 to 1
    null: np.ndarray  # [permutations]: the value with the shortcut shuffled within each class
    concept_accuracy: float  # of each probe on the held-out rows, from 0 to 1
    shortcut_accuracy: float
    directions: np.ndarray  # [2, features]: the concept's and the shortcut's weights, for unscaled states

    @property
    def null_p95(self) -> float:
        """The 95th percentile of the null. A value above it is unlikely to be chance."""
        return chance_limit(self.null)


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

    `states` is [rows, features]. `concept` and `shortcut` are [rows], each with two values of any type. `C`
    is the inverse strength of the probes' L2 penalty. `test_fraction` of the rows are held out to score them.
    """
    states = as_states(states)
    concept, shortcut = binary_targets(concept, shortcut, len(states), test_fraction)
    if permutations < 1 or not C > 0:
        raise ValueError("permutations and C must be positive")
    fitted, held_out = probe_split(concept, shortcut, test_fraction, seed)
    # Shuffling within each class keeps the shortcut's correlation with the label, so the null has it too.
    shuffled = np.tile(shortcut[fitted], (permutations, 1))
    rng = np.random.default_rng(seed)
    for label in (0, 1):
        in_class = concept[fitted] == label
        shuffled[:, in_class] = rng.permuted(shuffled[:, in_class], axis=1)
    # Probe 0 is the concept's, probe 1 is the shortcut's, and the others are the null's.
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


def probe_split(
    concept: np.ndarray, shortcut: np.ndarray, test_fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows to fit and of those to hold out, stratified by concept and shortcut.

    The split does not depend on the states, so all layers and all steps of training share it.
    """
    rows = np.arange(len(concept))
    return train_test_split(rows, test_size=test_fraction, stratify=2 * concept + shortcut, random_state=seed)


def chance_limit(null: np.ndarray) -> float:
    """Return the value of the null that one more shuffle would exceed at most 5% of the time.

    It is an order statistic, because an interpolated 95th percentile of 20 shuffles would be exceeded twice
    as often. With fewer than 19 shuffles there is no such value, and the highest is returned.
    """
    rank = min(math.ceil(0.95 * (len(null) + 1)), len(null))
    return float(np.sort(null)[rank - 1])


def deep_layers(entries: int, fraction: float) -> range:
    """Return the indices of the last `fraction` of a model's layers, rounded up.

    `entries` is the number of hidden states. Entry 0 is the embeddings, which do not count as a layer.
    """
    # Rounding first keeps a float's error from turning a whole number into the next one.
    count = max(1, math.ceil(round((entries - 1) * fraction, 6)))
    return range(entries - count, entries)


def layer_metrics(layers: Sequence[Cdre], deep_fraction: float) -> list[tuple[int | None, str, float]]:
    """Return rows of (layer, metric, value) for each layer. The layer None is the mean of the deep layers."""
    groups: dict[int | None, list[Cdre]] = {index: [layer] for index, layer in enumerate(layers)}
    groups[None] = [layers[index] for index in deep_layers(len(layers), deep_fraction)]
    rows = []
    for index, group in groups.items():
        # Each permutation is the same in all layers, so the mean over layers has a null of its own.
        null = np.mean([layer.null for layer in group], axis=0)
        metrics = {
            "cdre": np.mean([layer.value for layer in group]),
            "null_mean": null.mean(),
            "null_p95": chance_limit(null),
            "concept_accuracy": np.mean([layer.concept_accuracy for layer in group]),
            "shortcut_accuracy": np.mean([layer.shortcut_accuracy for layer in group]),
        }
        rows += [(index, metric, float(value)) for metric, value in metrics.items()]
    return rows


def linear_cka(states: np.ndarray, attribute: np.ndarray) -> float:
    """Return the linear centred kernel alignment of the states with an attribute of 0 and 1, from 0 to 1.

    For the centred states X [rows, features] and attribute z [rows], it is |z'X|^2 / (|X'X| z'z), with the
    Frobenius norm.
    """
    x = states - states.mean(0, dtype=np.float64)
    z = attribute - attribute.mean()
    gram = x @ x.T if len(x) < x.shape[1] else x.T @ x  # Both have the same norm, so take the smaller.
    scale = np.linalg.norm(gram) * (z @ z)
    return float(np.sum((z @ x) ** 2) / scale) if scale else 0.0


def head_sensitivity(logits: np.ndarray, concept: np.ndarray, shortcut: np.ndarray) -> float:
    """Return the shortcut's share, from 0 to 1, of how much it and the label move the classifier's head.

    It is |W d_shortcut| / (|W d_shortcut| + |W d_concept|). W is the last layer, and each d is the mean of
    that layer's input over the rows with 1, less the mean over the rows with 0. The layer is linear, so W d
    is the same difference of its `logits` [rows, classes].
    """
    centred = logits - logits.mean(1, keepdims=True)  # What all classes gain changes no prediction.
    by_shortcut, by_concept = (
        np.linalg.norm(centred[target == 1].mean(0) - centred[target == 0].mean(0))
        for target in (shortcut, concept)
    )
    return float(by_shortcut / (by_shortcut + by_concept)) if by_shortcut else 0.0
