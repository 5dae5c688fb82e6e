"""Draw Figures 1, 2, 5, 6, 8 and 9 of the separability paper: states on their first principal components.

Each model has one PCA of its training rows and a challenge set together. A point is one text, and its x, y
and z are the first three components. The set of training rows has a name that ends in "_train".

Every figure takes the same three options, which choose its models. `role` is "projection" for tuned models
and "untuned_projection" for the same before fine-tuning. `selection` is how their training rows were chosen.
`paraphrases` chooses the models of QQP, instead of all the others.
"""

import math
from collections.abc import Iterator
from itertools import cycle

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from shortcut_probe.data.sources import source_title
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.report.style import colour, grid

from .tables import MODEL_KEYS, SeparabilityTables, first_experiment, in_label_order

# Degrees above the plane of the first two components. Straight down and straight up would look alike.
VIEW_ANGLES = {"from below": -45, "from the side": 0, "from above": 45}
BACKDROP_GREY = "0.8"
IS_TRAINING_ROW = pl.col("set").str.ends_with("_train")

Colours = dict[tuple[str, str], str]  # by set and label


def three_views(tables: SeparabilityTables, role: str, selection: str, paraphrases: bool) -> Figure:
    """Draw each model's points from three angles, coloured by their set and gold label."""
    models = _rows_by_model(tables.points, role, selection, paraphrases)
    if role != "projection":
        kind = "untuned models"
    elif selection == "balanced":
        kind = "models tuned on overlap-balanced rows"
    else:
        kind = "tuned models"
    title = f"The state that the head reads, by gold label: {kind}"
    figure, axes = grid(title, len(models), len(VIEW_ANGLES))
    colours = _colours(pl.concat(models))
    for panels, points in zip(axes, models, strict=True):
        for panel, view in zip(panels, VIEW_ANGLES, strict=True):
            _draw_points(panel, points, view, colours, f"{_model_title(points)}\n{view}")
    return _with_legend(figure, colours)


def gold_and_predicted(tables: SeparabilityTables, role: str, selection: str, paraphrases: bool) -> Figure:
    """Draw each model's challenge rows twice, by gold and by predicted label, over grey training rows."""
    models = _rows_by_model(tables.points, role, selection, paraphrases)
    figure, axes = grid("Challenge rows by gold and by predicted label, from below", len(models), 2)
    all_points = pl.concat(models)
    colours = _colours(all_points)
    for set_name, label in colours:
        if set_name.endswith("_train"):
            colours[set_name, label] = BACKDROP_GREY
    # Predictions are drawn as a set of their own, in the colours that training labels have in other figures.
    task_labels = pl.concat([all_points.filter(IS_TRAINING_ROW)["label"], all_points["prediction"]])
    for label, shade in zip(in_label_order(task_labels), _palette(for_training_rows=True), strict=False):
        colours["predicted", label] = shade

    for (left, right), gold in zip(axes, models, strict=True):
        predicted = gold.with_columns(
            set=pl.when(IS_TRAINING_ROW).then("set").otherwise(pl.lit("predicted")),
            label=pl.when(IS_TRAINING_ROW).then("label").otherwise("prediction"),
        )
        title = _model_title(gold)
        _draw_points(left, gold, "from below", colours, f"{title}\ngold", training_behind=True)
        _draw_points(right, predicted, "from below", colours, f"{title}\npredicted", training_behind=True)
    legend = {key: shade for key, shade in colours.items() if shade != BACKDROP_GREY}
    return _with_legend(figure, legend | {("training", "rows"): BACKDROP_GREY})


