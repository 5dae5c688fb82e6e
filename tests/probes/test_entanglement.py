"""CDRE and its solver, checked against planted angles and against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from shortcut_probe.probes.entanglement import (
    Cdre,
    cdre,
    chance_limit,
    deep_layers,
    layer_metrics,
    probe_split,
)
from shortcut_probe.probes.logistic import fit_probes


def planted(rows, features, degrees, seed=0, strength=1.0):
    """Gaussian states whose label and shortcut are each the side of a hyperplane, at a known angle."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(rows, features))
    basis = np.linalg.qr(rng.normal(size=(features, 2)))[0].T
    angle = np.radians(degrees)
    directions = basis[0], np.cos(angle) * basis[0] + np.sin(angle) * basis[1]
    concept, shortcut = (states @ d + rng.logistic(size=rows) / (4 * strength) > 0 for d in directions)
    return states, concept.astype(int), shortcut.astype(int)


def converged(features, target, C=1.0):
    """Return scikit-learn's probe, fitted far more tightly than by default."""
    return LogisticRegression(C=C, tol=1e-9, max_iter=20000).fit(features, target)


@pytest.mark.parametrize("degrees", [90, 60, 30, 150])
def test_cdre_is_the_cosine_of_a_planted_angle(degrees):
    states, concept, shortcut = planted(1500, 6, degrees, strength=2)
    value = cdre(states, concept, shortcut, permutations=1).value
    assert value == pytest.approx(abs(np.cos(np.radians(degrees))), abs=0.05)


@pytest.mark.parametrize(("rows", "features"), [(100, 768), (500, 64), (40, 32)])
@pytest.mark.parametrize(("C", "standardize"), [(1.0, True), (0.01, True), (1.0, False)])
def test_cdre_and_accuracies_match_scikit_learn(rows, features, C, standardize):
    states, concept, shortcut = planted(rows, features, 60)
    states = states * np.geomspace(0.2, 20, features) + 5  # real states have outlying dimensions
    result = cdre(states, concept, shortcut, C=C, standardize=standardize)

    fitted, held_out = probe_split(concept, shortcut, 0.2, 0)
    scaled = StandardScaler(with_std=standardize).fit(states[fitted]).transform(states)
    first, second = (converged(scaled[fitted], target[fitted], C) for target in (concept, shortcut))
    a = first.coef_[0]
    b = second.coef_[0]
    assert result.value == pytest.approx(abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b), abs=2e-4)
    assert result.concept_accuracy == first.score(scaled[held_out], concept[held_out])
    assert result.shortcut_accuracy == second.score(scaled[held_out], shortcut[held_out])


@given(st.integers(4, 40), st.integers(1, 60), st.sampled_from([0.01, 1.0, 100.0]), st.integers(0, 999))
def test_probes_are_at_the_optimum_whatever_the_shape(rows, features, C, seed):
    """At the optimum the gradient is 0: the weights are -C X'(p - y), and the errors p - y sum to 0."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(rows, features))
    states[1] = states[0]  # a repeated row
    states[:, 0] = 3.0  # a constant feature
    targets = np.array([rng.permutation(np.arange(rows) % 2), np.arange(rows) < 1]).astype(int)
    probes = fit_probes(states, targets, C)
    scaled = StandardScaler().fit_transform(states)
    errors = 1 / (1 + np.exp(-(probes.weights @ scaled.T + probes.intercepts[:, None]))) - targets
    np.testing.assert_allclose(probes.weights, -C * errors @ scaled, atol=1e-3)
    np.testing.assert_allclose(errors.sum(1), 0, atol=1e-4)


def test_directions_act_on_unscaled_states():
    states, concept, _ = planted(200, 8, 90)
    states = states * np.arange(1, 9) + 3
    probes = fit_probes(states, concept[None])
    scaled = StandardScaler().fit_transform(states)
    scores = converged(scaled, concept).decision_function(scaled)
    assert np.corrcoef(states @ probes.directions[0], scores)[0, 1] == pytest.approx(1, abs=1e-6)


def test_null_is_passed_by_entangled_states_only():
    rng = np.random.default_rng(0)
    concept = np.arange(200) % 2
    shortcut = np.arange(200) // 2 % 2
    apart = rng.normal(size=(200, 100))
    shared = apart.copy()
    apart[:, :10] += 2 * concept[:, None]
    apart[:, 10:20] += 2 * shortcut[:, None]
    # Most of the concept's features also carry the shortcut, with the same sign.
    shared[:, :40] += 2 * concept[:, None]
    shared[:, 5:45] += 2 * shortcut[:, None]
    low, high = (cdre(states, concept, shortcut, permutations=50) for states in (apart, shared))
    assert low.value < np.quantile(low.null, 0.95)
    assert high.value > high.null.max()


def test_null_keeps_the_shortcuts_relation_to_the_label():
    states, concept, _ = planted(100, 30, 90)
    shortcut = concept.copy()
    for value in (0, 1):
        shortcut[np.flatnonzero(concept == value)[:2]] = 1 - value
    unrelated = np.arange(len(concept)) % 2
    assert cdre(states, concept, shortcut).null.min() > cdre(states, concept, unrelated).null.max()


def test_constant_states_have_no_entanglement():
    assert cdre(np.ones((40, 8)), np.arange(40) % 2, np.arange(40) // 20).value == 0


def test_split_is_stratified_and_fixed():
    concept = np.arange(100) % 2
    shortcut = np.arange(100) // 50
    fitted, held_out = probe_split(concept, shortcut, 0.2, 0)
    assert sorted([*fitted, *held_out]) == list(range(100))
    assert np.bincount((2 * concept + shortcut)[held_out]).tolist() == [5, 5, 5, 5]
    assert held_out.tolist() == probe_split(concept, shortcut, 0.2, 0)[1].tolist()


def test_unusable_arrays_are_refused():
    with pytest.raises(ValueError, match="both class"):
        fit_probes(np.eye(4), np.ones((1, 4), dtype=int))
    with pytest.raises(ValueError, match="NaN"):
        fit_probes(np.full((2, 2), np.nan), np.array([[0, 1]]))


@pytest.mark.parametrize(
    ("layers", "deep"), [(6, [5, 6]), (16, range(11, 17)), (26, range(18, 27)), (1, [1])]
)
def test_deep_is_the_last_third(layers, deep):
    assert list(deep_layers(layers + 1, 1 / 3)) == list(deep)


def test_deep_null_is_the_null_of_the_mean():
    nulls = [[9, 9], [9, 9], [0, 1], [1, 0]]
    layers = [Cdre(index, np.array(null), 1, 1, np.empty(0)) for index, null in enumerate(nulls)]
    deep = {metric: value for layer, metric, value in layer_metrics(layers, 2 / 3) if layer is None}
    assert (deep["cdre"], deep["null_p95"]) == (2.5, 0.5)


@pytest.mark.parametrize("permutations", [19, 20, 30, 100])
def test_chance_exceeds_the_null_at_most_one_time_in_twenty(permutations):
    """With nothing to find, the measured value is just one more shuffle, so each rank is as likely."""
    values = np.arange(permutations + 1.0)
    exceeded = [value > chance_limit(np.delete(values, rank)) for rank, value in enumerate(values)]
    assert sum(exceeded) == len(values) // 20
