"""Head repairs on planted states."""

import numpy as np
import polars as pl
import pytest

from shortcut_probe.effects.scored import Scored
from shortcut_probe.models.predictor import Predictions
from shortcut_probe.pipeline.measures.separability import refit_curve, split_challenge_rows
from shortcut_probe.stats import worst_group_accuracy
from shortcut_probe.training.methods.leace import ErasedRefit, erasing_projection


def planted(rows, agreement, seed=0):
    """The label is in feature 0, weakly; the cue is in feature 1, strongly; all are then mixed."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 2
    cues = np.where(np.arange(rows) // 2 % 100 < 100 * agreement, labels, 1 - labels)
    features = rng.normal(size=(rows, 6)) + np.column_stack([3 * labels - 1.5, 8 * cues, np.zeros((rows, 4))])
    return features @ np.random.default_rng(9).normal(size=(6, 6)), labels, cues, 2 * labels + cues


def test_erasure_leaves_each_value_of_the_cue_the_same_mean():
    features, _, cues, groups = planted(400, 0.5)
    erased = features @ erasing_projection(features, cues, groups)
    np.testing.assert_allclose(erased[cues == 0].mean(0), erased[cues == 1].mean(0), atol=1e-9)
    assert np.linalg.matrix_rank(erased, 1e-6) == 5


@pytest.mark.parametrize("has_bias", [True, False])
def test_on_biased_rows_it_erases_the_cue_and_keeps_the_label(has_bias):
    features, labels, cues, groups = planted(4000, 0.95)
    (head,) = ErasedRefit(features, labels, groups, cues, has_bias).fit((1.0,))
    features, labels, cues, groups = planted(2000, 0.5, seed=1)
    assert worst_group_accuracy(head.predict(features) == labels, groups)[0] > 0.85
    assert has_bias or not head.bias.any()


def test_the_worst_group_decides_and_the_mean_breaks_ties():
    groups = np.repeat(["a", "b"], 4)
    even, lopsided, better = (np.array([*map(int, marks)]) for marks in ("11001100", "11111000", "11101100"))
    assert (
        worst_group_accuracy(lopsided, groups)
        < worst_group_accuracy(even, groups)
        < worst_group_accuracy(better, groups)
        == (0.5, 0.625)
    )


def nli(rows, is_challenge, by_template=False):
    """Ordinary rows have their class in features 0 to 2. The own head calls every challenge row class 0."""
    rng = np.random.default_rng(rows)
    families = np.arange(rows) % 12
    classes = families % (2 if is_challenge else 3)
    states = rng.normal(0, 0.2, (rows, 16))
    states[np.arange(rows), 0 if is_challenge else classes] += 1
    if is_challenge:
        states[np.arange(rows), 4 + (families if by_template else classes)] += 2
    allowed = np.eye(3, dtype=bool)[classes] | (is_challenge & (classes[:, None] == 1) & (np.arange(3) > 0))
    table = pl.DataFrame({"label": classes.astype(str), "split_group": np.arange(rows) // 2 + 1})
    return Scored(table, allowed, Predictions(states[:, :3], np.zeros(rows, bool), states, states)), families


@pytest.mark.parametrize("by_template", [False, True])
def test_unseen_subcases_tell_a_rule_from_memorised_templates(by_template):
    challenge, families = nli(1200, True, by_template)
    ordinary, _ = nli(600, False)
    own, refitted = refit_curve(challenge, ordinary, families, [5000, 128], seed=0)
    assert (own["labels"], refitted["labels"]) == (0, 128)
    assert own["challenge"] == pytest.approx(0.5, abs=0.02)
    assert min(refitted["challenge"], refitted["ordinary"]) > 0.95
    assert refitted["unseen"] < 0.75 if by_template else refitted["unseen"] > 0.95


def test_no_scored_row_shares_a_premise_with_a_fitted_one():
    challenge, families = nli(1200, True)
    parts = split_challenge_rows(challenge, families, 3)
    assert not set(challenge.split_groups[parts["fitted"]]) & set(
        challenge.split_groups[parts["challenge"] | parts["unseen"]]
    )
    assert not set(families[parts["fitted"]]) & set(families[parts["unseen"]])
