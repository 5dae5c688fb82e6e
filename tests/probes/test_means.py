"""The cosine between the differences of means, on planted geometry."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortcut_probe import cdre, mean_cosine


def planted(cosine, cue_strength, rows=200, features=384, label_strength=3, seed=0):
    """Return noise plus a label and a cue, each of -1 or 1, along two directions with this cosine."""
    rng = np.random.default_rng(seed)
    along_label, across = np.linalg.qr(rng.normal(size=(features, 2)))[0].T
    along_cue = cosine * along_label + np.sqrt(1 - cosine**2) * across
    label = np.tile([-1, 1], rows // 2)
    cue = np.repeat([-1, 1], rows // 2)
    signal = label_strength * np.outer(label, along_label) + cue_strength * np.outer(cue, along_cue)
    return signal + rng.normal(size=(rows, features)), label, cue


@pytest.mark.parametrize("cue_strength", [1, 3, 10, 30])
@pytest.mark.parametrize("truth", [-0.5, 0, 0.5, 0.9])
def test_it_is_near_the_true_cosine_for_weak_and_strong_cues(truth, cue_strength):
    estimates = np.array([mean_cosine(*planted(truth, cue_strength, seed=seed)) for seed in range(20)])
    assert estimates.mean() == pytest.approx(truth, abs=0.05)
    assert np.sqrt(np.mean((estimates - truth) ** 2)) < 0.1


def test_cdre_misses_the_cosine_of_a_strong_cue():
    states, label, cue = planted(0.9, 30)
    assert cdre(states, label, cue).value < 0.15


def test_the_closed_form_is_the_mean_over_every_way_of_halving_the_rows():
    states, label, cue = planted(0.5, 3, rows=16, features=5)
    cells = [np.flatnonzero((label == one) & (cue == other)) for one, other in product((-1, 1), repeat=2)]

    def differences(rows):
        return np.stack([states[rows].T @ target[rows] for target in (label, cue)])

    products = np.zeros((2, 2))
    for halves in product(*(combinations(cell, 2) for cell in cells)):
        first = np.concatenate(halves)
        products += differences(first) @ differences(np.setdiff1d(np.arange(16), first)).T
    expected = products[0, 1] / np.sqrt(products[0, 0] * products[1, 1])
    assert mean_cosine(states, label, cue, standardize=False) == pytest.approx(expected)


@pytest.mark.parametrize("strengths", [{"cue_strength": 0}, {"cue_strength": 3, "label_strength": 0}])
def test_a_variable_that_does_not_move_the_states_has_no_cosine(strengths):
    estimates = [mean_cosine(*planted(0.9, seed=seed, **strengths)) for seed in range(100)]
    assert np.isnan(estimates).mean() >= 0.9


def test_constant_states_have_no_cosine():
    _, label, cue = planted(0, 1)
    assert np.isnan(mean_cosine(np.full((200, 8), 0.1), label, cue))


def test_a_cue_that_goes_with_the_label_in_the_rows_is_not_taken_for_entangled():
    states, label, cue = planted(0, 3, rows=2000)
    is_kept = (label == cue) | (np.arange(2000) % 20 < 2)
    assert mean_cosine(states[is_kept], label[is_kept], cue[is_kept]) == pytest.approx(0, abs=0.05)


def test_two_forms_of_a_sentence_share_their_noise_which_groups_allow_for():
    rng = np.random.default_rng(0)
    sentences = np.tile(np.arange(100), 2)
    label = sentences % 2
    cue = np.repeat([0, 1], 100)
    along_cue = 0.8 * np.eye(384)[0] + 0.6 * np.eye(384)[1]
    noise = rng.normal(size=(100, 384))[sentences] + 0.05 * rng.normal(size=(200, 384))
    states = noise + 6 * np.outer(label, np.eye(384)[0]) + 0.5 * np.outer(cue, along_cue)
    assert mean_cosine(states, label, cue, groups=sentences) == pytest.approx(0.8, abs=0.05)
    assert np.isnan(mean_cosine(states, label, cue))  # as separate rows, they seem to be mostly noise


@given(st.integers(0, 1000))
def test_the_units_of_the_features_and_the_order_of_the_rows_do_not_matter(seed):
    states, label, cue = planted(0.5, 3, rows=40, features=12, seed=seed)
    rng = np.random.default_rng(seed)
    rescaled = states * 10 ** rng.uniform(-3, 3, 12) + rng.normal(size=12)
    order = rng.permutation(40)
    expected = mean_cosine(states, label, cue)
    assert mean_cosine(rescaled[order], label[order], cue[order]) == pytest.approx(expected)
    assert mean_cosine(states, np.where(label > 0, "a", "b"), cue) == pytest.approx(-expected)


def test_rows_that_never_conflict_are_refused():
    states, label, _ = planted(0, 1)
    with pytest.raises(ValueError, match="four combinations"):
        mean_cosine(states, label, label)