def scree_plot(tables: SeparabilityTables, role: str, selection: str, paraphrases: bool) -> Figure:
    """Draw the variance that each component explains. The three that the other figures show stand out."""
    models = _rows_by_model(tables.variance, role, selection, paraphrases)
    columns = min(len(models), 3)
    rows = math.ceil(len(models) / columns)
    figure, axes = grid("Variance explained by each principal component", rows, columns)
    for panel, variance in zip(axes.flat, models, strict=False):
        components = variance["component"]
        shades = [colour(0 if component <= 3 else 7) for component in components]
        panel.bar(components, variance["explained"], color=shades)
        title = f"{_model_title(variance)}\nfirst three: {variance['explained'].head(3).sum():.0f}%"
        panel.set(visible=True, title=title, xlabel="Component", ylabel="Variance (%)", xticks=components)
    return figure


def _rows_by_model(table: pl.DataFrame, role: str, selection: str, paraphrases: bool) -> list[pl.DataFrame]:
    """Return the table's rows for each model that a figure with these options shows."""
    rows = table.filter((pl.col("source") == "qqp") == paraphrases, role=role, selection=selection)
    models = first_experiment(rows, *MODEL_KEYS).partition_by(MODEL_KEYS)
    # Where studies are combined, each has projected its own first seed.
    return [model.filter(pl.col("seed").eq_missing(pl.first("seed"))) for model in models]


def _model_title(rows: pl.DataFrame) -> str:
    """Name the model of a table's first row and, unless it is untuned, what it was tuned on."""
    tuning = f", tuned on {source_title(rows['source'][0])}" if rows["role"][0] == "projection" else ""
    return rows["model"][0] + tuning


def _palette(for_training_rows: bool) -> Iterator[str]:
    """Return an endless cycle of colours for a set's labels. Training and challenge rows differ in it."""
    if for_training_rows:
        return cycle(map(colour, (0, 2, 4, 5, 9, 6)))
    return cycle([colour(3), "#f2cc1a", "0.2", colour(1), colour(7), colour(8)])


def _colours(points: pl.DataFrame) -> Colours:
    """Give a colour to each label of each set among the points."""
    colours = {}
    for rows in points.select("set", "label").unique(maintain_order=True).partition_by("set"):
        name = rows["set"][0]
        palette = _palette(for_training_rows=name.endswith("_train"))
        for label in in_label_order(rows["label"]):
            colours[name, label] = next(palette)
    return colours


def _draw_points(
    panel: Axes, points: pl.DataFrame, view: str, colours: Colours, title: str, training_behind: bool = False
) -> None:
    """Draw the points as they look from one of VIEW_ANGLES, by turning them about the first component.

    The nearest points are drawn last, so that they cover the others. With `training_behind`, all training
    rows are drawn first, wherever they lie.
    """
    angle = np.radians(VIEW_ANGLES[view])
    sine = np.sin(angle)
    cosine = np.cos(angle)
    height = sine * pl.col("y") + cosine * pl.col("z")
    nearness = sine * pl.col("z") - cosine * pl.col("y")
    is_backdrop = IS_TRAINING_ROW & training_behind
    points = points.with_columns(height=height).sort(~is_backdrop, nearness)
    rgb = {key: to_rgb(shade) for key, shade in colours.items()}
    shades = np.array([rgb[key] for key in points.select("set", "label").iter_rows()])
    size = float(np.clip(30_000 / len(points), 0.8, 8))  # the more points, the smaller
    panel.scatter(points["x"], points["height"], s=size, c=shades, linewidths=0, alpha=0.8, rasterized=True)
    y_label = "Component 3"
    if sine:
        y_label += " plus component 2" if sine > 0 else " minus component 2"
    panel.set(visible=True, title=title, xlabel="Component 1", ylabel=y_label)


def _with_legend(figure: Figure, colours: Colours) -> Figure:
    """Add a legend with a marker for each set and label."""
    handles = [Line2D([], [], marker="o", linestyle="", color=shade) for shade in colours.values()]
    entries = [f"{set_title(name)} {label}" for name, label in colours]
    figure.legend(handles, entries, loc="outside lower center", ncols=min(len(entries), 3), frameon=False)
    return figure
