"""Give a finished run a new last layer, from its stored states."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import save_file

from shortcut_probe.analyses.entanglement.settings import RepairSettings
from shortcut_probe.files import atomic
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.manifest import read_manifest
from shortcut_probe.pipeline.store import PREDICTIONS, read_last_layer, write_table
from shortcut_probe.repairs.registry import METHODS
from shortcut_probe.stats import worst_group_accuracy


def run(job: Job, settings: RepairSettings) -> dict[str, Any]:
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
