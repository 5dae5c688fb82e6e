"""Our probes against scikit-learn at its default tolerance, on real hidden states."""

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

from benchmarks.race import comparison, looped, race
from benchmarks.workloads import Workload, capitalised
from shortcut_probe.probes.entanglement import cdre, probe_split
from shortcut_probe.probes.separability import linear_separability

CDRE_ROWS, CDRE_FEATURES, LS_ROWS = 500, 2048, 30_000


def measure_cdre(workload: Workload) -> dict[str, Any]:
    """No model small enough to run here is 2,048 wide, so three neighbouring layers stand side by side."""
    rows = workload.rows.head(CDRE_ROWS).with_columns(upper=pl.int_range(pl.len()) % 2)
    classifier = workload.classifier()
    _, states = classifier.predict(
        replace(workload, rows=capitalised(rows, "upper")).tokens(classifier), "all"
    )
    layers = [
        states[:, i : i + 3].reshape(CDRE_ROWS, -1)[:, :CDRE_FEATURES] for i in range(states.shape[1] - 2)
    ]
    targets = rows["label"].to_numpy(), rows["upper"].to_numpy()

    def against_peer(nulls: int) -> dict[str, Any]:
        contenders = {
            name: partial(_each_layer, partial(function, permutations=nulls), layers, *targets)
            for name, function in (("ours", cdre), ("peer", _plain_cdre))
        }
        return comparison(*race(contenders, [range(len(layers))], seconds=10, warm_up=0).values())

    return against_peer(20) | {"with_four_nulls": against_peer(4)}


def _each_layer(
    function: Callable[..., object],
    layers: list[np.ndarray],
    concept: np.ndarray,
    shortcut: np.ndarray,
    order: list[int],
    pause: Callable[[], None],
) -> None:
    looped(lambda layer: function(layers[layer], concept, shortcut), order, pause)


def _plain_cdre(
    states: np.ndarray, concept: np.ndarray, shortcut: np.ndarray, permutations: int
) -> np.ndarray:
    fitted, _ = probe_split(concept, shortcut, 0.2, 0)
    scaled, rng = StandardScaler().fit_transform(states[fitted]), np.random.default_rng(0)
    targets = [
        concept[fitted],
        shortcut[fitted],
        *(rng.permutation(shortcut[fitted]) for _ in range(permutations)),
    ]
    weights = np.array([LogisticRegression(max_iter=5000).fit(scaled, y).coef_[0] for y in targets])
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return np.abs(weights[1:] @ weights[0])


def separability_states(workload: Workload) -> tuple[np.ndarray, np.ndarray]:
    """Of the shortest rows, which are the quickest to read."""
    shortest = workload.rows.sort(pl.col("text").str.len_chars(), maintain_order=True).head(LS_ROWS)
    rows, classifier = shortest.sample(fraction=1, shuffle=True, seed=0), workload.classifier()
    _, states = classifier.predict(replace(workload, rows=rows).tokens(classifier), "last", "head")
    return states[:, 0], rows["label"].to_numpy()


def measure_separability(states: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    contenders = {
        name: partial(_whole, function, states, labels)
        for name, function in (("ours", linear_separability), ("peer", _plain_separability))
    }
    return comparison(*race(contenders, [[0]], seconds=0, warm_up=0).values())


def _whole(
    function: Callable[..., object],
    states: np.ndarray,
    labels: np.ndarray,
    order: list[int],
    pause: Callable[[], None],
) -> None:
    looped(lambda _: function(states, labels), order, pause)


def _plain_separability(states: np.ndarray, labels: np.ndarray) -> list[float]:
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000))
    shuffled = np.random.default_rng(0).permutation(labels)
    return [cross_val_score(model, states, targets, cv=5).mean() for targets in (labels, shuffled)]
