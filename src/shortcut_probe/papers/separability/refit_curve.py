"""How few challenge labels repair a head: refits on a growing number of them, mixed with ordinary rows."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shortcut_probe.effects.scored import Scored
from shortcut_probe.probes.separability import assign_folds, family_folds
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.refit import Head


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
