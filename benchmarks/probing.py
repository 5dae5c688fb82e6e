"""Timing our probes against scikit-learn at its default tolerance, on real hidden states.

CDRE is the absolute cosine between the directions of a probe for the label (the *concept*) and one for the
shortcut. Separability is a linear probe's accuracy on the label. race.py explains `order` and `pause`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.race import Pause, comparison, race, run_laps
from benchmarks.workloads import Workload, with_capitalization_cue
from shortcut_probe.probes.entanglement import cdre, probe_split
from shortcut_probe.probes.separability import linear_separability

CDRE_ROWS = 500
CDRE_FEATURES = 2048  # the width of the entanglement paper's Llama
JOINED_LAYERS = 3  # no model that suits a CPU is that wide, so this many neighbouring layers stand as one
SEPARABILITY_ROWS = 30_000

Probe = Callable[..., object]  # is given states [rows, features], and then the arrays that it predicts


def measure_cdre(workload: Workload) -> dict[str, Any]:
    """Return the entry of speed.json for CDRE, with 20 permutations for its null and with 4."""
    rows = workload.rows.head(CDRE_ROWS).with_columns(cue=pl.int_range(pl.len()) % 2)
    classifier = workload.classifier()
    tokens = replace(workload, rows=with_capitalization_cue(rows, "cue")).tokens(classifier)
    _, states = classifier.predict(tokens, "all")
    layers = [
        states[:, first : first + JOINED_LAYERS].reshape(CDRE_ROWS, -1)[:, :CDRE_FEATURES]
        for first in range(states.shape[1] - JOINED_LAYERS + 1)
    ]
    targets = [rows["label"].to_numpy(), rows["cue"].to_numpy()]

    def compare(permutations: int) -> dict[str, Any]:
        ours = partial(cdre, permutations=permutations)
        peer = partial(_plain_cdre, permutations=permutations)
        return _race_probes(ours, peer, layers, targets, seconds=10)

    return compare(20) | {"with_four_nulls": compare(4)}


def separability_states(workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    """Return last-layer states [rows, features] and labels. The shortest rows are used, to save time."""
    by_length = workload.rows.sort(pl.col("text").str.len_chars(), maintain_order=True)
    rows = by_length.head(SEPARABILITY_ROWS).sample(fraction=1, shuffle=True, seed=0)
    classifier = workload.classifier()
    _, states = classifier.predict(replace(workload, rows=rows).tokens(classifier), "last", "head")
    return states[:, 0], rows["label"].to_numpy()


def measure_separability(states: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Return the entry of speed.json for separability. It is slow, so only the fewest rounds are run."""
    return _race_probes(linear_separability, _plain_separability, [states], [labels], seconds=0)


def _race_probes(
    ours: Probe, peer: Probe, layers: list[np.ndarray], targets: list[np.ndarray], seconds: float
) -> dict[str, Any]:
    """Compare two probes in rounds that each cover all the layers."""
    contenders = {
        "ours": partial(_probe_layers, ours, layers, targets),
        "peer": partial(_probe_layers, peer, layers, targets),
    }
    return comparison(**race(contenders, [range(len(layers))], seconds, warm_up=0))


def _probe_layers(
    probe: Probe, layers: list[np.ndarray], targets: list[np.ndarray], order: list[int], pause: Pause
) -> None:
    """Probe one layer in each lap."""
    run_laps(lambda layer: probe(layers[layer], *targets), order, pause)


def _plain_cdre(
    states: np.ndarray, concept: np.ndarray, shortcut: np.ndarray, permutations: int
) -> np.ndarray:
    """Return CDRE and then its value for each permutation of the shortcut, with one fit for each probe."""
    fitted, _ = probe_split(concept, shortcut, 0.2, 0)
    scaled = StandardScaler().fit_transform(states[fitted])
    rng = np.random.default_rng(0)
    targets = [concept[fitted], shortcut[fitted]]
    targets += [rng.permutation(shortcut[fitted]) for _ in range(permutations)]
    weights = np.array([LogisticRegression(max_iter=5000).fit(scaled, y).coef_[0] for y in targets])
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return np.abs(weights[1:] @ weights[0])


def _plain_separability(states: np.ndarray, labels: np.ndarray) -> list[float]:
    """Return the five-fold cross-validated accuracy on the labels, and on shuffled labels as a control."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000))
    shuffled = np.random.default_rng(0).permutation(labels)
    return [cross_val_score(model, states, targets, cv=5).mean() for targets in (labels, shuffled)]
