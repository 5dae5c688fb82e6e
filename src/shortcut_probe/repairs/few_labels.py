"""How few challenge labels repair a head: refits on a growing number of them, mixed with ordinary rows."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from shortcut_probe.probes.separability import assign_folds, family_folds
from shortcut_probe.repairs.refit import Head, refit_head
from shortcut_probe.stats import worst_group_accuracy


@dataclass(frozen=True)
class Labelled:
    states: np.ndarray  # [rows, features]
    logits: np.ndarray  # [rows, classes], from the model's own head
    allowed: np.ndarray  # [rows, classes]: the right answers; HANS's non-entailment has two
    labels: np.ndarray  # [rows] of names
    premises: np.ndarray  # [rows] of positive numbers

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def marks(self, predictions: np.ndarray) -> np.ndarray:
        return self.allowed[np.arange(len(predictions)), predictions]


def split(challenge: Labelled, families: np.ndarray | None, seed: int) -> dict[str, np.ndarray]:
    """Half of the families are unseen. Of the others' premises, half are fitted and half are scored."""
    is_fitted = assign_folds(challenge.premises, 2, seed) == 0
    if families is None:
        return {"fitted": is_fitted, "challenge": ~is_fitted}
    is_seen = family_folds(families, np.unique(challenge.labels, return_inverse=True)[1], 2, seed) == 0
    return {"fitted": is_seen & is_fitted, "challenge": is_seen & ~is_fitted, "unseen": ~is_seen & ~is_fitted}


def refit_curve(
    challenge: Labelled, ordinary: Labelled, families: np.ndarray | None, counts: Sequence[int], seed: int
) -> Iterator[dict[str, Any]]:
    """Scores from 0 to 1: of the model's own head, and for each count that the fitted rows can supply."""
    parts, is_fitted = split(challenge, families, seed), assign_folds(ordinary.premises, 2, seed) == 0
    rng = np.random.default_rng(seed)
    fitted = parts.pop("fitted")
    queues = [
        rng.permutation(np.flatnonzero(fitted & (challenge.labels == name)))
        for name in np.unique(challenge.labels)
    ]
    scored = {name: challenge[rows] for name, rows in parts.items()} | {"ordinary": ordinary[~is_fitted]}

    def scores(predictions: Sequence[np.ndarray]) -> dict[str, float]:
        found = {}
        for (name, rows), predicted in zip(scored.items(), predictions, strict=True):
            worst, found[name] = worst_group_accuracy(rows.marks(predicted), rows.labels)
            found["worst_group"] = min(worst, found.get("worst_group", 1))
        return found

    yield {"labels": 0, "seconds": 0.0} | scores([rows.logits.argmax(1) for rows in scored.values()])
    for count in sorted(counts):
        if min(map(len, queues)) < count // len(queues):
            break
        chosen = np.concatenate([queue[: count // len(queues)] for queue in queues])
        started = time.monotonic()
        head = _refit(challenge[chosen], ordinary[is_fitted], seed)
        cost = {"labels": count, "seconds": time.monotonic() - started}
        yield cost | scores([head.predict(rows.states) for rows in scored.values()])


def _refit(challenge: Labelled, ordinary: Labelled, seed: int) -> Head:
    # Of the classes that a merged label allows, the one that the model prefers.
    targets = [np.where(rows.allowed, rows.logits, -np.inf).argmax(1) for rows in (challenge, ordinary)]
    return refit_head(
        np.concatenate([challenge.states, ordinary.states]),
        np.concatenate(targets),
        np.concatenate(["challenge " + challenge.labels, "ordinary " + ordinary.labels]),
        np.concatenate([challenge.premises, -ordinary.premises]),
        has_bias=True,
        seed=seed,
    )
