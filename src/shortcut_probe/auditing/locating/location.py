"""Locating a model's fault: is it in the head, or in the encoder under it?

The *head* is the model's last linear layer. A *probe* is a fresh linear classifier on the encoder's hidden
states, which is fitted here on the rows where the model fails. If the probe gets those rows right, the
encoder holds what is needed, and only the head misuses it. If the probe fails too, the encoder is at fault.
"""

from dataclasses import dataclass

import numpy as np

from shortcut_probe.auditing.locating.hard_rows import HardRows
from shortcut_probe.effects.contrasts import CELLS
from shortcut_probe.effects.scored import Scored, score
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.probes.entanglement import cdre
from shortcut_probe.probes.separability import assign_folds, out_of_fold_labels
from shortcut_probe.probes.softmax import Design
from shortcut_probe.probes.words import out_of_fold_hits, word_features
from shortcut_probe.stats import Estimate, group_shares, mean_of, share, weighted_sum, worst_group

UNDECIDED = "undecided"  # the answer where the rows do not settle the question
FOLDS = 5
STRENGTHS = (0.01, 0.1, 1.0)  # an audit has about one row for each dimension, so the penalty matters
# These three are in points of accuracy.
SHORTFALL = 10.0  # how far hard rows may fall short of comparable easy ones, and still count as handled
ABOVE_CHANCE = 10.0  # how far above chance every group must be in any case
CLEAR_GAIN = 5.0  # by how much a probe must surely beat chance and the head, for the head to share the fault
# The rows of each combination of label and cue on which entanglement is measured.
MAX_CDRE_ROWS = 100
MIN_CDRE_ROWS = 10


@dataclass(frozen=True)
class Location:
    """Where the fault is, with the accuracies on the hard rows that show it. The fields are JSON keys."""

    place: str  # "the head", "the encoder", "both" or "undecided"
    decided_by: str  # how the probe's rows were held out
    head: Estimate  # the model's own accuracy, as the mean of `head_groups`
    head_groups: dict[str, Estimate]
    probe: Estimate  # the mean of `probe_groups`
    probe_groups: dict[str, Estimate]
    needed: float  # the accuracy that the probe's weakest group needs for the encoder to count as sound
    cross_validated: Estimate  # the probe's accuracy if families are not held out
    shuffled: Estimate  # a control: the probe's accuracy with shuffled labels, which should be chance
    bag_of_words: float  # a control: the accuracy of a classifier that sees only the words


def locate(hard: HardRows, ordinary: Estimate) -> Location | None:
    """Compare a probe with the model's head on the hard rows. Return None if too few can be held out.

    `ordinary` is the model's accuracy on in-distribution rows.
    """
    folds = hard.folds(FOLDS)
    hard = hard[folds >= 0]
    if not hard.has_enough_rows:
        return None
    balanced = hard.balanced_rows()
    hard = hard[balanced]
    rows = hard.scored.rows
    label_names, labels = np.unique(rows["label"].to_numpy(), return_inverse=True)
    design = Design(hard.scored.predictions.states)

    def probe_hits(targets: np.ndarray, probe_folds: np.ndarray) -> np.ndarray:
        return out_of_fold_labels(design, targets, probe_folds, STRENGTHS) == targets

    plain_folds = assign_folds(hard.scored.split_groups, FOLDS, 0)
    shuffled_hits = probe_hits(np.random.default_rng(0).permutation(labels), plain_folds)
    plain_hits = probe_hits(labels, plain_folds)
    if hard.families is None:
        folds = plain_folds
        hits = plain_hits
    else:
        folds = folds[folds >= 0][balanced]
        hits = probe_hits(labels, folds)

    head = group_shares(hard.scored.correct(), hard.groups)
    probe = group_shares(hits, hard.groups)
    references = _references(probe, dict(zip(hard.groups, labels, strict=True)), ordinary)
    place, needed = place_of(
        worst_group(head.values()), [*probe.values()], references, 100 / len(label_names)
    )
    texts = [rows[column].to_list() for column in ("text", "text_pair") if not rows[column].has_nulls()]
    return Location(
        place=place,
        decided_by="cross-validation" if hard.families is None else "held-out families",
        head=mean_of([*head.values()]),
        head_groups=head,
        probe=mean_of([*probe.values()]),
        probe_groups=probe,
        needed=needed,
        cross_validated=share(plain_hits),
        shuffled=share(shuffled_hits),
        bag_of_words=100 * float(out_of_fold_hits(word_features(*texts), labels, folds).mean()),
    )


