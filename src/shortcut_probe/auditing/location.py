"""Is the fault in the head, or in the encoder under it?"""

from dataclasses import dataclass, replace

import numpy as np

from shortcut_probe.auditing.hard_rows import HardRows
from shortcut_probe.effects.asking import score
from shortcut_probe.effects.scored import Scored
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.probes.entanglement import cdre
from shortcut_probe.probes.separability import assign_folds, out_of_fold_labels
from shortcut_probe.probes.softmax import Design
from shortcut_probe.probes.words import out_of_fold_accuracy, word_features
from shortcut_probe.stats import Estimate, combined, group_shares, mean_of, share, worst_group

FOLDS = 5
STRENGTHS = (0.01, 0.1, 1.0)  # an audit has about one row for each dimension, so the penalty matters
BETTER, SHORTFALL, ABOVE_CHANCE = 5.0, 10.0, 10.0  # points
CDRE_GROUP, MIN_CDRE_GROUP = 100, 10


@dataclass(frozen=True)
class Location:
    place: str  # the head, the encoder, both, or undecided
    decided_by: str
    head: Estimate
    head_groups: dict[str, Estimate]
    probe: Estimate
    probe_groups: dict[str, Estimate]
    needed: float  # by the probe's weakest group, for the encoder to count as sound
    cross_validated: Estimate
    shuffled: Estimate
    bag_of_words: float


def locate(hard: HardRows, ordinary: Estimate) -> Location | None:
    """None if too few rows can be held out."""
    folds = hard.folds(FOLDS)
    hard = replace(hard, scored=replace(hard.scored, rows=hard.scored.rows.with_columns(fold=folds)))[
        folds >= 0
    ]
    if hard.lack:
        return None
    hard = hard.balanced()
    rows = hard.scored.rows
    names, labels = np.unique(rows["label"].to_numpy(), return_inverse=True)
    design, folds = Design(hard.scored.predictions.states), assign_folds(hard.scored.split_groups, FOLDS, 0)
    shuffled = np.random.default_rng(0).permutation(labels)
    control = share(out_of_fold_labels(design, shuffled, folds, STRENGTHS) == shuffled)
    correct = plain = out_of_fold_labels(design, labels, folds, STRENGTHS) == labels
    if hard.families is not None:
        folds = rows["fold"].to_numpy()
        correct = out_of_fold_labels(design, labels, folds, STRENGTHS) == labels
    words = word_features(
        *(rows[field].to_list() for field in ("text", "text_pair") if not rows[field].has_nulls())
    )

    head, probe = (group_shares(mask, hard.groups) for mask in (hard.scored.correct(), correct))
    # A sound encoder serves a label alike with the cue and without it.
    label_of = dict(zip(hard.groups, labels, strict=True))
    twins = {
        name: [probe[other] for other in probe if other != name and label_of[other] == label_of[name]]
        for name in probe
    }
    references = [twins[name][0] if twins[name] else ordinary for name in probe]
    place, needed = place_of(worst_group(head.values()), list(probe.values()), references, 100 / len(names))
    return Location(
        place=place,
        decided_by="cross-validation" if hard.families is None else "held-out families",
        head=mean_of(list(head.values())),
        head_groups=head,
        probe=mean_of(list(probe.values())),
        probe_groups=probe,
        needed=needed,
        cross_validated=share(plain),
        shuffled=control,
        bag_of_words=100 * out_of_fold_accuracy(words, labels, folds),
    )


def place_of(
    head: Estimate, probe: list[Estimate], references: list[Estimate], chance: float
) -> tuple[str, float]:
    """From the head's worst group, and a fresh probe's groups, each with what a sound encoder would match.

    Also returns what the probe needs in the group that is furthest from that.
    """
    floor, overall = chance + ABOVE_CHANCE, mean_of(probe)
    needs = [max(floor, reference.value - SHORTFALL) for reference in references]
    margin, needed = min((group.value - need, need) for group, need in zip(probe, needs, strict=True))
    if margin >= 0:
        return "the head", needed
    shortfall = max(combined(pair, [1, -1]).low for pair in zip(references, probe, strict=True))
    if shortfall <= SHORTFALL and min(group.high for group in [overall, *probe]) >= floor:
        return "undecided", needed
    worst = worst_group(probe)
    helps = overall.low > chance + BETTER and combined([worst, head], [1, -1]).low > BETTER
    return "both" if helps else "the encoder", needed


def cdre_by_layer(measured: Scored, model: CachedPredictor) -> list[dict[str, float]] | None:
    """On rows balanced over label and cue, with no text in two forms. None if a group is all but empty."""
    rows = measured.rows.sample(fraction=1, shuffle=True, seed=0).unique(
        "split_group", keep="first", maintain_order=True
    )
    groups = rows.partition_by("side", "cue")
    size = min(CDRE_GROUP, *map(len, groups))
    if len(groups) < 4 or size < MIN_CDRE_GROUP or 4 * size > model.calls_left:
        return None
    rows = rows.group_by("side", "cue", maintain_order=True).head(size)
    layered = CachedPredictor(model.predictor.with_all_layers(), model.store)
    states = score(layered, rows).predictions.states
    concept, shortcut = (rows[name].cast(int).to_numpy() for name in ("side", "cue"))
    results = [cdre(states[:, layer], concept, shortcut) for layer in range(states.shape[1])]
    return [
        {"layer": layer, "cdre": result.value, "null_p95": result.null_p95}
        for layer, result in enumerate(results)
    ]
