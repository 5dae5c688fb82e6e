"""Finding and marking the runs that are too weak for a small gap to mean anything.

A model that guesses has the same accuracy whatever the cue says, so its gap is 0. A run is *too weak* if it
is near chance on every view. One that only follows the cue is not, since it does well on the aligned view.
"""

from typing import TYPE_CHECKING

import polars as pl

from shortcut_probe.papers.columns import needed_accuracy
from shortcut_probe.pipeline.registry import VIEWS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TOO_WEAK = "too weak"  # takes the place of "no gap" as the `fault` of such a run
# It is null for a run that has no accuracy.
IS_TOO_WEAK = pl.max_horizontal(VIEWS) < needed_accuracy(pl.col("chance"))
FIGURE_LABEL = "Too weak to count as robust"


def weak_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """Return the runs that are too weak. A table without `chance`, as the first release wrote, has none."""
    return runs.filter(IS_TOO_WEAK) if "chance" in runs else runs.clear()


def weakness_warning(weak: pl.DataFrame, names: list[str]) -> str:
    """Return the sentence about one task's weak runs. `names` says which rows of a table have them."""
    needed = needed_accuracy(weak["chance"].to_numpy().max())
    return f"{FIGURE_LABEL}, with a run under {needed:.0f}% on every view: {'; '.join(names)}."


def mark_weak_runs(panel: "Axes", runs: pl.DataFrame, x: str, y: str) -> None:
    """Put a grey disc behind the point of each weak run, in a panel that plots these two columns."""
    weak = weak_runs(runs).drop_nulls([x, y])
    if len(weak):
        panel.scatter(weak[x], weak[y], s=130, color="0.82", linewidths=0, label=FIGURE_LABEL, zorder=0.9)
