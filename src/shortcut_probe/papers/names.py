"""Naming runs by the settings in which they differ, as in "training.learning_rate 0.0001".

`runs.csv` has a column for each setting in which a study's runs differ, under the key's dotted name. Two
experiments on one model and task would look alike in a table, so those columns tell them apart.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations

import polars as pl

from shortcut_probe.pipeline.config.experiment import Experiment
from shortcut_probe.pipeline.store.study_tables import MEASURING_SETTINGS

TOP_LEVEL_SETTINGS = ("precision", "nli_classes")


def setting_columns(columns: Iterable[str]) -> list[str]:
    """Return those of a table's columns that hold a setting."""
    sections = {"model", *Experiment.model_fields}
    return [
        column
        for column in columns
        if column in TOP_LEVEL_SETTINGS or ("." in column and column.partition(".")[0] in sections)
    ]


def differing_settings(runs: pl.DataFrame, with_measuring: bool = False) -> list[str]:
    """Return the settings that tell the experiments among these runs apart.

    A setting counts if two experiments have no value of it in common, since a method's candidates give one
    experiment several. The settings of measurement count only `with_measuring`.
    """
    experiments = runs.partition_by("experiment")
    differing = []
    for column in setting_columns(runs.columns):
        if column.startswith(MEASURING_SETTINGS) and not with_measuring:
            continue
        values = [set(rows[column].drop_nulls()) for rows in experiments if rows[column].count()]
        if any(one.isdisjoint(other) for one, other in combinations(values, 2)):
            differing.append(column)
    return differing


def settings_text(runs: pl.DataFrame, settings: Iterable[str]) -> str:
    """Return these runs' values of the settings, as in "jtt.upweight 5 or 20". It omits those they lack."""
    parts = []
    for column in settings:
        values = runs[column].drop_nulls().unique().sort()
        if len(values):
            parts.append(f"{column} {' or '.join(map(_as_text, values))}")
    return ", ".join(parts)


def _as_text(value: object) -> str:
    """Return a value as a config would have it. A whole number that was read as a float loses its ".0"."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def names_by_settings(runs: pl.DataFrame) -> dict[str, str]:
    """Return for each experiment among these runs how it trains unlike the others, or "" if it does not."""
    settings = differing_settings(runs)
    return {rows["experiment"][0]: settings_text(rows, settings) for rows in runs.partition_by("experiment")}


def distinct_names(runs: pl.DataFrame) -> dict[str, str]:
    """Return a different name for each experiment among these runs, or "" if there is only one."""
    experiments = runs.partition_by("experiment")
    names = name_groups(experiments, [""] * len(experiments))
    return {rows["experiment"][0]: name for rows, name in zip(experiments, names, strict=True)}


def name_groups(groups: Sequence[pl.DataFrame], titles: Sequence[Hashable]) -> list[str]:
    """Name groups of runs, each from one experiment, so that no two have both the same title and name.

    A name has the settings of training in which the experiments differ, and more only where it has to.
    """
    settings = differing_settings(pl.concat(groups))
    names = [settings_text(group, settings) for group in groups]
    alike = defaultdict(list)
    for index, title_and_name in enumerate(zip(titles, names, strict=True)):
        alike[title_and_name].append(index)
    for indexes in alike.values():
        additions = _tell_apart([groups[index] for index in indexes])
        for index, addition in zip(indexes, additions, strict=True):
            names[index] = ", ".join(filter(None, (addition, names[index])))
    return names


def _tell_apart(groups: Sequence[pl.DataFrame]) -> list[str]:
    """Name groups that train alike: by a setting of measurement, by all of those, or else by experiment."""
    differing = differing_settings(pl.concat(groups), with_measuring=True)
    for settings in (*([setting] for setting in sorted(differing)), differing):
        names = [settings_text(group, settings) for group in groups]
        if len(set(names)) == len(names):
            return names
    return [group["experiment"][0] for group in groups]
