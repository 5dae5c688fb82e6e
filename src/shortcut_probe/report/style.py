"""How every figure looks."""

from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
import seaborn as sns
from matplotlib.figure import Figure

PALETTE = sns.color_palette("colorblind")


@contextmanager
def house_style() -> Iterator[None]:
    with (
        sns.axes_style("whitegrid", {"grid.color": "0.92"}),
        sns.plotting_context("paper"),
        matplotlib.rc_context({"text.parse_math": False, "savefig.dpi": 130, "pdf.fonttype": 42}),
    ):
        yield


def grid(title: str, rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    """Panels stay hidden until something is drawn in them: a study need not fill its grid."""
    figure = Figure(figsize=(max(3.9 * columns, 6.4), 2.8 * rows + 0.9), layout="constrained")
    figure.suptitle(title, fontweight="bold", fontsize=11)
    axes = figure.subplots(rows, columns, squeeze=False)
    for panel in axes.flat:
        panel.set_visible(False)
    return figure, axes
