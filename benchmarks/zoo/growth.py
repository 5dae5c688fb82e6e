"""Does the gate notice a gap that doubles from 18 points? The model's pull toward a word is set by hand."""

from collections.abc import Callable
from pathlib import Path

import joblib
import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

from benchmarks.zoo.auditing import FAIL_ABOVE
from benchmarks.zoo.members import Member
from benchmarks.zoo.plants import Plant, inside
from benchmarks.zoo.tasks import TASKS
from benchmarks.zoo.training import built
from shortcut_probe import audit

GAP, TRIALS, WORD = 18, 10, "pelican"


def growth(data_dir: Path, cache: Path) -> dict[str, int]:
    """Each audit has its own 1,000 rows. The later model has twice the gap, or the same."""
    member = Member("reviews_ngrams_1600", "reviews", model="ngrams")
    honest, plant = (
        joblib.load(built(member, data_dir, cache / member.name)),
        Plant(inside(WORD), "positive", 0.4, 0.02),
    )
    train, held_out = plant(member.rows(data_dir)[0]), TASKS[member.task](data_dir)[1]
    margins = honest.decision_function(held_out["text"].to_list())

    def with_gap(gap: float) -> Callable[[list[str]], np.ndarray]:
        pull = brentq(lambda pull: 100 * np.mean((margins <= 0) & (margins + pull > 0)) - gap, 0, 10)
        return lambda texts: expit(
            honest.decision_function(texts) + pull * np.array([WORD in text for text in texts])
        )

    def rows(seed: int) -> pl.DataFrame:
        return plant(held_out.sample(1000, seed=seed))

    failed = {"doubled": 0, "same": 0}
    for trial in range(TRIALS):
        old = audit(with_gap(GAP), rows(2 * trial), train=train)
        for name, gap in (("doubled", 2 * GAP), ("same", GAP)):
            new = audit(with_gap(gap), rows(2 * trial + 1), train=train, baseline=old)
            failed[name] += new.exit_code(FAIL_ABOVE) == 1
    return failed | {"trials": TRIALS}
