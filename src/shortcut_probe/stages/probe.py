"""Fit the probes of every snapshot, layer and probe design of a run."""

from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import save_file

from shortcut_probe.probes.entanglement import cdre
from shortcut_probe.probes.layers import layer_metrics
from shortcut_probe.states.store import read_predictions, read_states
from shortcut_probe.study.job import Job

SCHEMA = {"step": pl.Int64, "set": pl.String, "layer": pl.Int64, "metric": pl.String, "value": pl.Float64}


def run(job: Job) -> dict[str, Any]:
    options = {name: value for name, value in job.settings.items() if name not in ("states", "deep_fraction")}
    index = read_predictions(job.input("states")).drop_nulls("state_row")
    metrics, directions = [], {}
    for (step,), snapshot in index.group_by("step", maintain_order=True):
        states = read_states(job.input("states"), step)
        for (name,), rows in snapshot.group_by("set", maintain_order=True):
            labels, attributes = rows["label"].to_numpy(), rows["attribute"].to_numpy()
            by_layer = states[rows["state_row"].to_numpy()].swapaxes(0, 1)
            layers = [cdre(layer, labels, attributes, **options) for layer in by_layer]
            metrics += [(step, name, *row) for row in layer_metrics(layers, job.settings["deep_fraction"])]
            directions[f"{name}/{step}"] = np.array([layer.directions for layer in layers], dtype=np.float32)
    pl.DataFrame(metrics, schema=SCHEMA, orient="row").write_parquet(job.path("metrics.parquet"))
    save_file(directions, job.path("directions.safetensors"))
    return {}
