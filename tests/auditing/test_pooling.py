"""A shortcut of several words that only production's text shows to belong together."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from support.subjects import FOOD_WORDS, SPORT_WORDS, bag_of_words, notes

from shortcut_probe import audit
from shortcut_probe.auditing.policy.doubts import questions
from shortcut_probe.stats import Estimate

WORDS = ["kettle", "harbour", "violin", "ladder"]


def with_words(agreement, seed):
    """Return rows in which having one of WORDS agrees with the label 1 this often."""
    rows = notes(500, 0.5, seed)
    rng = np.random.default_rng(seed)
    has = (rows["label"] == "1").to_numpy() == (rng.random(500) < agreement)
    things = np.where(has, rng.choice(WORDS, 500), rng.choice([*SPORT_WORDS, *FOOD_WORDS], 500))
    return rows.select("label", text="the " + pl.Series(things) + " and " + pl.col("text"))


@pytest.fixture(scope="module")
def broken(shallow_encoder):
    """Return the shortcuts whose link has broken, for a model that learned WORDS and meets fair text."""
    train = with_words(0.9, 0)
    data = with_words(0.9, 1)
    fair = with_words(0.5, 2)
    result = audit(bag_of_words(train), data, train=train, unlabelled=fair["text"])
    return [cue for cue in result.shortcuts if cue.breaks_in_production]


def test_unrelated_words_whose_link_has_broken_are_one_cue_and_no_honest_word_joins_them(broken):
    (cue,) = broken
    assert {*cue.terms} <= {*WORDS} and len(cue.terms) >= 3


def test_a_broken_link_that_the_model_may_follow_is_a_question_though_it_costs_little(broken):
    cue = replace(broken[0], status="for review", gap=Estimate(14, 4, 25, 800), cost=Estimate(3, 1, 6, 800))
    assert cue.is_question
    assert not replace(cue, evidence=replace(cue.evidence, in_production="unsettled")).is_question


@pytest.mark.parametrize(("low", "asks"), [(8, 1), (2, 0)])
def test_a_stray_whose_link_holds_is_asked_about_if_it_would_else_have_failed(broken, low, asks):
    evidence = replace(broken[0].evidence, stray=0.9, in_production="holds", link_breaks=False)
    cue = replace(broken[0], status="for review", gap=Estimate(12, low, 16, 800), evidence=evidence)
    asked = questions([cue])
    assert len(asked) == asks
    assert all("in production too" in question for question in asked)
