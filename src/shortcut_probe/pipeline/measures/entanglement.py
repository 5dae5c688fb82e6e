"""The stages that work on the states of rows with a cue: `probe`, `own_metric` and `repair`.

Each reads its inputs' folders, writes its files to its own folder, and
returns the facts for its manifest. *CDRE* is the absolute cosine between two linear probes: one for the
*concept* (the label, as 0 or 1), and one for the shortcut. A *deep* value is a mean over the last layers.
"""

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import save_file

from shortcut_probe.files import atomic
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.own_parts import call_metric, load_planned_code
from shortcut_probe.pipeline.registry import DIRECTIONS, OWN_METRIC
from shortcut_probe.pipeline.settings import MetricSettings, ProbeSettings, RepairSettings
from shortcut_probe.pipeline.store.arrays import (
    PREDICTIONS,
    read_last_layer,
    read_states,
    states_shape,
    stored_sets,
    write_table,
)
from shortcut_probe.pipeline.store.artefacts import (
    write_metrics,
)
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.probes.entanglement import cdre, deep_layers, head_sensitivity, layer_metrics, linear_cka
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.registry import METHODS


def probe(job: Job, settings: ProbeSettings) -> dict[str, Any]:
    """Measure CDRE and the other signals for every snapshot, layer and probe design that a job has stored.

    The probes' weights are stored too, under the names "<set>/<step>".
    """
    options = settings.model_dump(exclude={"states", "deep_fraction"})
    metrics = []
    directions = {}
    for step, set_name, rows in stored_sets(job.input("states")):
        cdre_by_layer = []
        cka_by_layer = []
        for states, concept, shortcut in _layer_states(job, step, rows):
            cdre_by_layer.append(cdre(states, concept, shortcut, **options))
            cka_by_layer.append(linear_cka(states, shortcut))
        measures = [
            *layer_metrics(cdre_by_layer, settings.deep_fraction),
            *_with_deep_mean("cka", cka_by_layer, settings.deep_fraction),
            (None, "head_sensitivity", head_sensitivity(rows["logits"].to_numpy(), concept, shortcut)),
        ]
        metrics += [(step, set_name, *measure) for measure in measures]
        weights = [layer.directions for layer in cdre_by_layer]
        directions[f"{set_name}/{step}"] = np.array(weights, dtype=np.float32)
    write_metrics(job, metrics)
    with atomic(job.path(DIRECTIONS)) as path:
        save_file(directions, path)
    return {}


def own_metric(job: Job, settings: MetricSettings) -> dict[str, Any]:
    """Apply a user's own function wherever CDRE is measured.

    The values are stored under the name OWN_METRIC. The tables give them the name that the config has.
    """
    code = str(job.context.code)
    function = load_planned_code(code, settings.code, {})
    metrics = []
    for step, set_name, rows in stored_sets(job.input("states")):
        values = [call_metric(code, function, *arrays) for arrays in _layer_states(job, step, rows)]
        measures = _with_deep_mean(OWN_METRIC, values, settings.deep_fraction)
        metrics += [(step, set_name, *measure) for measure in measures]
    write_metrics(job, metrics)
    return {}


def _with_deep_mean(name: str, values: list[float], fraction: float) -> list[tuple[int | None, str, float]]:
    """Return (layer, name, value) for each layer, and with the layer None for the mean of the deep ones."""
    deep_values = [values[layer] for layer in deep_layers(len(values), fraction)]
    by_layer = [(layer, name, value) for layer, value in enumerate(values)]
    return [*by_layer, (None, name, float(np.mean(deep_values)))]


def _layer_states(
    job: Job, step: int, rows: pl.DataFrame
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield one layer's states [rows, features] at a time, with the rows' concept and shortcut (0 or 1)."""
    folder = job.input("states")
    state_rows, concept, shortcut = rows.select("state_row", "concept", "attribute").to_numpy().T
    layer_count = states_shape(folder, step)[1]
    for layer in range(layer_count):
        yield read_states(folder, step, state_rows, layer), concept, shortcut


def repair(job: Job, settings: RepairSettings) -> dict[str, Any]:
    """Fit a new last layer on a finished run's stored states, and store it with its predictions.

    A head is fitted on the repair rows for each value of C. The one with the best worst-group accuracy on the
    validation rows is kept. The manifest's `merits` are each head's worst and mean group accuracy there.
    """
    layer = read_manifest(job.input("states_held_out"))["last_linear"]
    held_out, features = _head_inputs(job.input("states_held_out"), layer["features"])
    is_fitted = (held_out["set"] == "repair").to_numpy()
    labels, groups, cues = (held_out[name].to_numpy() for name in ("label", "group", "cue"))
    refit_class = resolve_name(METHODS[settings.method.name].code)
    refit = refit_class(
        features[is_fitted], labels[is_fitted], groups[is_fitted], cues[is_fitted], layer["has_bias"]
    )
    heads = refit.fit(tuple(settings.method.options["C"]))
    scores = []
    for head in heads:
        is_correct = head.predict(features) == labels
        scores.append(worst_group_accuracy(is_correct[~is_fitted], groups[~is_fitted]))
    best = heads[scores.index(max(scores))]

    # With the layer's own names, the file loads straight into the baseline's checkpoint.
    tensors = {f"{layer['name']}.weight": np.ascontiguousarray(best.weights)}
    if layer["has_bias"]:
        tensors[f"{layer['name']}.bias"] = np.ascontiguousarray(best.bias)
    with atomic(job.path("head.safetensors")) as path:
        save_file(tensors, path)
    views, features = _head_inputs(job.input("states_views"), layer["features"])
    logits = best.logits(features)
    no_states = pl.lit(None, pl.Int64)
    predictions = views.with_columns(logits=logits, prediction=logits.argmax(1), state_row=no_states)
    write_table(job.path(PREDICTIONS), predictions)
    return {"C": best.C, "merits": scores}


def _head_inputs(folder: Path, width: int) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the rows that an extraction scored, and their inputs to the head's last layer [rows, width]."""
    rows, states = read_last_layer(folder)
    return rows, states[:, :width]
