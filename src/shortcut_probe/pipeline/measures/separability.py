"""The stages that measure stored states: `separability`, its control `bag_of_words`, `project`, `few_labels`.

Each writes its results to its job's folder, and returns facts for the job's manifest. Accuracies are shares
from 0 to 1. LS (linear separability) is the accuracy of a linear probe for the label. A *family* is a subcase
of a challenge set, such as one of HANS's templates. Holding out whole families shows whether a probe or a
head has learned more than the templates. *Ordinary* rows are like the model's training rows.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.decomposition import PCA

from shortcut_probe.data.labels import allowed_answers
from shortcut_probe.effects.scored import Scored
from shortcut_probe.models.predictor import Predictions
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import FewLabelsSettings, LsSettings, Settings
from shortcut_probe.pipeline.store.arrays import (
    read_last_layer,
    read_states,
    states_shape,
    stored_sets,
    write_table,
)
from shortcut_probe.pipeline.store.artefacts import read_rows, write_metrics
from shortcut_probe.pipeline.store.manifest import inherited, read_manifest
from shortcut_probe.probes.separability import assign_folds, family_folds, linear_separability
from shortcut_probe.probes.words import out_of_fold_hits, word_features
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.refit import Head

COMPONENTS = 10  # the principal components whose share of the variance is reported


def separability(job: Job, settings: LsSettings) -> dict[str, Any]:
    """Measure LS for every snapshot, set and layer that an extraction has stored."""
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
                families=_families(rows),
                **options,
            )
            scores = asdict(result).items()
            if layers > 1:
                metrics += [(step, name, layer, *score) for score in scores]
        # The last layer is stored with no number, so that it is found whether or not the others were kept.
        metrics += [(step, name, None, *score) for score in scores]
    write_metrics(job, metrics)
    return {"features": features}


def _families(rows: pl.DataFrame) -> np.ndarray | None:
    """Return each row's subcase, or None if the set does not have several."""
    return rows["subcase"].fill_null("").to_numpy() if rows["subcase"].n_unique() > 1 else None


def _class_numbers(rows: pl.DataFrame) -> np.ndarray:
    """Return each row's label as a number, in the alphabetical order of the labels."""
    return np.unique(rows["label"].to_numpy(), return_inverse=True)[1]


def bag_of_words(job: Job, settings: LsSettings) -> dict[str, Any]:
    """Probe one evaluation set's words, on the folds that LS uses. This shows what LS is without a model."""
    rows = read_rows(job.input("dataset"))
    texts = [rows[column].to_list() for column in ("text", "text_pair") if rows[column].count()]
    features = word_features(*texts)
    labels = _class_numbers(rows)
    folds = {"cross_validated": assign_folds(rows["premise"].to_numpy(), settings.folds, settings.seed)}
    families = _families(rows)
    if families is not None:
        folds["held_out_family"] = family_folds(families, labels, settings.folds, settings.seed)
    metrics = [
        (0, rows["set"][0], None, metric, out_of_fold_hits(features, labels, fold_of_row, settings.C).mean())
        for metric, fold_of_row in folds.items()
    ]
    write_metrics(job, metrics)  # at step 0, and with no layer
    return {}


def project(job: Job, settings: Settings) -> dict[str, Any]:
    """Project training and challenge rows onto the first three principal components of both together."""
    training_folder, challenge_folder = job.inputs_like("states")
    training_rows, training_states = _named_predictions_and_states(training_folder)
    challenge_rows, challenge_states = _named_predictions_and_states(challenge_folder)
    states = np.concatenate([training_states, challenge_states], dtype=np.float64)
    pca = PCA(min(COMPONENTS, *states.shape), svd_solver="covariance_eigh")
    points = pca.fit_transform(states)[:, :3].astype(np.float32)
    # A component's sign is arbitrary. Put the challenge rows below, so that the views of all models compare.
    if points[len(training_states) :, 2].mean() > 0:
        points[:, 2] *= -1
    coordinates = pl.DataFrame(points, schema=["x", "y", "z"])
    write_table(job.path("points.parquet"), pl.concat([training_rows, challenge_rows]).hstack(coordinates))
    return {"explained": pca.explained_variance_ratio_.tolist()}


def _named_predictions_and_states(folder: Path) -> tuple[pl.DataFrame, np.ndarray]:
    """Return an extraction's rows (set, label, predicted label) and last-layer states [rows, features]."""
    rows, states = read_last_layer(folder)
    label_names = dict(enumerate(read_manifest(folder)["labels"]))
    return rows.select("set", "label", pl.col("prediction").replace_strict(label_names)), states


