"""This analysis's own stages."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import save_file

from shortcut_probe.errors import about
from shortcut_probe.files import atomic
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.own_parts import measured, unchanged_code
from shortcut_probe.pipeline.registry import OWN_METRIC
from shortcut_probe.pipeline.settings import Variant
from shortcut_probe.pipeline.store.arrays import (
    PREDICTIONS,
    read_last_layer,
    read_states,
    states_shape,
    stored_sets,
    write_table,
)
from shortcut_probe.pipeline.store.artefacts import (
    current_shortcut,
    make_shortcut,
    read_rows,
    task_labels,
    write_metrics,
    write_rows,
)
from shortcut_probe.pipeline.store.manifest import read_manifest
from shortcut_probe.probes.entanglement import cdre
from shortcut_probe.probes.layers import deep_layers, layer_metrics
from shortcut_probe.probes.signals import head_sensitivity, linear_cka
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.registry import METHODS

from .config import DatasetSettings, MetricSettings, ProbeSettings, RepairSettings
from .sets import Sizes, build_sets, require_repair_rows


def dataset(job: Job, settings: DatasetSettings) -> dict[str, Any]:
    """Draw the sets of one source, shortcut, ratio and seed."""
    source, fetched = read_rows(job.input("source")), read_manifest(job.input("source"))
    labels = task_labels(job, settings.labels)
    with about(fetched["settings"]["source"]):
        sets, facts = drawn_sets(source, labels, current_shortcut(job, settings.shortcut, source), settings)
        if settings.refits:
            require_repair_rows(sets, labels, facts["edited"])
    write_rows(job, sets)
    return facts | {"labels": labels}


def drawn_sets(
    source: pl.DataFrame, labels: list[str], shortcut: Variant, settings: DatasetSettings
) -> tuple[pl.DataFrame, dict[str, Any]]:
    make, sizes = partial(make_shortcut, shortcut), Sizes(**settings.sizes)
    return build_sets(source, labels, make, settings.ratio, settings.seed, sizes, settings.edits)


def probe(job: Job, settings: ProbeSettings) -> dict[str, Any]:
    """Measure CDRE and the other signals for every snapshot, layer and probe design that a job has stored."""
    options = settings.model_dump(exclude={"states", "deep_fraction"})
    metrics, directions = [], {}
    for step, name, rows in stored_sets(job.input("states")):
        layers, alignments = [], []
        for states, concept, shortcut in _layers(job, step, rows):
            layers.append(cdre(states, concept, shortcut, **options))
            alignments.append(linear_cka(states, shortcut))
        found = [
            *layer_metrics(layers, settings.deep_fraction),
            *_with_deep_mean("cka", alignments, settings.deep_fraction),
            (None, "head_sensitivity", head_sensitivity(rows["logits"].to_numpy(), concept, shortcut)),
        ]
        metrics += [(step, name, *row) for row in found]
        directions[f"{name}/{step}"] = np.array([layer.directions for layer in layers], dtype=np.float32)
    write_metrics(job, metrics)
    with atomic(job.path("directions.safetensors")) as partial:
        save_file(directions, partial)
    return {}


def own_metric(job: Job, settings: MetricSettings) -> dict[str, Any]:
    """Measure a user's own function where CDRE is measured. The tables give it its name."""
    code = str(job.context.code)
    metric, metrics = unchanged_code(code, settings.code, {}), []
    for step, name, rows in stored_sets(job.input("states")):
        values = [measured(code, metric, *arrays) for arrays in _layers(job, step, rows)]
        metrics += [(step, name, *row) for row in _with_deep_mean(OWN_METRIC, values, settings.deep_fraction)]
    write_metrics(job, metrics)
    return {}


def _with_deep_mean(name: str, values: list[float], fraction: float) -> list[tuple[int | None, str, float]]:
    """A row for each layer, and one with no layer for the mean of the deep ones."""
    deep = float(np.mean([values[layer] for layer in deep_layers(len(values), fraction)]))
    return [(layer, name, value) for layer, value in (*enumerate(values), (None, deep))]


def _layers(job: Job, step: int, rows: pl.DataFrame) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each layer's states, with the concept and the shortcut."""
    folder = job.input("states")
    numbers, concept, shortcut = rows.select("state_row", "concept", "attribute").to_numpy().T
    for layer in range(states_shape(folder, step)[1]):
        yield read_states(folder, step, numbers, layer), concept, shortcut


def repair(job: Job, settings: RepairSettings) -> dict[str, Any]:
    """Give a finished run a new last layer, from its stored states."""
    method, layer = settings.method, read_manifest(job.input("states_held_out"))["last_linear"]
    held_out, features = _features(job.input("states_held_out"), layer["features"])
    is_fitted = (held_out["set"] == "repair").to_numpy()
    labels, groups, cues = (held_out[name].to_numpy() for name in ("label", "group", "cue"))
    refit = resolve_name(METHODS[method.name].code)(
        features[is_fitted], labels[is_fitted], groups[is_fitted], cues[is_fitted], layer["has_bias"]
    )
    heads = refit.fit(tuple(method.options["C"]))
    scores = [
        worst_group_accuracy((head.predict(features) == labels)[~is_fitted], groups[~is_fitted])
        for head in heads
    ]
    head = heads[scores.index(max(scores))]

    weights = {"weight": head.weights} | ({"bias": head.bias} if layer["has_bias"] else {})
    with atomic(job.path("head.safetensors")) as partial:
        save_file(
            {f"{layer['name']}.{name}": np.ascontiguousarray(value) for name, value in weights.items()},
            partial,
        )
    views, features = _features(job.input("states_views"), layer["features"])
    logits = head.logits(features)
    write_table(
        job.path(PREDICTIONS),
        views.with_columns(logits=logits, prediction=logits.argmax(1), state_row=pl.lit(None, pl.Int64)),
    )
    return {"C": head.C, "merits": scores}


def _features(folder: Path, width: int) -> tuple[pl.DataFrame, np.ndarray]:
    rows, states = read_last_layer(folder)
    return rows, states[:, :width]
