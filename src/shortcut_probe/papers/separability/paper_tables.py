"""Lay out our results as Tables 1, 2, 3, 4 and 8 of the separability paper.

LS (linear separability) is the accuracy of a linear probe on a model's states. The paper scores it in sample,
on the rows that the probe was fitted to. We show that figure, and the cross-validated one beside it.
`tables.py` explains the columns that are read here, and `rendering.py` adds the published numbers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl

from shortcut_probe.data.sources import source_title
from shortcut_probe.papers.columns import SOURCE_TITLE, is_largest
from shortcut_probe.papers.published import PublishedLocation
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.report.typesetting import MISSING, Panel, number

from .tables import (
    MIN_ROWS_PER_FEATURE,
    MODEL_KEYS,
    SeparabilityTables,
    first_experiment,
    first_training,
    full_runs,
    is_inflated,
    seeds_on_hans,
)

OVER_SEEDS = "With several seeds: mean ± standard deviation."
SELECTION_TITLES = {"all": "all", "balanced": "overlap-balanced", "random": "random, as many"}

# The rows for a table's CSV file, and its panels. The first panel is the one that the paper has too.
PaperTable = tuple[pl.DataFrame, list[Panel]]


def _accuracy_table(title: str, source: str, tables: SeparabilityTables) -> PaperTable:
    """Make Table 1 or 8: the accuracy on each set of the models that were tuned on all of one source."""
    runs = full_runs(tables.accuracies).filter(source=source)
    caption = (
        f"{title}. Accuracy (%) of models tuned on {source_title(source)}. {OVER_SEEDS} HANS+ is HANS's "
        "entailment rows, and HANS- is the rest."
    )
    rows = _sets_by_models(runs, pl.col("model"), lambda seeds: _mean_and_spread(seeds["accuracy"]))
    return runs, [Panel(caption, rows)]


def _separability_table(tables: SeparabilityTables) -> PaperTable:
    """Make Table 2: LS on each set, in sample and cross-validated, and then beside its controls."""
    runs = _largest_runs(tables)
    heading = pl.format("{} ({})", "model", SOURCE_TITLE)

    def with_shuffled_control(metric: str, seeds: pl.DataFrame) -> str:
        """Format one model's LS on one set, followed in brackets by its LS with shuffled labels."""
        star = _star_if_inflated(seeds) if metric == "in_sample" else ""
        control = _control_mean(seeds[f"{metric}_control"])
        return f"{_mean_and_spread(seeds[metric])}{star} ({control})"

    in_sample = Panel(
        "Table 2. In-sample LS (%), the paper's measure: a linear probe's accuracy on the rows that it was "
        f"fitted to. In brackets is the same with shuffled labels. {OVER_SEEDS} A star marks fewer than "
        f"{MIN_ROWS_PER_FEATURE} rows for each dimension, where a probe fits almost any labels.",
        _sets_by_models(runs, heading, partial(with_shuffled_control, "in_sample")),
    )
    cross_validated = Panel(
        "Cross-validated LS (%): the probe's accuracy on held-out rows. In brackets is the same with "
        "shuffled labels.",
        _sets_by_models(runs, heading, partial(with_shuffled_control, "cross_validated")),
    )
    return runs, [in_sample, cross_validated, _control_panel(runs)]


def _largest_runs(tables: SeparabilityTables) -> pl.DataFrame:
    """Return the scores of each model's runs on the most training rows, so that Table 2 is never empty.

    Those are the runs with the selection "all", or else with the model's first selection, at its largest
    fraction.
    """
    is_unselected = pl.col("selection") == "all"
    runs = tables.scores.filter(is_unselected | ~is_unselected.any().over(MODEL_KEYS))
    return first_experiment(first_training(runs, MODEL_KEYS), *MODEL_KEYS, "set")


def _control_panel(runs: pl.DataFrame) -> Panel:
    """Tabulate LS beside its controls. A set with subcases gets a second row, for held-out subcases."""
    rows = []
    for seeds in runs.partition_by(*MODEL_KEYS, "set"):
        title_endings = {"cross_validated": ""}
        if seeds["held_out_family"].count():
            title_endings["held_out_family"] = ", unseen subcases"
        for metric, ending in title_endings.items():
            rows.append(
                {
                    **model_headings(seeds),
                    "Set": set_title(seeds["set"][0]) + ending,
                    "Accuracy": _mean_and_spread(seeds["accuracy"]),
                    "LS": _mean_and_spread(seeds[metric]),
                    "Untuned LS": _control_mean(seeds[f"untuned_{metric}"]),
                    "Bag of words": _control_mean(seeds[f"words_{metric}"]),
                }
            )
    caption = (
        "Cross-validated LS (%) beside the head's accuracy, and beside probes that owe nothing to "
        "fine-tuning."
    )
    return Panel(caption, rows)


