"""The methods beyond the paper's, each against its formula in a plain loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support.training import TEXTS, assert_same_model, plain_loop, small_run
from torch.nn.functional import cross_entropy

from shortcut_probe.probes.entanglement import Cdre
from shortcut_probe.training.adaptive_cdre import AdaptiveCdre
from shortcut_probe.training.cdre import CdreRegulariser
from shortcut_probe.training.groupdro import GroupDro
from shortcut_probe.training.logit_adjustment import LogitAdjustment
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.poe import ProductOfExperts, cue_expert
from shortcut_probe.training.pooled import PoolAdded
from shortcut_probe.training.run import Examples

CDRE = (0.5, 0, 2, "crossed", 1.0, True)


def test_groupdro_minimises_the_q_weighted_group_losses(tiny_model, tmp_path):
    run = small_run(tiny_model("llama"), tmp_path)
    method, groups = GroupDro(run, step_size=2.0), 2 * run.train.labels + run.train.attributes
    names = np.unique(groups)
    q = torch.full((len(names),), 1 / len(names))

    def loss(logits, rows):
        nonlocal q
        each = cross_entropy(logits, torch.tensor(rows % 2), reduction="none")
        means = torch.stack(
            [each[groups[rows] == name].sum() / max((groups[rows] == name).sum(), 1) for name in names]
        )
        total, q = q @ means, q * torch.exp(2.0 * means.detach())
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
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 600, p=[0.6, 0.3, 0.1])
    cues, fold_of = np.where(rng.random(600) < 0.6, labels, rng.integers(3, size=600)) - 1, np.arange(600) % 5
    one_hot, ours = np.eye(3)[cues], cue_expert(labels, cues, fold_of, 1e-9)
    for fold in range(5):
        held = fold_of == fold
        model = LogisticRegression(C=1e6, class_weight="balanced", tol=1e-9).fit(
            one_hot[~held], labels[~held]
        )
        np.testing.assert_allclose(ours[held], model.predict_proba(one_hot[held]), atol=1e-3)


def test_the_expert_is_clipped_and_knows_nothing_of_a_value_seen_once():
    labels = np.arange(20) % 2
    expert = cue_expert(labels, np.where(np.arange(20) == 0, 7, labels), np.arange(20) % 5, 0.05)
    np.testing.assert_allclose(expert[:3], [[0.5, 0.5], [0.05, 0.95], [0.95, 0.05]])


def test_the_product_is_trained_and_the_model_alone_predicts(tiny_model, tmp_path):
    run = small_run(tiny_model("bert"), tmp_path)
    method = ProductOfExperts(run, 0.01)

    def loss(logits, rows):
        product = logits.softmax(1) * torch.tensor(method.expert[rows]).float()
        return -(product / product.sum(1, keepdim=True)).log()[range(len(rows)), rows % 2].mean()

    assert_same_model(train(method)[0], plain_loop(tiny_model("bert"), run, loss), run)


def test_logit_adjustment_adds_the_cues_counted_odds_in_training_alone(tiny_model, tmp_path):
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
    run, values = small_run(tiny_model("gpt2"), tmp_path), iter(switches)
    monkeypatch.setattr(
        "shortcut_probe.training.adaptive_cdre.cdre",
        lambda *_, **__: Cdre(0.1 + 0.2 * next(values), np.full(20, 0.2), 1, 1, np.empty(0)),
    )
    method = AdaptiveCdre(run, *CDRE)
    classifier, history = train(method)
    assert [penalty > 0 for _, penalty, _ in history] == np.repeat(switches, 2).tolist()
    assert method.facts() == {"penalty_on": np.mean(switches)}
    if len(set(switches)) == 1:
        assert_same_model(
            classifier, train(CdreRegulariser(run, *CDRE) if switches[0] else Method(run))[0], run
        )


@pytest.mark.parametrize("is_entangled", [False, True])
def test_the_switch_follows_planted_entanglement(tiny_model, tmp_path, is_entangled):
    targets = np.array([np.arange(400) % 2, np.arange(400) // 2 % 2])
    directions = np.array([[1, 0], [1, 0.2] if is_entangled else [0, 1]]) @ np.eye(2, 30)
    states = 2 * targets.T @ directions + np.random.default_rng(0).normal(size=(400, 30))
    method = AdaptiveCdre(small_run(tiny_model("gpt2"), tmp_path), *CDRE)
    assert method.is_wanted(states, targets) == is_entangled