def _references(probe: dict[str, Estimate], label_of: dict[str, int], ordinary: Estimate) -> list[Estimate]:
    """Return, for each of the probe's groups, the accuracy that it would match if the encoder were sound.

    A sound encoder serves a label equally well with the cue and without it, so the reference is the label's
    other group. A challenge set has only one group for each label, and is held against `ordinary`.
    """
    references = []
    for name in probe:
        same_label = (probe[other] for other in probe if other != name and label_of[other] == label_of[name])
        references.append(next(same_label, ordinary))
    return references


def place_of(
    head: Estimate, probe: list[Estimate], references: list[Estimate], chance: float
) -> tuple[str, float]:
    """Return the place of the fault, and the accuracy that the probe needs in its weakest group.

    `head` is the model's worst group. `probe` holds a fresh probe's accuracy in each group, and `references`
    what each would match if the encoder were sound. All are in percent. The weakest group is the one with the
    least margin over what it needs.
    """
    floor = chance + ABOVE_CHANCE
    needs = [max(floor, reference.value - SHORTFALL) for reference in references]
    margin, needed = min((group.value - need, need) for group, need in zip(probe, needs, strict=True))
    if margin >= 0:
        return "the head", needed

    # The probe falls short. The encoder is blamed only if the intervals rule out bad luck.
    overall = mean_of(probe)
    sure_shortfall = max(weighted_sum(pair, [1, -1]).low for pair in zip(references, probe, strict=True))
    may_reach_floor = all(group.high >= floor for group in [overall, *probe])
    if sure_shortfall <= SHORTFALL and may_reach_floor:
        return UNDECIDED, needed

    gain_over_head = weighted_sum([worst_group(probe), head], [1, -1])
    if overall.low > chance + CLEAR_GAIN and gain_over_head.low > CLEAR_GAIN:
        return "both", needed
    return "the encoder", needed


def cdre_by_layer(measured: Scored, model: CachedPredictor) -> list[dict[str, float]] | None:
    """Measure how entangled a cue is with the label in each layer's hidden states (CDRE).

    `measured` holds a contrast's rows, whose column `side` says if a row has a label that the cue points at.
    The sample that is taken from them is balanced over label and cue, and has no text in two forms. Each
    layer's `null_p95` is what chance alone could give. Return None if a combination of label and cue is all
    but empty, or if the model may not be asked about enough rows.
    """
    rows = measured.rows.sample(fraction=1, shuffle=True, seed=0)
    rows = rows.unique("split_group", keep="first", maintain_order=True)
    cells = rows.partition_by("side", "cue")
    size = min(MAX_CDRE_ROWS, *map(len, cells))
    if len(cells) < len(CELLS) or size < MIN_CDRE_ROWS or len(CELLS) * size > model.calls_left:
        return None
    rows = rows.group_by("side", "cue", maintain_order=True).head(size)
    layered = CachedPredictor(model.predictor.with_all_layers(), model.store)
    states = score(layered, rows).predictions.states  # [rows, layers, width]
    concept = rows["side"].cast(int).to_numpy()
    shortcut = rows["cue"].cast(int).to_numpy()
    layers: list[dict[str, float]] = []
    for layer in range(states.shape[1]):
        result = cdre(states[:, layer], concept, shortcut)
        layers.append({"layer": layer, "cdre": result.value, "null_p95": result.null_p95})
    return layers