def _balancing_table(tables: SeparabilityTables) -> PaperTable:
    """Make Table 3: accuracy by the selection of training rows, for the models that have a balanced run."""
    keys = ("experiment", *MODEL_KEYS)
    runs = tables.accuracies.with_columns(pl.col("part").fill_null("")).filter(
        (pl.col("selection") == "balanced").any().over(keys),
        is_largest("fraction", keys),
        pl.col("part").is_in(["", "+", "-"]),  # not HANS by heuristic
    )
    training_keys = (*keys, "selection", "fraction")
    sizes = tables.scores.group_by(training_keys).agg(pl.mean("train_rows"))
    runs = first_experiment(runs, *MODEL_KEYS, "selection").join(sizes, training_keys, maintain_order="left")
    rows = []
    for trained in runs.partition_by(*MODEL_KEYS, "selection"):
        selection = SELECTION_TITLES[trained["selection"][0]]
        row = model_headings(trained)
        row["Training rows"] = f"{selection}: {number(trained['train_rows'][0], 0)}"
        for seeds in trained.partition_by("set", "part"):
            row[_part_title(seeds)] = _mean_and_spread(seeds["accuracy"])
        rows.append(row)
    return runs, [Panel(f"Table 3. Accuracy (%) after training on overlap-balanced rows. {OVER_SEEDS}", rows)]


def _best_and_worst_table(tables: SeparabilityTables) -> PaperTable:
    """Make Table 4: LS for the seeds with the best and the worst accuracy on HANS, for each model."""
    hans = seeds_on_hans(tables.scores)
    extremes = []
    for seeds in hans.partition_by(MODEL_KEYS):
        for trial in ("best", "worst"):
            ranked = seeds.sort("accuracy", descending=trial == "best", nulls_last=True, maintain_order=True)
            title = f"{trial} of {seeds['accuracy'].count()}"
            extremes.append(ranked.head(1).with_columns(trial=pl.lit(title)))
    runs = pl.concat(extremes)
    rows = [
        {
            "Tuned on": source_title(run["source"]),
            "Model": run["model"],
            "Trial": run["trial"],
            "Seed": str(run["seed"]),
            "Accuracy": number(run["accuracy"]),
            "In-sample LS": number(run["in_sample"]) + _star_if_inflated(hans.filter(model=run["model"])),
            "Cross-validated LS": number(run["cross_validated"]),
        }
        for run in runs.to_dicts()
    ]
    caption = "Table 4. The seeds with the best and the worst accuracy on HANS (%). A star is as in Table 2."
    return runs, [Panel(caption, rows)]


# By the name that a table has both as a file and in published.toml.
PAPER_TABLES: dict[str, Callable[[SeparabilityTables], PaperTable]] = {
    "table1": partial(_accuracy_table, "Table 1", "mnli"),
    "table2": _separability_table,
    "table3": _balancing_table,
    "table4": _best_and_worst_table,
    "table8": partial(_accuracy_table, "Table 8", "snli"),
}


def locate_published(table: str, row: dict[str, Any]) -> PublishedLocation:
    """Say where the paper's version of a table has the numbers that belong beside one row of our CSV file.

    Return the cells that identify the paper's row, and the paper's column for each of our measures. Where
    the paper has a column for each model, the source in brackets stands for the columns of its models.
    """
    title = set_title(row["set"]) + (row.get("part") or "")
    source = source_title(row["source"])
    if table == "table3":
        return {"Tuned on": source, "Training rows": SELECTION_TITLES[row["selection"]]}, {"accuracy": title}
    if table == "table4":
        trial = "high" if row["trial"].startswith("best") else "low"
        return {"Tuned on": source, "Trial": trial}, {"accuracy": "Accuracy", "in_sample": "In-sample LS"}
    measure = "in_sample" if table == "table2" else "accuracy"
    return {"Set": title}, {measure: f"({source})"}


def model_headings(runs: pl.DataFrame) -> dict[str, str]:
    """Return the first columns of a panel's row, which name the model that these runs share."""
    return {"Tuned on": source_title(runs["source"][0]), "Model": runs["model"][0]}


def _part_title(runs: pl.DataFrame) -> str:
    """Name the set, or the part of a set, that these runs share, as in "HANS+"."""
    name, part = runs.select("set", "part").row(0)
    return f"{set_title(name)}{part}"


def _sets_by_models(
    runs: pl.DataFrame, heading: pl.Expr, format_seeds: Callable[[pl.DataFrame], str]
) -> list[dict[str, str]]:
    """Return a panel's rows: one for each set or part of a set, with a column for each value of `heading`.

    `format_seeds` makes one cell's text from its runs. A cell that has no runs gets a dash.
    """
    part = pl.col("part").fill_null("") if "part" in runs else pl.lit("")
    runs = runs.with_columns(heading=heading, part=part)
    headings = runs["heading"].unique(maintain_order=True)
    rows = []
    for set_runs in runs.partition_by("set", "part"):
        row = {"Set": _part_title(set_runs)}
        for name in headings:
            seeds = set_runs.filter(heading=name)
            row[name] = format_seeds(seeds) if len(seeds) else "-"
        rows.append(row)
    return rows


def _mean_and_spread(values: pl.Series) -> str:
    """Format the mean and standard deviation over seeds, as the paper does, and count unfinished seeds."""
    finished = values.drop_nulls().to_numpy()
    if not len(finished):
        return MISSING
    text = f"{finished.mean():.1f}"
    if len(finished) > 1:
        text += f" ± {finished.std(ddof=1):.1f}"
    if values.has_nulls():
        text += f" ({values.null_count()} {MISSING})"
    return text


def _control_mean(values: pl.Series) -> str:
    """Format a control's mean. It gets no spread, since it is the same for every seed, or nearly."""
    measured = values.drop_nulls().to_numpy()
    return f"{measured.mean():.1f}" if len(measured) else "-"


def _star_if_inflated(runs: pl.DataFrame) -> str:
    """Return the star that marks an in-sample LS on too few rows, or no text if the rows are enough."""
    return "*" if is_inflated(runs) else ""
