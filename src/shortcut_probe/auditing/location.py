"""Is the fault in the head, or in the encoder under it?"""

from dataclasses import dataclass

import numpy as np

from shortcut_probe.auditing.hard_rows import HardRows
from shortcut_probe.auditing.inputs import score
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.probes.entanglement import cdre
from shortcut_probe.probes.separability import assign_folds, family_folds, out_of_fold_labels
from shortcut_probe.probes.softmax import Design
from shortcut_probe.probes.words import out_of_fold_accuracy, word_features
from shortcut_probe.repairs.scored import Scored
from shortcut_probe.stats import Estimate, combined, group_shares, lowest, mean_of, share

FOLDS = 5
STRENGTHS = (0.01, 0.1, 1.0)  # an audit has about one row for each dimension, so the penalty matters
BETTER, SHORTFALL, ABOVE_CHANCE = 5.0, 10.0, 10.0  # points
CDRE_GROUP, MIN_CDRE_GROUP = 100, 10


@dataclass(frozen=True)
class Location:
    place: str  # the head, the encoder, or both
    decided_by: str
    head: Estimate
    head_groups: dict[str, Estimate]
    probe: Estimate
    probe_groups: dict[str, Estimate]
    needed: float  # by the probe's worst group, for the encoder to count as sound
    cross_validated: Estimate
    shuffled: Estimate
    bag_of_words: float


def locate(hard: HardRows, ordinary: Estimate) -> Location:
    hard = hard.balanced()
    rows = hard.scored.rows
    names, labels = np.unique(rows["label"].to_numpy(), return_inverse=True)
    design, folds = Design(hard.scored.predictions.states), assign_folds(hard.scored.split_groups, FOLDS, 0)
    shuffled = np.random.default_rng(0).permutation(labels)
    control = share(out_of_fold_labels(design, shuffled, folds, STRENGTHS) == shuffled)
    correct = plain = out_of_fold_labels(design, labels, folds, STRENGTHS) == labels
    if hard.families is not None:
        folds = family_folds(hard.families, labels, FOLDS, 0)
        correct = out_of_fold_labels(design, labels, folds, STRENGTHS) == labels
    words = word_features(
        *(rows[field].to_list() for field in ("text", "text_pair") if not rows[field].has_nulls())
    )

    head, probe = (group_shares(mask, hard.groups) for mask in (hard.scored.correct(), correct))
    overall = mean_of(list(probe.values()))
    # A sound encoder serves both values of the cue alike.
    reference = (
        ordinary.value
        if hard.is_challenge
        else max(100 * float(correct[rows["cue"] == has].mean()) for has in (True, False))
    )
    needed = max(100 / len(names) + ABOVE_CHANCE, reference - SHORTFALL)
    return Location(
        place=place_of(lowest(head), lowest(probe), needed),
        decided_by="cross-validation" if hard.families is None else "held-out families",
        head=mean_of(list(head.values())),
        head_groups=head,
        probe=overall,
        probe_groups=probe,
        needed=needed,
        cross_validated=share(plain),
        shuffled=control,
        bag_of_words=100 * out_of_fold_accuracy(words, labels, folds),
    )


def place_of(head: Estimate, probe: Estimate, needed: float) -> str:
    """From the worst group of the model's own head, and of a fresh probe on the same states."""
    if probe.value >= needed:
        return "the head"
    return "both" if combined([probe, head], [1, -1]).low > BETTER else "the encoder"


def cdre_by_layer(measured: Scored, model: CachedPredictor) -> list[dict[str, float]] | None:
    """On rows balanced over label and cue, with no text in two forms. None if a group is all but empty."""
    rows = measured.rows.sample(fraction=1, shuffle=True, seed=0).unique(
        "split_group", keep="first", maintain_order=True
    )
    groups = rows.partition_by("side", "cue")
    size = min(CDRE_GROUP, *map(len, groups))
    if len(groups) < 4 or size < MIN_CDRE_GROUP:
        return None
    rows = rows.group_by("side", "cue", maintain_order=True).head(size)
    layered = CachedPredictor(model.predictor.with_all_layers(), model.cache)
    states = score(layered, rows).predictions.states
    layered.finish()
    concept, shortcut = (rows[name].cast(int).to_numpy() for name in ("side", "cue"))
    results = [cdre(states[:, layer], concept, shortcut) for layer in range(states.shape[1])]
    return [
        {"layer": layer, "cdre": result.value, "null_p95": result.null_p95}
        for layer, result in enumerate(results)
    ]