def few_labels(job: Job, settings: FewLabelsSettings) -> dict[str, Any]:
    """Refit a linear head on stored states with more and more challenge labels, in several random draws.

    A number of labels is kept only if every draw had the rows for it. A note tells of the others.
    """
    challenge = _read_scored(job.input("states_challenge"))
    ordinary = _read_scored(job.input("states_ordinary"))
    rows = challenge.rows
    points = [
        {"set": rows["set"][0], "draw": draw} | point
        for draw in range(settings.draws)
        for point in refit_curve(challenge, ordinary, _families(rows), settings.labels, draw)
    ]
    curves = pl.DataFrame(points).filter(pl.len().over("labels") == settings.draws)
    write_table(job.path("curves.parquet"), curves)
    notes = inherited(job, "notes")
    if left_out := set(settings.labels) - set(curves["labels"]):
        notes.append(
            f"repair.labels: {len(rows):,} rows of {rows['set'][0]} are too few for a refit on "
            f"{min(left_out):,} or more, since most are kept for scoring. Raise sizes.eval."
        )
    return {"notes": notes}


def _read_scored(folder: Path) -> Scored:
    """Read an extraction as rows that a head can be refitted on, keeping rows with one premise together.

    The states serve as the head's features, so the new head is one linear layer on them.
    """
    rows, states = read_last_layer(folder)
    predictions = Predictions(rows["logits"].to_numpy(), np.zeros(len(rows), dtype=bool), states, states)
    allowed = allowed_answers(rows["label"], read_manifest(folder)["labels"])
    return Scored(rows.select("set", "label", "subcase", split_group="premise"), allowed, predictions)


def split_challenge_rows(challenge: Scored, families: np.ndarray | None, seed: int) -> dict[str, np.ndarray]:
    """Return masks of the rows that a refit may be "fitted" on, and of those that it is scored on.

    Half of the premises may be fitted, and the other half are scored as "challenge". If there are families,
    half of those are never fitted, and their scored rows are "unseen" instead.
    """
    is_fitted = assign_folds(challenge.split_groups, 2, seed) == 0
    if families is None:
        return {"fitted": is_fitted, "challenge": ~is_fitted}
    is_seen = family_folds(families, _class_numbers(challenge.rows), 2, seed) == 0
    return {"fitted": is_seen & is_fitted, "challenge": is_seen & ~is_fitted, "unseen": ~is_seen & ~is_fitted}


def refit_curve(
    challenge: Scored, ordinary: Scored, families: np.ndarray | None, counts: Sequence[int], seed: int
) -> Iterator[dict[str, Any]]:
    """Yield the scores of the model's own head, and then of a head refitted on each count of challenge rows.

    A refit takes equally many challenge rows of each label, together with half of the ordinary rows. Each
    label of each of the two sets gets the same weight. The curve ends when a label has too few rows.
    """
    masks = split_challenge_rows(challenge, families, seed)
    may_be_fitted = masks.pop("fitted")
    is_fitted_ordinary = assign_folds(ordinary.split_groups, 2, seed) == 0
    held_out = {name: challenge[mask] for name, mask in masks.items()}
    held_out["ordinary"] = ordinary[~is_fitted_ordinary]
    yield {"labels": 0, "seconds": 0.0} | _head_scores(None, held_out)

    rng = np.random.default_rng(seed)
    labels = challenge.rows["label"].to_numpy()
    candidates_by_label = [
        rng.permutation(np.flatnonzero(may_be_fitted & (labels == label))) for label in np.unique(labels)
    ]
    for count in sorted(counts):
        per_label = count // len(candidates_by_label)
        if min(map(len, candidates_by_label)) < per_label:
            break
        chosen = np.concatenate([candidates[:per_label] for candidates in candidates_by_label])
        started = time.monotonic()
        hard = challenge[chosen]
        easy = ordinary[is_fitted_ordinary]
        groups = np.concatenate(["challenge " + hard.rows["label"], "ordinary " + easy.rows["label"]])
        # Both sets number their premises from 1, and the sign keeps them apart.
        premises = np.concatenate([hard.split_groups, -easy.split_groups])
        head = (hard + easy).refit(groups, premises, has_bias=True, seed=seed)
        yield {"labels": count, "seconds": time.monotonic() - started} | _head_scores(head, held_out)


def _head_scores(head: Head | None, held_out: dict[str, Scored]) -> dict[str, float]:
    """Score a head, or with None the model's own, on each part of the held-out rows.

    A part's score is the mean of its labels' accuracies. "worst_group" is the lowest of any label
    in any part.
    """
    scores: dict[str, float] = {}
    for name, part in held_out.items():
        worst, mean = worst_group_accuracy(part.correct(head), part.rows["label"].to_numpy())
        scores[name] = mean
        scores["worst_group"] = min(worst, scores.get("worst_group", 1))
    return scores
