"""The CDRE of every layer of one model, as tidy rows."""

import math
from collections.abc import Sequence

import numpy as np

from shortcut_probe.probes.entanglement import Cdre, chance_limit


def deep_layers(entries: int, fraction: float) -> range:
    """The last `fraction` of the layers, rounded up. Entry 0 is the embeddings, which is not a layer."""
    count = max(1, math.ceil(round((entries - 1) * fraction, 6)))
    return range(entries - count, entries)


def layer_metrics(layers: Sequence[Cdre], deep_fraction: float) -> list[tuple[int | None, str, float]]:
    """(layer, metric, value). The layer None is the mean of the deep layers."""
    deep = [layers[index] for index in deep_layers(len(layers), deep_fraction)]
    spans: dict[int | None, Sequence[Cdre]] = {index: [layer] for index, layer in enumerate(layers)}
    rows = []
    for index, span in (spans | {None: deep}).items():
        # Each permutation is the same in all layers, so the mean over layers has a null of its own.
        null = np.mean([layer.null for layer in span], axis=0)
        metrics = {
            "cdre": np.mean([layer.value for layer in span]),
            "null_mean": null.mean(),
            "null_p95": chance_limit(null),
            "concept_accuracy": np.mean([layer.concept_accuracy for layer in span]),
            "shortcut_accuracy": np.mean([layer.shortcut_accuracy for layer in span]),
        }
        rows += [(index, metric, float(value)) for metric, value in metrics.items()]
    return rows
