"""The CDRE regulariser, against scipy's correlation and scikit-learn's probes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support.training import small_run

from shortcut_probe.training.loop import LOSS_COLUMNS, train
from shortcut_probe.training.method import Method
from shortcut_probe.training.methods.cdre import CdreRegulariser, squared_correlation

TASK_LOSS = LOSS_COLUMNS.index("task_loss")
PENALTY = LOSS_COLUMNS.index("penalty")


def regulariser(run, weight=0.1, warmup_steps=0, refit_every=100):
    return CdreRegulariser(run, weight, warmup_steps, refit_every, design="crossed", C=1.0, standardize=True)


@given(st.integers(3, 40), st.integers(0, 999))
def test_the_penalty_is_pearsons_r_squared(rows, seed):
    rng = np.random.default_rng(seed)
    states = rng.normal(3, 1, (rows, 8))
    directions = rng.normal(size=(2, 8))
    ours = squared_correlation(torch.tensor(states), torch.tensor(directions))
    assert ours.item() == pytest.approx(pearsonr(*(directions @ states.T)).statistic ** 2, abs=1e-8)


def test_its_gradient_lowers_its_own_penalty(tiny_model, tmp_path):
    run = small_run(tiny_model("llama"), tmp_path)
    classifier = run.new_classifier()
    method = regulariser(run)
    method.before_step(0, classifier)
    assert not method.state["directions"].requires_grad
    # With much larger steps the penalty soon reaches zero, where rounding noise moves it up and down.
    optimizer = torch.optim.SGD(classifier.parameters(), lr=1e-4)
    penalties = []
    for _ in range(30):
        penalty = method.penalty(classifier(run.train.tokens, "last").states)
        penalties.append(penalty.item())
        penalty.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert penalties == sorted(penalties, reverse=True)
    assert penalties[-1] < penalties[0] / 2


def test_the_loop_logs_the_penalty_of_each_batch_on_scikit_learns_directions(tiny_model, tmp_path):
    run = small_run(tiny_model("gpt2"), tmp_path)
    classifier = run.new_classifier()
    pool = run.pools["crossed"]

    def last_layer(examples):
        _, states = classifier.predict(examples.tokens, "last")
        return states[:, 0].astype(float)

    scaler = StandardScaler()
    pool_states = scaler.fit_transform(last_layer(pool))
    train_states = scaler.transform(last_layer(run.train))
    concept, shortcut = (
        LogisticRegression(tol=1e-8).fit(pool_states, target).decision_function(train_states)
        for target in (pool.labels, pool.attributes)
    )
    first_step = run.schedule.plan(len(train_states), run.seed)[0]
    expected = [pearsonr(concept[batch], shortcut[batch]).statistic ** 2 for batch in first_step]
    _, history = train(regulariser(run))
    assert history[0][PENALTY] == pytest.approx(0.1 * np.mean(expected), rel=1e-3)


def test_it_is_the_baseline_until_the_warm_up_ends(tiny_model, tmp_path):
    run = small_run(tiny_model("gpt2", resid_pdrop=0.2), tmp_path)
    baseline = np.array(train(Method(run))[1])
    regularised = np.array(train(regulariser(run, warmup_steps=3))[1])
    np.testing.assert_allclose(regularised[:3], baseline[:3], atol=1e-6)
    assert (regularised[3:, PENALTY] > 0).all()
    assert regularised[4, TASK_LOSS] != baseline[4, TASK_LOSS]


def test_directions_are_refitted_on_schedule(tiny_model, tmp_path):
    method = regulariser(small_run(tiny_model("gpt2"), tmp_path), warmup_steps=1, refit_every=2)
    seen = []
    train(method, lambda *_: seen.append(method.state.get("directions")))
    assert [step for step in range(6) if seen[step + 1] is not seen[step]] == [1, 3, 5]
