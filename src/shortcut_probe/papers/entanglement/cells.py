"""Which runs a table, figure or claim shows, and what it calls them.

The functions take the `runs` table of `tables.EntanglementTables`, or another with its identifying columns.
A *setting* is one experiment's source, shortcut and model. A *cell* is a setting at one ratio with one
method, and has a run for each seed. The *ratio* is the share of training rows whose cue points at the label.
"""

from collections.abc import Iterable
from typing import Any

import polars as pl

from shortcut_probe.papers.claims import weak_model_reason
from shortcut_probe.papers.columns import CUE_TITLE, SOURCE_TITLE, is_first, is_largest, varies
from shortcut_probe.papers.names import distinct_names
from shortcut_probe.papers.published import Paper
from shortcut_probe.pipeline.registry import NATURAL
from shortcut_probe.stats import SeedMean
from shortcut_probe.training.registry import PROMPTED_METHOD, method_entry

from .tables import SETTING, TASK_AND_MODEL

PAPER = Paper("entanglement")
NO_RATIO = "-"
HIGH_RATIO = 0.9  # a claim about strongly biased training reads no run below this ratio


def runs_that_vary(runs: pl.DataFrame, column: str) -> pl.DataFrame:
    """For each task and model, keep the experiments that have several values of `column`.

    If none has, all of them are kept. Tasks and models come in the order in which they first appear.
    """
    marked = runs.with_columns(varies=varies(column, SETTING), position=pl.int_range(pl.len()))
    in_order = marked.sort(pl.col("position").min().over(TASK_AND_MODEL), maintain_order=True)
    any_varies = pl.col("varies").any().over(TASK_AND_MODEL)
    return in_order.filter(pl.col("varies") | ~any_varies).drop("varies", "position")


def sweep_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """Return the runs that show the effect of the ratio: the baseline's, or else the first method's."""
    is_baseline = pl.col("method") == "baseline"
    has_baseline = is_baseline.any().over(SETTING)
    sweeps = runs_that_vary(runs, "ratio").filter(is_baseline | ~has_baseline)
    return keep_first(sweeps, "method")


def comparison_runs(runs: pl.DataFrame) -> pl.DataFrame:
    """Return the runs that compare methods, at each setting's highest ratio, with a `task` column."""
    return with_task_titles(at_highest_ratio(runs_that_vary(runs, "method")))


def compared_settings(runs: pl.DataFrame) -> list[pl.DataFrame]:
    """Return the rows of `comparison_runs`, as a table for each setting."""
    return comparison_runs(runs).partition_by(SETTING)


def most_biased_runs(runs: pl.DataFrame, *methods: str) -> pl.DataFrame:
    """Return these methods' finished runs at each setting's highest ratio, with a `task` column.

    A setting is left out if that ratio is below HIGH_RATIO, or if it lacks one of the methods. It is also
    left out if another experiment has all of its runs, so that a claim does not count them twice.
    """
    runs = at_highest_ratio(runs.drop_nulls("run"))
    runs = runs.filter(pl.col("ratio") >= HIGH_RATIO, pl.col("method").is_in(methods))
    runs = runs.filter(pl.col("method").n_unique().over(SETTING) == len(methods))
    kept: list[pl.DataFrame] = []
    for setting in sorted(runs.partition_by(SETTING), key=len, reverse=True):
        if not any(set(setting["run"]) <= set(other["run"]) for other in kept):
            kept.append(setting)
    return with_task_titles(pl.concat(kept) if kept else runs)


