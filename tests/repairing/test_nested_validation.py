"""The choice among steps, and its score, on made-up answers whose true accuracy is known."""

from functools import cache

import numpy as np
import pytest

from shortcut_probe.repairing.adapting.figures import Adaptation
from shortcut_probe.repairing.adapting.nested import NestedValidation, choose
from shortcut_probe.stats import Estimate

ROWS = 60
FOLDS = np.arange(ROWS) % 3


def validation(accuracies, seed):
    """Each step is right on a random share of the rows. A fit is always right on the rows that it saw."""
    rng = np.random.default_rng(seed)
    is_right = {step: rng.random(ROWS) < accuracy for step, accuracy in accuracies.items()}

    @cache
    def correct(step, folds):
        return (is_right[step] | np.isin(FOLDS, folds)).astype(float)

    return NestedValidation([*accuracies], correct, FOLDS, np.ones(ROWS))


def test_among_many_steps_that_only_guess_the_nested_score_is_chance_and_the_best_score_is_not():
    runs = [validation(dict.fromkeys(map(str, range(20)), 0.5), seed) for seed in range(200)]
    assert np.mean([run.of_choice().mean() for run in runs]) == pytest.approx(0.5, abs=0.015)
    assert np.mean([run.out_of_fold(run.choice()).mean() for run in runs]) > 0.55
    assert np.mean([run.with_half_the_labels("0").mean() for run in runs]) == pytest.approx(0.5, abs=0.015)


def test_a_step_that_is_clearly_better_is_chosen_and_gets_its_own_score():
    runs = [validation({"first": 0.5, "second": 0.9}, seed) for seed in range(100)]
    assert {run.choice() for run in runs} == {"second"}
    assert np.mean([run.of_choice().mean() for run in runs]) == pytest.approx(0.9, abs=0.015)


def test_the_preferred_step_wins_unless_another_is_ahead_by_a_standard_error():
    first = np.r_[np.ones(10), np.zeros(12), np.ones(28)]
    second = np.r_[np.zeros(10), np.ones(40)]
    assert choose({"first": first, "second": second}, np.ones(50)) == "first"
    stands_for_more = np.r_[np.ones(10), np.full(12, 3), np.ones(28)]
    assert choose({"first": first, "second": second}, stands_for_more) == "second"


@pytest.mark.parametrize(("gain", "needed"), [(5, 400), (10, 100), (0, None), (-3, None)])
def test_the_labels_that_would_prove_a_gain_follow_the_formula_for_power(gain, needed):
    """With a standard error of 5 points at 50 labels, a power of 80% takes 50 * (2.8 * 5 / gain) ** 2."""
    adaptation = Adaptation("taught", 50, {}, gain=Estimate(gain, gain - 9.8, gain + 9.8, 50))
    assert adaptation.labels_for_proof == needed
