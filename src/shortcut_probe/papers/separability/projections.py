"""Figures 1, 2, 5, 6, 8 and 9 of the separability paper: states on their first principal components."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from shortcut_probe.data.sources import source_title
from shortcut_probe.report.style import colour, grid

from .tables import SeparabilityTables, first_experiment, in_label_order, set_title

# Degrees above the plane of the first two components. Straight down and straight up would look alike.
VIEWS = {"from below": -45, "from the side": 0, "from above": 45}
Colours = dict[tuple[str, str], str]  # by set and label


def three_views(tables: SeparabilityTables, role: str, selection: str, paraphrases: bool) -> Figure:
    models = _models(tables.points, role, selection, paraphrases)
    tuned = "models tuned on overlap-balanced rows" if selection == "balanced" else "tuned models"
    kind = tuned if role == "projection" else "untuned models"
    figure, axes = grid(f"The state that the head reads, by gold label: {kind}", len(models), len(VIEWS))
    colours = _colours(pl.concat(models))
    for row, points in zip(axes, models, strict=True):
        for panel, view in zip(row, VIEWS, strict=True):
            _scatter(panel, points, view, colours, f"{_title(points)}\n{view}")
    return _with_legend(figure, colours)


def gold_and_predicted(tables: SeparabilityTables, role: str, selection: str, paraphrases: bool) -> Figure:
    models = _models(tables.points, role, selection, paraphrases)
    figure, axes = grid("Challenge rows by gold and by predicted label, from below", len(models), 2)
    faint, everything = "0.8", pl.concat(models)
    colours = {
        key: faint if key[0].endswith("_train") else shade for key, shade in _colours(everything).items()
    }
    is_challenge = ~pl.col("set").str.ends_with("_train")
    answers = in_label_order(pl.concat([everything.filter(~is_challenge)["label"], everything["prediction"]]))
    colours |= {
        ("predicted", label): shade for label, shade in zip(answers, _palette(ordinary=True), strict=False)
    }
    for (gold, predicted), points in zip(axes, models, strict=True):
        _scatter(gold, points, "from below", colours, f"{_title(points)}\ngold", backdrop=True)
        guesses = points.with_columns(
            set=pl.when(is_challenge).then(pl.lit("predicted")).otherwise("set"),
            label=pl.when(is_challenge).then("prediction").otherwise("label"),
        )
        _scatter(predicted, guesses, "from below", colours, f"{_title(points)}\npredicted", backdrop=True)
    shown = {key: shade for key, shade in colours.items() if shade != faint}
    return _with_legend(figure, shown | {("training", "rows"): faint})


def scree(tables: SeparabilityTables, role: str, selection: str, paraphrases: bool) -> Figure:
    models = _models(tables.variance, role, selection, paraphrases)
    columns = min(len(models), 3)
    figure, axes = grid("Variance explained by each principal component", -(-len(models) // columns), columns)
    for panel, rows in zip(axes.flat, models, strict=False):
        panel.bar(
            rows["component"],
            rows["explained"],
            color=[colour(0 if n <= 3 else 7) for n in rows["component"]],
        )
        title = f"{_title(rows)}\nfirst three: {rows['explained'].head(3).sum():.0f}%"
        panel.set(
            visible=True, title=title, xlabel="Component", ylabel="Variance (%)", xticks=rows["component"]
        )
    return figure


def _models(table: pl.DataFrame, role: str, selection: str, paraphrases: bool) -> list[pl.DataFrame]:
    rows = table.filter((pl.col("source") == "qqp") == paraphrases, role=role, selection=selection)
    return first_experiment(rows, "source", "model").partition_by("source", "model")


def _title(rows: pl.DataFrame) -> str:
    tuning = f", tuned on {source_title(rows['source'][0])}" if rows["role"][0] == "projection" else ""
    return rows["model"][0] + tuning


def _palette(ordinary: bool) -> Iterator[str]:
    if ordinary:
        return cycle(map(colour, (0, 2, 4, 5, 9, 6)))
    return cycle([colour(3), "#f2cc1a", "0.2", *map(colour, (1, 7, 8))])


def _colours(points: pl.DataFrame) -> Colours:
    colours: Colours = {}
    for rows in points.select("set", "label").unique(maintain_order=True).partition_by("set"):
        name = rows["set"][0]
        colours |= {
            (name, label): shade
            for label, shade in zip(
                in_label_order(rows["label"]), _palette(name.endswith("_train")), strict=False
            )
        }
    return colours


def _scatter(
    panel: Axes, points: pl.DataFrame, view: str, colours: Colours, title: str, backdrop: bool = False
) -> None:
    sine, cosine = np.sin(angle := np.radians(VIEWS[view])), np.cos(angle)
    y, z = pl.col("y"), pl.col("z")
    # The nearest are drawn last, and a backdrop first.
    is_backdrop = pl.col("set").str.ends_with("_train") & backdrop
    points = points.with_columns(up=sine * y + cosine * z).sort(~is_backdrop, sine * z - cosine * y)
    rgb = {key: to_rgb(shade) for key, shade in colours.items()}
    shades = np.array([rgb[key] for key in points.select("set", "label").iter_rows()])
    size = float(np.clip(30_000 / len(points), 0.8, 8))
    panel.scatter(points["x"], points["up"], s=size, c=shades, linewidths=0, alpha=0.8, rasterized=True)
    upwards = f"Component 3 {'plus' if sine > 0 else 'minus'} component 2" if sine else "Component 3"
    panel.set(visible=True, title=title, xlabel="Component 1", ylabel=upwards)


def _with_legend(figure: Figure, colours: Colours) -> Figure:
    handles = [Line2D([], [], marker="o", linestyle="", color=shade) for shade in colours.values()]
    names = [
        f"{name if name in ('predicted', 'training') else set_title(name)} {label}" for name, label in colours
    ]
    figure.legend(handles, names, loc="outside lower center", ncols=min(len(names), 3), frameon=False)
    return figure
