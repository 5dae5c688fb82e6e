"""Naming runs by the settings in which they differ, as in "training.learning_rate 0.0001".

`runs.csv` has a column for each setting in which a study's runs differ, under the key's dotted name. Two
experiments on one model and task would look alike in a table, so those columns tell them apart.
"""

from collections.abc import Iterable
from itertools import combinations

import polars as pl

from shortcut_probe.pipeline.config.experiment import Experiment

TOP_LEVEL_SETTINGS = ("precision", "nli_classes")
# These change how a run is measured, and not the model. An entry that ends in a dot is a whole section.
MEASURING_SETTINGS = (
    "probe.",
    "snapshots.",
    "sizes.eval",
    "sizes.track",
    "sizes.probe",
    "tokens.eval_length",
)


def setting_columns(columns: Iterable[str]) -> list[str]:
    """Return those of a table's columns that hold a setting."""
    sections = {"model", *Experiment.model_fields}
    return [
        column
        for column in columns
        if column in TOP_LEVEL_SETTINGS or ("." in column and column.partition(".")[0] in sections)
    ]


def names_by_settings(runs: pl.DataFrame, with_measuring: bool = False) -> dict[str, str]:
    """Return for each experiment among these runs the settings that tell it from the others, as text.

    The text is empty if none do. A setting counts if two experiments have no value of it in common, since a
    method's candidates give one experiment several. `with_measuring` also uses the settings of measurement,
    where the others leave two experiments with one name.
    """
    columns = setting_columns(runs.columns)
    of_training = [column for column in columns if not column.startswith(MEASURING_SETTINGS)]
    names = _names_by(runs, of_training)
    if with_measuring and len(set(names.values())) < len(names):
        return _names_by(runs, columns)
    return names


def _names_by(runs: pl.DataFrame, columns: list[str]) -> dict[str, str]:
    experiments = {rows["experiment"][0]: rows for rows in runs.partition_by("experiment")}
    parts: dict[str, list[str]] = {name: [] for name in experiments}
    for column in columns:
        values = {
            name: rows[column].drop_nulls().unique().sort().to_list() for name, rows in experiments.items()
        }
        given = [set(listed) for listed in values.values() if listed]
        if not any(one.isdisjoint(other) for one, other in combinations(given, 2)):
            continue
        for name, listed in values.items():
            if listed:
                parts[name].append(f"{column} {' or '.join(map(_as_text, listed))}")
    return {name: ", ".join(texts) for name, texts in parts.items()}


def _as_text(value: object) -> str:
    """Return a value as a config would have it. A whole number that was read as a float loses its ".0"."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def distinct_names(runs: pl.DataFrame) -> dict[str, str]:
    """Return a different name for each experiment among these runs, or "" if there is only one.

    It is made of settings where those suffice, and otherwise starts with the experiment's own name.
    """
    names = names_by_settings(runs, with_measuring=True)
    if len(names) == 1 or len(set(names.values())) == len(names):
        return names
    return {name: ", ".join(filter(None, (name, text))) for name, text in names_by_settings(runs).items()}
