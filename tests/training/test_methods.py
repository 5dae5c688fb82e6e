"""The methods beyond the paper's, each against its formula in a plain loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support.training import TEXTS, assert_same_model, plain_loop, row_losses, small_run

from shortcut_probe.probes.entanglement import Cdre
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.methods.cdre import AdaptiveCdre, CdreRegulariser, PoolAdded
from shortcut_probe.training.methods.groupdro import GroupDro
from shortcut_probe.training.methods.logit_offsets import LogitAdjustment, ProductOfExperts, cue_expert
from shortcut_probe.training.run import Examples

CDRE_SETTINGS = {
    "weight": 0.5,
    "warmup_steps": 0,
    "refit_every": 2,
    "design": "crossed",
    "C": 1.0,
    "standardize": True,
}


def test_groupdro_minimises_the_q_weighted_group_losses(tiny_model, tmp_path):
    run = small_run(tiny_model("llama"), tmp_path)
    method = GroupDro(run, step_size=2.0)
    groups = 2 * run.train.labels + run.train.attributes
    names = np.unique(groups)
    q = torch.full((len(names),), 1 / len(names))

    def loss(logits, rows):
        nonlocal q
        losses = row_losses(logits, rows)
        memberships = [groups[rows] == name for name in names]
        means = torch.stack([losses[is_member].sum() / max(is_member.sum(), 1) for is_member in memberships])
        total = q @ means
        q = q * torch.exp(2.0 * means.detach())
        q = q / q.sum()
        return total

    plain = plain_loop(tiny_model("llama"), run, loss, method.steps())
    assert_same_model(train(method)[0], plain, run)
    torch.testing.assert_close(method.state["log_q"].softmax(0), q, atol=1e-3, rtol=0)
    assert q.max() > 2 * q.min()


def test_groupdro_samples_the_groups_that_exist_equally(tiny_model, tmp_path):
    labels = np.arange(3000) % 2
    cues = np.where(np.arange(3000) < 10, 1, labels)  # five rows in one group, and none in another
    run = replace(small_run(tiny_model("llama"), tmp_path), train=Examples([], labels, cues))
    steps = GroupDro(run, 0.01).steps()
    rows = np.concatenate([batch for step in steps for batch in step])
    assert len(steps) == len(Method(run).steps())
    np.testing.assert_allclose(
        np.bincount((2 * labels + cues)[rows]) / 6000, [1 / 3, 1 / 3, 0, 1 / 3], atol=0.02
    )


def test_the_cues_expert_is_a_class_balanced_fit_to_the_other_folds():
    """A logistic regression on the one-hot cue, with almost no penalty, gives the same as counting."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 600, p=[0.6, 0.3, 0.1])
    cues = np.where(rng.random(600) < 0.6, labels, rng.integers(3, size=600)) - 1  # a cue's value may be -1
    fold_of = np.arange(600) % 5
    one_hot = np.eye(3)[cues]
    ours = cue_expert(labels, cues, fold_of, clip=1e-9)
    for fold in range(5):
        held = fold_of == fold
        model = LogisticRegression(C=1e6, class_weight="balanced", tol=1e-9).fit(
            one_hot[~held], labels[~held]
        )
        np.testing.assert_allclose(ours[held], model.predict_proba(one_hot[held]), atol=1e-3)


def test_the_expert_is_clipped_and_knows_nothing_of_a_value_seen_once():
    labels = np.arange(20) % 2
    cues = np.where(np.arange(20) == 0, 7, labels)  # the first row has a value of its own
    expert = cue_expert(labels, cues, fold_of=np.arange(20) % 5, clip=0.05)
    np.testing.assert_allclose(expert[:3], [[0.5, 0.5], [0.05, 0.95], [0.95, 0.05]])


def test_the_product_is_trained_and_the_model_alone_predicts(tiny_model, tmp_path):
    run = small_run(tiny_model("bert"), tmp_path)
    method = ProductOfExperts(run, 0.01)

    def loss(logits, rows):
        product = logits.softmax(1) * torch.tensor(method.expert[rows]).float()
        return -(product / product.sum(1, keepdim=True)).log()[range(len(rows)), rows % 2].mean()

    assert_same_model(train(method)[0], plain_loop(tiny_model("bert"), run, loss), run)


def test_logit_adjustment_adds_the_cues_counted_odds_in_training_alone(tiny_model, tmp_path):
    """At a strength of 2, the oracle multiplies the probabilities by (P(label | cue) / P(label)) squared."""
    run = small_run(tiny_model("bert"), tmp_path)
    labels = run.train.labels
    cues = np.where(np.arange(len(labels)) % 5, labels, 0)
    run = replace(run, train=replace(run.train, attributes=cues))
    prior = np.bincount(labels) / len(labels)
    chances = np.array(
        [(np.bincount(labels[cues == c], minlength=2) + prior) / (sum(cues == c) + 1) for c in cues]
    )

    def loss(logits, rows):
        product = logits.softmax(1) * torch.tensor(chances[rows] / prior).float() ** 2
        return -(product / product.sum(1, keepdim=True)).log()[range(len(rows)), labels[rows]].mean()

    assert_same_model(train(LogitAdjustment(run, 2))[0], plain_loop(tiny_model("bert"), run, loss), run)


def test_the_control_is_the_baseline_on_both_sets_of_rows(tiny_model, tmp_path):
    run = small_run(tiny_model("gpt2"), tmp_path)
    pool = run.pools["crossed"]
    both = replace(run, train=Examples([*run.train.tokens, *pool.tokens], np.tile(run.train.labels, 2)))
    classifier, history = train(PoolAdded(run))
    assert_same_model(classifier, train(Method(both))[0], run)
    assert len(history) == 2 * np.ceil(2 * len(TEXTS) / 10)


@pytest.mark.parametrize("switches", [[0, 0, 0], [1, 1, 1], [0, 1, 0]])
def test_the_adaptive_penalty_acts_only_while_cdre_is_above_its_null(
    tiny_model, tmp_path, monkeypatch, switches
):
    """Each of the three refits is made to measure a CDRE of 0.1 or 0.3, against a null of 0.2."""
    run = small_run(tiny_model("gpt2"), tmp_path)
    values = iter(switches)
    monkeypatch.setattr(
        "shortcut_probe.training.methods.cdre.cdre",
        lambda *_, **__: Cdre(0.1 + 0.2 * next(values), np.full(20, 0.2), 1, 1, np.empty(0)),
    )
    method = AdaptiveCdre(run, **CDRE_SETTINGS)
    classifier, history = train(method)
    assert [penalty > 0 for _, penalty, _ in history] == np.repeat(switches, 2).tolist()
    assert method.facts() == {"penalty_on": np.mean(switches)}
    if len(set(switches)) == 1:
        equivalent = CdreRegulariser(run, **CDRE_SETTINGS) if switches[0] else Method(run)
        assert_same_model(classifier, train(equivalent)[0], run)


@pytest.mark.parametrize("is_entangled", [False, True])
def test_the_switch_follows_planted_entanglement(tiny_model, tmp_path, is_entangled):
    """The states hold the concept and the shortcut along nearly the same direction, or at right angles."""
    targets = np.array([np.arange(400) % 2, np.arange(400) // 2 % 2])
    directions = np.array([[1, 0], [1, 0.2] if is_entangled else [0, 1]]) @ np.eye(2, 30)
    states = 2 * targets.T @ directions + np.random.default_rng(0).normal(size=(400, 30))
    method = AdaptiveCdre(small_run(tiny_model("gpt2"), tmp_path), **CDRE_SETTINGS)
    assert method.should_penalise(states, targets) == is_entangled
