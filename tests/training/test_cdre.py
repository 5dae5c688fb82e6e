import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support.training import small_run

from shortcut_probe.training.cdre import CdreRegulariser, squared_correlation
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method


def regulariser(run, weight=0.1, warmup_steps=0, refit_every=100):
    return CdreRegulariser(run, weight, warmup_steps, refit_every, "crossed", 1.0, True)


@given(st.integers(3, 40), st.integers(0, 999))
def test_the_penalty_is_pearsons_r_squared(rows, seed):
    rng = np.random.default_rng(seed)
    states, directions = rng.normal(3, 1, (rows, 8)), rng.normal(size=(2, 8))
    ours = squared_correlation(torch.tensor(states), torch.tensor(directions))
    assert ours.item() == pytest.approx(pearsonr(*(directions @ states.T)).statistic ** 2, abs=1e-8)


def test_its_gradient_lowers_its_own_penalty(tiny_model, tmp_path):
    run = small_run(tiny_model("llama"), tmp_path)
    classifier, method = run.new_classifier(), regulariser(run)
    method.before_step(0, classifier)
    assert not method.state["directions"].requires_grad
    optimizer, penalties = torch.optim.SGD(classifier.parameters(), lr=0.002), []
    for _ in range(3):
        penalty = method.penalty(classifier(run.train.tokens, "last").states)
        penalties.append(penalty.item())
        penalty.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert penalties == sorted(penalties, reverse=True)
    assert penalties[-1] < penalties[0] / 2


def test_the_loop_logs_the_penalty_of_each_batch_on_scikit_learns_directions(tiny_model, tmp_path):
    run = small_run(tiny_model("gpt2"), tmp_path)
    classifier, pool = run.new_classifier(), run.pools["crossed"]
    pooled, states = (
        classifier.predict(rows.tokens, "last")[1][:, 0].astype(float) for rows in (pool, run.train)
    )
    scaler = StandardScaler().fit(pooled)
    probes = [
        LogisticRegression(tol=1e-8).fit(scaler.transform(pooled), y) for y in (pool.labels, pool.attributes)
    ]
    expected = [
        pearsonr(*(probe.decision_function(scaler.transform(states[batch])) for probe in probes)).statistic
        ** 2
        for batch in run.schedule.plan(len(states), run.seed)[0]
    ]
    assert train(regulariser(run))[1][0][1] == pytest.approx(0.1 * np.mean(expected), rel=1e-3)


def test_it_is_the_baseline_until_the_warm_up_ends(tiny_model, tmp_path):
    run = small_run(tiny_model("gpt2", resid_pdrop=0.2), tmp_path)
    baseline, regularised = (np.array(train(m)[1]) for m in (Method(run), regulariser(run, warmup_steps=3)))
    np.testing.assert_allclose(regularised[:3], baseline[:3], atol=1e-6)
    assert (regularised[3:, 1] > 0).all()
    assert regularised[4, 0] != baseline[4, 0]


def test_directions_are_refitted_on_schedule(tiny_model, tmp_path):
    method = regulariser(small_run(tiny_model("gpt2"), tmp_path), warmup_steps=1, refit_every=2)
    seen = []
    train(method, lambda *_: seen.append(method.state.get("directions")))
    assert [step for step in range(6) if seen[step + 1] is not seen[step]] == [1, 3, 5]