def keep_first(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """Keep the rows that have their setting's first listed value of `column`, such as its first seed."""
    return table.filter(is_first(column, SETTING))


def at_highest_ratio(table: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows that have their setting's highest ratio."""
    return table.filter(is_largest("ratio", SETTING))


def one_run_per_seed(setting: pl.DataFrame) -> pl.DataFrame:
    """Keep each seed's first run. The order is fixed, because it decides the last digit of a mean."""
    return setting.unique("seed", keep="first", maintain_order=True)


def pair_by_seed(runs: pl.DataFrame, method: str, other: str) -> pl.DataFrame:
    """Return a row for each setting and seed that has both methods. `other`'s columns end in `_other`.

    `runs` must have only one ratio for each setting.
    """
    return runs.filter(method=method).join(
        runs.filter(method=other), on=(*SETTING, "seed"), suffix="_other", maintain_order="left"
    )


def doubt_about_model(setting: pl.DataFrame) -> str | None:
    """Return why one setting's runs show nothing about shortcuts, or None if they count.

    They count only if the same model, trained with no bias, learns the task well and alike in every seed.
    """
    seeds = one_run_per_seed(setting.drop_nulls("chance"))
    chance = seeds["chance"].to_numpy().mean() if len(seeds) else None
    return weak_model_reason(seeds["unbiased_clean"], chance)


def with_task_titles(table: pl.DataFrame) -> pl.DataFrame:
    """Add the column `task`, with titles such as "Capitalization, SST-2".

    Where several experiments have the same task and model, what tells them apart follows in brackets.
    """
    names: dict[tuple[str, ...], str] = {}
    for key, rows in table.group_by(TASK_AND_MODEL):
        names |= {(experiment, *key): name for experiment, name in distinct_names(rows).items()}
    name = pl.lit(
        pl.Series([names[setting] for setting in table.select(SETTING).iter_rows()], dtype=pl.String)
    )
    title = pl.format("{}, {}", CUE_TITLE, SOURCE_TITLE)
    return table.with_columns(
        task=pl.when(name != "").then(pl.format("{} ({})", title, name)).otherwise(title)
    )


def published_row_key(run: dict[str, Any]) -> dict[str, str]:
    """Return the task and ratio under which the paper's tables would list this run."""
    return {"Task": without_experiment(run["task"]), "Ratio": _ratio_text(run["ratio"], [run["method"]])}


def without_experiment(task: str) -> str:
    """Return a task's title without the bracket that `with_task_titles` may have added."""
    return task.split(" (")[0]


def setting_headings(runs: pl.DataFrame) -> dict[str, str]:
    """Return the first columns of the table row for these runs, which share a task, model and ratio."""
    return {"Task": runs["task"][0], "Model": runs["model"][0], "Ratio": ratio_title(runs)}


def ratio_title(runs: pl.DataFrame) -> str:
    """Return the ratio that these runs share, as in "99%". It is a dash for a prompted model."""
    return _ratio_text(runs["ratio"][0], runs["method"])


def _ratio_text(ratio: float | None, methods: Iterable[str]) -> str:
    if set(methods) == {PROMPTED_METHOD}:  # it has no training rows
        return NO_RATIO
    if ratio is None:  # its rows are yet to be counted
        return NATURAL
    return f"{100 * ratio:g}%"


def with_ratio(title: str, runs: pl.DataFrame, lead_in: str = "") -> str:
    """Return a title followed by the ratio that these runs share, if they have one."""
    ratio = ratio_title(runs)
    return title if ratio == NO_RATIO else f"{title}, {lead_in}{ratio}"


def setting_title(runs: pl.DataFrame, design: str = "") -> str:
    """Return the task and model that these runs share, followed by the probe design if one is given."""
    title = f"{runs['task'][0]}, {runs['model'][0]}"
    return f"{title}, {design} probes" if design else title


def method_title(runs: pl.DataFrame) -> str:
    """Return the title of the method that these runs share."""
    return method_entry(runs["method"][0]).title


def mean_columns(runs: pl.DataFrame, scores: Iterable[str]) -> dict[str, str]:
    """Return each score's mean over these runs, with its 95% interval, as text by heading."""
    return {score_title(score): SeedMean.over_seeds(runs[score]).text() for score in scores}


def score_title(score: str) -> str:
    """Turn a column's name into a heading: "worst_group" becomes "Worst group"."""
    return score.replace("_", " ").capitalize()
