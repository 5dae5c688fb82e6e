"""Gather the results of all of a study's runs, and write them as tidy CSV files.

Every table starts with the columns of a run's *place*, which say which run a row comes from. A run that
several experiments share is written once. `runs.csv` has a row for each run, with its final scores, and with
a column for each setting in which the study's runs differ.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

from shortcut_probe.papers.entanglement.tables import with_unbiased_scores
from shortcut_probe.papers.tidy.choosing import CANDIDATE_COLUMNS, Choice
from shortcut_probe.papers.tidy.cue_tables import INTERVENTION_SCHEMA, cue_results
from shortcut_probe.papers.tidy.set_tables import LS_LAYER_SCHEMA, set_results
from shortcut_probe.pipeline.analysis import Analysis
from shortcut_probe.pipeline.registry import NATURAL
from shortcut_probe.pipeline.store.study_tables import differing_settings, merge_shared_rows, setting_text
from shortcut_probe.report.spreadsheets import write_csv

# A study's tables have those of these columns that any of its runs has.
PLACE_SCHEMA = {
    "experiment": pl.String,
    "source": pl.String,
    "shortcut": pl.String,
    "model": pl.String,
    "ratio": pl.Float64,
    "natural": pl.Boolean,  # whether `ratio` was found in the training rows, as opposed to drawn
    "selection": pl.String,
    "fraction": pl.Float64,
    "method": pl.String,
    "seed": pl.Int64,
}
RATIO_DIGITS = 3
HANS_PARTS = ("+", "-")  # its entailment rows, and the others

Row = dict[str, Any]


def write_tidy_tables(
    analysis: Analysis, choices: Sequence[Choice], folder: Path, files: Sequence[str]
) -> None:
    """Read the results of the runs' finished jobs from the cache, and write the tables among `files`."""
    places = _places(choices)
    parts: dict[str, list[pl.DataFrame]] = defaultdict(list)  # by file
    run_rows = []
    for choice, place in zip(choices, places.iter_slices(1), strict=True):
        row, tables = _results(analysis, choice)
        run_rows.append(place.row(0, named=True) | row)
        for file, table in tables.items():
            parts[file].append(place.join(table, how="cross", maintain_order="right"))

    no_rows = places.clear()
    parts["candidates.csv"].append(no_rows.hstack(pl.DataFrame(schema=CANDIDATE_COLUMNS)))
    parts["ls_layers.csv"].append(no_rows.hstack(pl.DataFrame(schema=LS_LAYER_SCHEMA)))
    parts["interventions.csv"].append(no_rows.hstack(pl.DataFrame(schema=INTERVENTION_SCHEMA)))
    parts["runs.csv"].append(_runs_table(choices, run_rows, places.columns))
    for file in set(parts) & set(files):
        table = pl.concat(parts[file], how="diagonal_relaxed")
        if file == "groups.csv":  # the methods of a setting are trained and scored on the same groups
            key = [name for name in places.columns if name != "method"]
            table = table.drop("method").unique([*key, "label", "cue"], keep="first", maintain_order=True)
        if file.endswith(".parquet"):
            table.write_parquet(folder / file)
        else:
            write_csv(merge_shared_rows(table), folder / file)


def _results(analysis: Analysis, choice: Choice) -> tuple[Row, dict[str, pl.DataFrame]]:
    """Return one run's values in `runs.csv`, and its rows of the other tables by file."""
    run = choice.run
    row: Row = {}
    tables = {"candidates.csv": pl.DataFrame(choice.candidates)} if choice.candidates else {}
    ls_layers = []
    if "shortcut" in run.place and not run.missing:
        of_cue = cue_results(choice)
        row |= of_cue.pop("runs").row(0, named=True)
        ls_layers += [of_cue.pop("ls_layers")] if "ls_layers" in of_cue else []
        tables |= {analysis.tidy_file("cue", name): table for name, table in of_cue.items()}
        if "dataset" in run.manifests:
            row["train_ratio"] = run.manifests["dataset"]["ratio"]
    elif not run.missing:
        row |= {"train_rows": choice.train_rows, "settings": choice.settings}
        row |= {"seconds": choice.seconds, "run": run.key}

    if not run.missing:
        row["model_weights"] = run.model_weights

    of_sets = set_results(choice)
    if not choice.is_decided:
        of_sets = {name: table.clear() for name, table in of_sets.items()}
    of_sets["scores"] = of_sets["scores"].with_columns(
        model_weights=pl.lit(row.get("model_weights"), pl.Int64)
    )
    ls_layers += [of_sets.pop("ls_layers")] if "ls_layers" in of_sets else []
    row |= _set_columns(of_sets["scores"], of_sets["accuracies"])
    tables |= {analysis.tidy_file("set", name): table for name, table in of_sets.items()}
    if ls_layers:
        tables["ls_layers.csv"] = pl.concat(ls_layers, how="diagonal")
    return row, tables


