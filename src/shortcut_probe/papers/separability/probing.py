"""The stages that work on stored states: the separability probe and its control, projections, and refits."""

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
from shortcut_probe.pipeline.settings import Settings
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
from shortcut_probe.probes.words import out_of_fold_accuracy, word_features
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.refit import Head

from .config import FewLabelsSettings, LsSettings

COMPONENTS = 10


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
            places = [None] if layers == 1 else [layer, None] if layer == layers - 1 else [layer]
            metrics += [(step, name, place, *entry) for place in places for entry in asdict(result).items()]
    write_metrics(job, metrics)
    return {"features": features}


def families_of(rows: pl.DataFrame) -> Any:
    return rows["subcase"].fill_null("").to_numpy() if rows["subcase"].n_unique() > 1 else None


def bag_of_words(job: Job, settings: LsSettings) -> dict[str, Any]:
    """Score the bag-of-words control of one evaluation set, on the folds that LS uses."""
    rows = read_rows(job.input("dataset"))
    features = word_features(*(rows[name].to_list() for name in ("text", "text_pair") if rows[name].count()))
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


def project(job: Job, settings: Settings) -> dict[str, Any]:
    """Project ordinary and challenge rows onto the first three principal components of both together."""
    tables, parts = zip(*map(_last_layer, job.inputs_like("states")), strict=True)
    states = np.concatenate(parts, dtype=np.float64)
    pca = PCA(min(COMPONENTS, *states.shape), svd_solver="covariance_eigh")
    points = pca.fit_transform(states)[:, :3].astype(np.float32)
    # A component's sign is arbitrary. Put the challenge rows below, so that the views of all models compare.
    points[:, 2] *= -1 if points[len(parts[0]) :, 2].mean() > 0 else 1
    write_table(
        job.path("points.parquet"), pl.concat(tables).hstack(pl.DataFrame(points, schema=["x", "y", "z"]))
    )
    return {"explained": pca.explained_variance_ratio_.tolist()}


def _last_layer(folder: Path) -> tuple[pl.DataFrame, np.ndarray]:
    rows, states = read_last_layer(folder)
    names = dict(enumerate(read_manifest(folder)["labels"]))
    return rows.select("set", "label", pl.col("prediction").replace_strict(names)), states


def few_labels(job: Job, settings: FewLabelsSettings) -> dict[str, Any]:
    """Refit a linear head on stored states, with more and more challenge labels."""
    challenge, ordinary = (_scored(job.input(f"states_{role}")) for role in ("challenge", "ordinary"))
    rows = challenge.rows
    points = [
        {"set": rows["set"][0], "draw": draw} | point
        for draw in range(settings.draws)
        for point in refit_curve(challenge, ordinary, families_of(rows), settings.labels, draw)
    ]
    curves = pl.DataFrame(points).filter(pl.len().over("labels") == settings.draws)
    write_table(job.path("curves.parquet"), curves)
    notes = inherited(job, "notes")
    if left_out := sorted(set(settings.labels) - set(curves["labels"])):
        notes.append(
            f"repair.labels: {len(rows):,} rows of {rows['set'][0]} are too few for a refit on "
            f"{left_out[0]:,} or more, since most are kept for scoring. Raise sizes.eval."
        )
    return {"notes": notes}


def _scored(folder: Path) -> Scored:
    """The new head is one linear layer on the states."""
    rows, states = read_last_layer(folder)
    predictions = Predictions(rows["logits"].to_numpy(), np.zeros(len(rows), dtype=bool), states, states)
    allowed = allowed_answers(rows["label"], read_manifest(folder)["labels"])
    return Scored(rows.select("set", "label", "subcase", split_group="premise"), allowed, predictions)


def split(challenge: Scored, families: np.ndarray | None, seed: int) -> dict[str, np.ndarray]:
    """Half of the families are unseen. Of the others' premises, half are fitted and half are scored."""
    is_fitted = assign_folds(challenge.split_groups, 2, seed) == 0
    if families is None:
        return {"fitted": is_fitted, "challenge": ~is_fitted}
    is_seen = (
        family_folds(families, np.unique(challenge.rows["label"].to_numpy(), return_inverse=True)[1], 2, seed)
        == 0
    )
    return {"fitted": is_seen & is_fitted, "challenge": is_seen & ~is_fitted, "unseen": ~is_seen & ~is_fitted}


def refit_curve(
    challenge: Scored, ordinary: Scored, families: np.ndarray | None, counts: Sequence[int], seed: int
) -> Iterator[dict[str, Any]]:
    """Scores from 0 to 1: of the model's own head, and for each count that the fitted rows can supply."""
    parts, is_fitted = split(challenge, families, seed), assign_folds(ordinary.split_groups, 2, seed) == 0
    rng = np.random.default_rng(seed)
    fitted = parts.pop("fitted")
    queues = [
        rng.permutation(np.flatnonzero(fitted & (challenge.rows["label"].to_numpy() == name)))
        for name in np.unique(challenge.rows["label"].to_numpy())
    ]
    scored = {name: challenge[rows] for name, rows in parts.items()} | {"ordinary": ordinary[~is_fitted]}

    def scores(head: Head | None) -> dict[str, float]:
        found = {}
        for name, part in scored.items():
            worst, found[name] = worst_group_accuracy(part.correct(head), part.rows["label"].to_numpy())
            found["worst_group"] = min(worst, found.get("worst_group", 1))
        return found

    yield {"labels": 0, "seconds": 0.0} | scores(None)
    for count in sorted(counts):
        if min(map(len, queues)) < count // len(queues):
            break
        chosen = np.concatenate([queue[: count // len(queues)] for queue in queues])
        started = time.monotonic()
        hard, rest = challenge[chosen], ordinary[is_fitted]
        groups = np.concatenate(["challenge " + hard.rows["label"], "ordinary " + rest.rows["label"]])
        head = (hard + rest).refit(
            groups, np.concatenate([hard.split_groups, -rest.split_groups]), True, seed
        )
        cost = {"labels": count, "seconds": time.monotonic() - started}
        yield cost | scores(head)
