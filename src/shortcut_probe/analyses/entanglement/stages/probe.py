"""Measure CDRE and the other signals for every snapshot, layer and probe design that a job has stored."""

from typing import Any

import numpy as np
from safetensors.numpy import save_file

from shortcut_probe.analyses.entanglement.settings import ProbeSettings
from shortcut_probe.files import atomic
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.stages.artefacts import write_metrics
from shortcut_probe.pipeline.store import read_states, states_shape, stored_sets
from shortcut_probe.probes.entanglement import cdre
from shortcut_probe.probes.layers import deep_layers, layer_metrics
from shortcut_probe.probes.signals import head_sensitivity, linear_cka


def run(job: Job, settings: ProbeSettings) -> dict[str, Any]:
    options = settings.model_dump(exclude={"states", "deep_fraction"})
    folder, metrics, directions = job.input("states"), [], {}
    for step, name, rows in stored_sets(folder):
        numbers, labels, attributes = rows.select("state_row", "concept", "attribute").to_numpy().T
        layers, alignments = [], []
        for layer in range(states_shape(folder, step)[1]):
            states = read_states(folder, step, numbers, layer)
            layers.append(cdre(states, labels, attributes, **options))
            alignments.append(linear_cka(states, attributes))
        deep = np.mean([alignments[layer] for layer in deep_layers(len(layers), settings.deep_fraction)])
        found = [
            *layer_metrics(layers, settings.deep_fraction),
            *((layer, "cka", value) for layer, value in (*enumerate(alignments), (None, float(deep)))),
            (None, "head_sensitivity", head_sensitivity(rows["logits"].to_numpy(), labels, attributes)),
        ]
        metrics += [(step, name, *row) for row in found]
        directions[f"{name}/{step}"] = np.array([layer.directions for layer in layers], dtype=np.float32)
    write_metrics(job, metrics)
    with atomic(job.path("directions.safetensors")) as partial:
        save_file(directions, partial)
    return {}