def _set_columns(scores: pl.DataFrame, accuracies: pl.DataFrame) -> Row:
    """Return a run's accuracy and cross-validated linear separability on each set, by their column."""
    row = {}
    for name, part, accuracy in accuracies.select("set", "part", "accuracy").iter_rows():
        if part in ("", *HANS_PARTS):
            row[f"accuracy_{name}{part}"] = accuracy
    return row | {f"cross_validated_{name}": value for name, value in scores["set", "cross_validated"].rows()}


def _places(choices: Sequence[Choice]) -> pl.DataFrame:
    """Return each run's place. A natural ratio becomes its mean over the seeds, which then share one cell."""

    def without_seed(choice: Choice) -> tuple[Any, ...]:
        return tuple(value for key, value in choice.run.place.items() if key not in ("method", "seed"))

    found_ratios = defaultdict(list)
    for choice in choices:
        if "dataset" in choice.run.manifests:
            found_ratios[without_seed(choice)].append(choice.run.manifests["dataset"]["ratio"])

    places = [dict(choice.run.place) for choice in choices]
    has_natural = any(place.get("ratio") == NATURAL for place in places)
    for choice, place in zip(choices, places, strict=True):
        if has_natural and "ratio" in place:
            place["natural"] = place["ratio"] == NATURAL
        if place.get("natural"):
            ratios = found_ratios[without_seed(choice)]
            place["ratio"] = round(fmean(ratios), RATIO_DIGITS) if ratios else None
    schema = {name: dtype for name, dtype in PLACE_SCHEMA.items() if any(name in place for place in places)}
    return pl.DataFrame(places, schema)


def _runs_table(choices: Sequence[Choice], rows: list[Row], place_columns: list[str]) -> pl.DataFrame:
    """Return the table of `runs.csv`, given each run's place and results."""
    settings = [choice.run.planned_settings for choice in choices]
    differing = differing_settings(settings)
    rows = [
        row | {key: setting_text(of_run[key]) if key in of_run else None for key in differing}
        for row, of_run in zip(rows, settings, strict=True)
    ]
    _join_rows_of_one_run(choices, rows, differing)

    table = pl.DataFrame(rows, infer_schema_length=None)
    if "recipe" in table:
        of_cue = with_unbiased_scores(table.with_columns(pl.col("shortcut").fill_null("")))
        table = of_cue.with_columns(table["shortcut"])
    return table.select(*place_columns, *differing, pl.exclude(*place_columns, *differing))


def _join_rows_of_one_run(choices: Sequence[Choice], rows: list[Row], settings: list[str]) -> None:
    """Give a run with no cue the same row in each of its experiments, with the sets that any of them scores.

    Their settings are then listed together. An experiment whose results differ, as they do with another
    `sizes.eval` or `probe.C`, keeps a row of its own.
    """
    groups: list[list[Row]] = []
    for choice, row in zip(choices, rows, strict=True):
        if "shortcut" in choice.run.place or choice.run.missing:
            continue
        fitting = (group for group in groups if all(_agree(row, other, settings) for other in group))
        if group := next(fitting, None):
            group.append(row)
        else:
            groups.append([row])

    for group in groups:
        joined = {column: value for row in group for column, value in row.items() if value is not None}
        for key in settings:
            joined[key] = " / ".join(dict.fromkeys(row[key] for row in group if row[key])) or None
        for row in group:
            row |= joined | {"experiment": row["experiment"]}


def _agree(row: Row, other: Row, settings: list[str]) -> bool:
    """Return whether two rows are of one run, and have the same results wherever both have one."""
    compared = (row.keys() & other.keys()) - {"experiment", *settings}
    return all(row[column] == other[column] or None in (row[column], other[column]) for column in compared)
