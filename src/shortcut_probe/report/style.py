"""How every figure looks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

USERS_TEXT = {"text.parse_math": False, "text.usetex": False}  # labels and names stay as they are written


def colour(index: int) -> str:
    """Of the current style's cycle. It stays so, even if the figure is saved outside that style."""
    return to_hex(f"C{index}")


@contextmanager
def house_style(style: str | None = None) -> Iterator[None]:
    """Over ours comes the user's matplotlibrc, and over that `style`: a matplotlib style, or its file."""
    ours = {"savefig.dpi": 130, "pdf.fonttype": 42, "image.cmap": "rocket_r", "figure.titleweight": "bold"}
    ours |= {
        "figure.titlesize": 11,
        "axes.prop_cycle": cycler(color=sns.color_palette("colorblind")),
    }
    # A named style is a whole look, and would not be that on top of our grid.
    look = [] if style else [sns.axes_style("whitegrid", {"grid.color": "0.92"})]
    theirs = [*filter(None, [own_matplotlibrc(), style])]
    with matplotlib.style.context([*look, sns.plotting_context("paper"), ours, *theirs, USERS_TEXT]):
        yield


def own_matplotlibrc() -> str | None:
    found = matplotlib.matplotlib_fname()
    return None if Path(found).is_relative_to(matplotlib.get_data_path()) else found


def grid(title: str, rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    """Panels stay hidden until something is drawn in them: a study need not fill its grid."""
    figure = Figure(figsize=(max(3.9 * columns, 6.4), 2.8 * rows + 0.9), layout="constrained")
    figure.suptitle(title)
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
    """One legend for all panels, below them, in as many of the columns as fit."""
    entries = legend_entries(figure)
    labels = order or list(entries)
    handles = [entries[label] for label in labels]
    for count in range(columns or len(labels), 0, -1):
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=count, frameon=False)
        if count == 1 or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()
    return figure


def save_figure(figure: Figure, stem: Path) -> None:
    """The PDF is for a paper, whose caption takes the place of the title."""
    figure.savefig(file := Path(f"{stem}.png"))
    title = figure.suptitle(figure.get_suptitle())
    title.set(visible=False, in_layout=False)
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})  # the same tables, the same bytes
    with Image.open(file) as picture:  # with 256 colours, it takes a third of the space
        small = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, 1, dither=Image.Dither.NONE)
    small.save(file, optimize=True)
