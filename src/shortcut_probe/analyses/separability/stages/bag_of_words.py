"""Score the bag-of-words control of one evaluation set, on the folds that LS uses."""

from typing import Any

import numpy as np

from shortcut_probe.analyses.separability.stages.separability import families_of
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.stages.artefacts import read_rows, write_metrics
from shortcut_probe.probes.separability import assign_folds, family_folds
from shortcut_probe.probes.words import out_of_fold_accuracy, word_features


def run(job: Job) -> dict[str, Any]:
    settings, rows = job.settings, read_rows(job.input("dataset"))
    features = word_features(rows["text"].to_list(), rows["text_pair"].to_list())
    labels = np.unique(rows["label"].to_numpy(), return_inverse=True)[1]
    folds = {"cross_validated": assign_folds(rows["premise"].to_numpy(), settings["folds"], settings["seed"])}
    if (families := families_of(rows)) is not None:
        folds["held_out_family"] = family_folds(families, labels, settings["folds"], settings["seed"])
    write_metrics(
        job,
        [
            (0, rows["set"][0], None, metric, out_of_fold_accuracy(features, labels, fold_of, settings["C"]))
            for metric, fold_of in folds.items()
        ],
    )
    return {}
