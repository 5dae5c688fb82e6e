"""Ranking the signals by how well they predict the gap of a cue or a model that was held out."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut
from support.made_up import RUN

from shortcut_probe.papers.entanglement.signals import (
    correlation_with_gap,
    held_out_errors,
    ranking,
    ranking_panels,
    signal_notes,
)

CUES = ("capitalization", "speaker_prefix")


def made_up_runs(models=("a", "b"), seeds=(0, 1, 2), noise_seed=0):
    """Return runs in which LS follows the gap, as does CKA at a level for each cue, and CDRE is noise."""
    rng = np.random.default_rng(noise_seed)
    rows = []
    for model, cue, ratio, seed in product(models, CUES, (0, 0.5, 0.9, 0.99), seeds):
        gap = 40 * ratio + rng.normal(0, 2)
        row = {"experiment": "e", "source": "sst2", "shortcut": cue, "model": model, "ratio": ratio}
        row |= {"method": "baseline", "seed": seed, "run": f"{model}{cue}{ratio}{seed}", "gap": gap}
        row |= {
            "ls": 90 - gap + rng.normal(),
            "cka": gap / 100 + CUES.index(cue),
            "cdre_crossed": rng.random(),
        }
        rows.append(RUN | row)
    return pl.DataFrame(rows)


def test_the_errors_are_those_of_scikit_learns_held_out_lines():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=30)
    gaps = 5 * signal + rng.normal(size=30)
    units = np.arange(30) % 3
    weights = np.vstack([np.ones(30), rng.integers(1, 4, 30)])
    for weight, error in zip(weights, held_out_errors(signal, gaps, units, weights), strict=True):
        predicted = np.empty(30)
        for fitted, held_out in LeaveOneGroupOut().split(signal, groups=units):
            line = LinearRegression().fit(signal[fitted, None], gaps[fitted], weight[fitted])
            predicted[held_out] = line.predict(signal[held_out, None]).clip(
                gaps[fitted].min(), gaps[fitted].max()
            )
        assert error == pytest.approx(np.average(np.abs(predicted - gaps), weights=weight))


def test_a_signal_that_follows_the_gap_only_within_a_cue_fails_on_another_cue():
    runs = made_up_runs()
    assert correlation_with_gap(runs.filter(shortcut="capitalization"), "cka") == pytest.approx(1)
    scores = ranking(runs).filter(held_out="cue")
    assert scores["signal"][0] == "ls"
    assert scores["gain_low"][0] > 10
    assert scores.filter(signal="cka")["gain_high"].item() < 0
    assert scores.filter(signal="head_sensitivity")["gain"].item() == pytest.approx(0)  # it is constant


def test_noise_is_seldom_said_to_gain():
    lows = [
        ranking(made_up_runs(noise_seed=seed)).filter(signal="cdre_crossed")["gain_low"] for seed in range(20)
    ]
    assert (pl.concat(lows) > 0).mean() <= 0.05


def test_signals_are_compared_only_on_runs_that_have_them_all():
    runs = made_up_runs().with_columns(ls=pl.when(model="a").then("ls"))
    scores = ranking(runs)
    assert scores.filter(signal="ls").select("held_out", "runs").rows() == [("cue", 24)]
    assert scores.filter(signal="cka")["runs"].to_list() == [24, 48, 48]


def test_one_seed_gives_no_interval_and_one_cue_and_model_no_ranking():
    assert not ranking(made_up_runs(seeds=[0]))["gain_low"].count()
    panels = ranking_panels(made_up_runs(models=["a"]).filter(shortcut="capitalization"))
    assert panels == []
    assert "needs two models or two cues" in signal_notes(panels)[0]


def test_the_table_says_which_signals_need_labelled_rows_that_conflict():
    needs = {row["Signal"]: row["Needs"] for row in ranking_panels(made_up_runs())[0].rows}
    assert needs["LS"] == needs["Head sensitivity"] == "labelled rows that conflict"
    assert "label" not in needs["CKA with the cue"]
