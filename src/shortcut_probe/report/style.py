"""How every figure looks, and how it is saved.

A figure is a grid of panels, which are matplotlib axes. It is drawn inside `house_style`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

# A user's labels and names are drawn as they are written, even if they look like maths or TeX.
LITERAL_TEXT = {"text.parse_math": False, "text.usetex": False}


def colour(index: int) -> str:
    """Return a colour of the current style's cycle as a hex code, which lasts after the style has ended."""
    return to_hex(f"C{index}")


@contextmanager
def house_style(style: str | None = None) -> Iterator[None]:
    """Apply our matplotlib settings within the block.

    The user's matplotlibrc overrides them, and `style`, a matplotlib style's name or file, overrides both.
    """
    layers: list[Any] = []
    if not style:  # a named style is a whole look, which our grid would spoil
        layers.append(sns.axes_style("whitegrid", {"grid.color": "0.92"}))
    layers.append(sns.plotting_context("paper"))
    layers.append(
        {
            "savefig.dpi": 130,
            "pdf.fonttype": 42,  # TrueType, in place of Type 3
            "image.cmap": "rocket_r",
            "figure.titleweight": "bold",
            "figure.titlesize": 11,
            "axes.prop_cycle": cycler(color=sns.color_palette("colorblind")),
        }
    )
    matplotlibrc = matplotlib.matplotlib_fname()
    if not Path(matplotlibrc).is_relative_to(matplotlib.get_data_path()):  # it is the user's own
        layers.append(matplotlibrc)
    if style:
        layers.append(style)
    with matplotlib.style.context([*layers, LITERAL_TEXT]):
        yield


def grid(title: str, rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    """Return a new figure and its panels, as an array [rows, columns].

    Each panel starts hidden, since a study need not fill its grid. Whoever draws in one makes it visible.
    """
    width_inches = max(3.9 * columns, 6.4)
    height_inches = 2.8 * rows + 0.9
    figure = Figure(figsize=(width_inches, height_inches), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(rows, columns, squeeze=False)
    for panel in panels.flat:
        panel.set_visible(False)
    return figure, panels


def legend_entries(figure: Figure) -> dict[str, Artist]:
    """Return each label that is used in any of the figure's panels, with one thing that is drawn under it."""
    return {
        label: handle
        for panel in figure.axes
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }


def with_legend(figure: Figure, columns: int | None = None, order: list[str] | None = None) -> Figure:
    """Add one legend for all panels below them, and return the figure.

    The legend has as many columns as fit the figure's width, up to `columns`. `order` lists its labels.
    """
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
    """Save the figure as `stem`.png with its title, and as `stem`.pdf without, since a paper has captions."""
    png_file = Path(f"{stem}.png")
    figure.savefig(png_file)
    title = figure.suptitle(figure.get_suptitle())
    title.set(visible=False, in_layout=False)
    # With no date in it, the same tables give the same bytes.
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    with Image.open(png_file) as picture:  # with 256 colours, it takes a third of the space
        small = picture.convert("RGB").quantize(
            colors=256, method=Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE
        )
    small.save(png_file, optimize=True)
