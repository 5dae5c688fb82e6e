"""How every figure looks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from PIL import Image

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


def legend_entries(figure: Figure) -> dict[str, Artist]:
    return {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }


def with_legend(figure: Figure, columns: int | None = None, order: list[str] | None = None) -> Figure:
    """One legend for all panels, below them."""
    entries = legend_entries(figure)
    labels = order or list(entries)
    handles = [entries[label] for label in labels]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns or len(labels), frameon=False)
    return figure


def save_figure(figure: Figure, stem: Path) -> None:
    """The PDF is for a paper, whose caption takes the place of the title."""
    figure.savefig(file := stem.with_suffix(".png"))
    title = figure.suptitle(figure.get_suptitle())
    title.set(visible=False, in_layout=False)
    figure.savefig(
        stem.with_suffix(".pdf"), metadata={"CreationDate": None}
    )  # the same tables, the same bytes
    with Image.open(file) as picture:  # with 256 colours, it takes a third of the space
        small = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, 1, dither=Image.Dither.NONE)
    small.save(file, optimize=True)
