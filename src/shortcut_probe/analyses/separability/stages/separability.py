"""Measure LS for every snapshot, set and layer that a job has stored."""

from dataclasses import asdict
from typing import Any

import polars as pl

from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.stages.artefacts import write_metrics
from shortcut_probe.pipeline.store import read_states, states_shape, stored_sets
from shortcut_probe.probes.separability import linear_separability


def run(job: Job) -> dict[str, Any]:
    options = {name: value for name, value in job.settings.items() if name != "states"}
    folder = job.input("states")
    metrics: list[tuple[Any, ...]] = []
    for step, name, rows in stored_sets(folder):
        _, layers, features = states_shape(folder, step)
        for layer in range(layers):
            result = linear_separability(
                read_states(folder, step, rows["state_row"].to_numpy(), layer),
                rows["label"].to_numpy(),
                groups=rows["premise"].to_numpy(),
                families=families_of(rows),
                **options,
            )
            # The last layer has no number, so that it is found whether or not the others were kept.
            places = [layer] * (layers > 1) + [None] * (layer == layers - 1)
            metrics += [(step, name, place, *entry) for place in places for entry in asdict(result).items()]
    write_metrics(job, metrics)
    return {"features": features}


def families_of(rows: pl.DataFrame) -> Any:
    return rows["subcase"].fill_null("").to_numpy() if rows["subcase"].n_unique() > 1 else None
