"""Linear separability, its folds and its solver, checked against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shortcut_probe.probes.separability import (
    assign_folds,
    family_folds,
    linear_separability,
    out_of_fold_labels,
)
from shortcut_probe.probes.softmax import Design, fitted_scores


def blobs(rows, features, classes, distance, seed=0):
    """Correlated, unevenly scaled features, as hidden states are."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(rows) % classes)
    states = rng.normal(size=(rows, features)) + distance * np.eye(features)[labels % features]
    mixing = rng.normal(size=(features, features)) * np.geomspace(1, 0.05, features)[:, None]
    return (states @ mixing * np.geomspace(0.3, 3, features) + 5).astype(np.float32), labels


def converged(C=1.0, standardize=True):
    """Return scikit-learn's probe, set to fit far more tightly than by default."""
    return make_pipeline(
        StandardScaler(with_std=standardize), LogisticRegression(C=C, tol=1e-8, max_iter=50000)
    )


@pytest.mark.parametrize(("classes", "distance"), [(2, 2), (3, 2), (3, 12), (5, 3)])
@pytest.mark.parametrize(("C", "standardize"), [(1.0, True), (0.01, True), (1.0, False)])
def test_all_four_accuracies_are_scikit_learns(classes, distance, C, standardize):
    states, labels = blobs(1500, 24, classes, distance)
    ours = linear_separability(states, labels, C=C, standardize=standardize)
    model = converged(C, standardize)
    folds = PredefinedSplit(assign_folds(np.arange(1500), 5, 0))
    expected = []
    states = states.astype(float)
    for targets in (labels, np.random.default_rng(0).permutation(labels)):
        expected += [
            model.fit(states, targets).score(states, targets),
            np.mean(cross_val_predict(model, states, targets, cv=folds) == targets),
        ]
    found = ours.in_sample, ours.cross_validated, ours.in_sample_control, ours.cross_validated_control
    assert found == pytest.approx(expected, abs=0.003)


@given(st.integers(12, 60), st.integers(2, 80), st.integers(2, 4), st.integers(0, 999))
def test_scores_are_scikit_learns_whatever_the_shape(rows, features, classes, seed):
    states, labels = blobs(rows, features, classes, 1, seed)
    states[:, 0] = 3
    scores = fitted_scores(Design(states), labels, np.ones((1, rows), dtype=bool))[:, 0].T
    ours = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    np.testing.assert_allclose(
        ours, converged().fit(states.astype(float), labels).predict_proba(states), atol=0.01
    )


def test_few_rows_fit_any_labels_but_only_in_sample():
    result = linear_separability(*blobs(100, 200, 2, 0))
    assert min(result.in_sample, result.in_sample_control) == 1
    assert max(result.cross_validated, result.cross_validated_control) < 0.65


def test_a_probe_that_only_learns_the_family_fails_on_held_out_families():
    rng = np.random.default_rng(0)
    families = np.arange(1200) % 30
    states = np.eye(30)[families] + rng.normal(0, 0.03, (1200, 30))
    labels = families % 2
    templates = linear_separability(states, labels, families=families)
    assert templates.cross_validated > 0.99
    assert templates.held_out_family < 0.65
    with_concept = np.column_stack([states, labels])
    assert linear_separability(with_concept, labels, families=families).held_out_family > 0.99


def test_repeated_rows_leak_unless_they_are_grouped():
    states, labels = (np.repeat(part, 4, axis=0) for part in blobs(60, 100, 2, 0))
    assert linear_separability(states, labels).cross_validated > 0.95
    assert linear_separability(states, labels, groups=np.arange(240) // 4).cross_validated < 0.7


def test_family_folds_are_whole_and_balanced():
    families = np.arange(600) % 30
    folds = family_folds(families, families // 15, 5, 0)
    for fold in range(5):
        assert np.bincount(families[folds == fold] // 15).tolist() == [60, 60]
    assert len(set(zip(families, folds, strict=True))) == 30


def test_nested_cross_validation_is_scikit_learns():
    states, labels = blobs(200, 40, 2, 1.5)
    folds = assign_folds(np.arange(200), 5, 0)
    expected = np.empty(200)
    for fold in range(5):
        rest = folds != fold
        search = GridSearchCV(
            converged(), {"logisticregression__C": [0.001, 1.0]}, cv=PredefinedSplit(folds[rest])
        )
        expected[~rest] = search.fit(states[rest].astype(float), labels[rest]).predict(states[~rest])
    assert (out_of_fold_labels(Design(states), labels, folds, [0.001, 1.0]) == expected).all()


@pytest.mark.parametrize(("features", "outlier"), [(64, 30_000), (128, 3000)])
def test_one_huge_value_gives_scikit_learns_accuracy(features, outlier):
    labels = np.arange(400) % 2
    states = np.random.default_rng(0).normal(size=(400, features)).astype(np.float32)
    states[:, 0] += 2 * labels
    states[7, 0] = outlier
    folds = PredefinedSplit(assign_folds(np.arange(400), 5, 0))
    probe = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=5000))
    expected = (cross_val_predict(probe, states.astype(float), labels, cv=folds) == labels).mean()
    assert linear_separability(states, labels).cross_validated == pytest.approx(expected, abs=0.0026)
