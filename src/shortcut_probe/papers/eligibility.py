"""Whether a cell could have shown an effect. A model that has not learned its task shows nothing."""

from collections.abc import Iterable

import numpy as np
import polars as pl

MIN_SEEDS = 3
HEADWAY = 0.4  # of the way from chance to 100%
MAX_SPREAD = 4  # points: the standard deviation over seeds
AT_CHANCE = 2  # points
RULE = (
    f"A cell counts only if it has {MIN_SEEDS} seeds and its model can do the task. Trained with no bias, "
    f"that model must get {HEADWAY:.0%} of the way from chance to 100% (70% on two balanced classes, 60% on "
    f"three), with a standard deviation over seeds of at most {MAX_SPREAD} points."
)


def doubt_about(
    accuracies: Iterable[float | None], chance: float | None, model: str = "with no bias"
) -> str | None:
    """Why a cell cannot count, given its unbiased model's accuracy for each seed; or None if it can."""
    found = [value for value in accuracies if value is not None]
    if not found or chance is None:
        return f"the study does not measure its accuracy {model}"
    if (mean := float(np.mean(found))) < (bar := chance + HEADWAY * (100 - chance)):
        return f"{model}, the model gets {mean:.1f}%, and it needs {bar:.1f}%"
    if len(found) > 1 and (spread := float(np.std(found, ddof=1))) > MAX_SPREAD:
        return f"{model}, the model varies by {spread:.1f} points over seeds, and the limit is {MAX_SPREAD}"
    return None


def stuck_at_chance(runs: pl.DataFrame, *accuracies: str) -> str | None:
    """A claim that accuracy does or does not move is not tested by one that never leaves chance."""
    is_near = (pl.col(accuracies) - pl.col("chance")).abs() < AT_CHANCE
    is_stuck = len(runs) and runs.select(pl.all_horizontal(is_near).all()).item()
    return f"in every run, this accuracy is within {AT_CHANCE} points of chance" if is_stuck else None
