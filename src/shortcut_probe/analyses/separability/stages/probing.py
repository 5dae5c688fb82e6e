"""The stages that fit probes."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.analyses.separability.settings import LsSettings
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.stages.artefacts import read_rows, write_metrics
from shortcut_probe.pipeline.store import read_states, states_shape, stored_sets
from shortcut_probe.probes.separability import assign_folds, family_folds, linear_separability
from shortcut_probe.probes.words import out_of_fold_accuracy, word_features


def separability(job: Job, settings: LsSettings) -> dict[str, Any]:
    """Measure LS for every snapshot, set and layer that a job has stored."""
    options = settings.model_dump(exclude={"states"})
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


def bag_of_words(job: Job, settings: LsSettings) -> dict[str, Any]:
    """Score the bag-of-words control of one evaluation set, on the folds that LS uses."""
    rows = read_rows(job.input("dataset"))
    features = word_features(rows["text"].to_list(), rows["text_pair"].to_list())
    labels = np.unique(rows["label"].to_numpy(), return_inverse=True)[1]
    folds = {"cross_validated": assign_folds(rows["premise"].to_numpy(), settings.folds, settings.seed)}
    if (families := families_of(rows)) is not None:
        folds["held_out_family"] = family_folds(families, labels, settings.folds, settings.seed)
    write_metrics(
        job,
        [
            (0, rows["set"][0], None, metric, out_of_fold_accuracy(features, labels, fold_of, settings.C))
            for metric, fold_of in folds.items()
        ],
    )
    return {}
