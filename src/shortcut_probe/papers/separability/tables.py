"""The tidy tables of the evaluation sets, as the separability paper's tables and figures read them.

Every table starts with the columns that say which run a row comes from. A run's `selection` says how its
training rows were chosen, and `fraction` what share of those it was trained on. A finished checkpoint has no
`seed`. Accuracies and LS (linear separability, the accuracy of a linear probe on the states) are in percent.

`papers/tidy/` gathers the tables from the cache. The paper is about plain fine-tuning on rows as they are, so
runs with another method or a planted cue are left out here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.sources import NLI, PARAPHRASE, source_title
from shortcut_probe.papers.columns import is_first, is_largest
from shortcut_probe.papers.names import names_by_settings
from shortcut_probe.papers.separability import PLAIN_METHODS
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.pipeline.store.arrays import scan_table
from shortcut_probe.pipeline.store.study_tables import split_shared_rows

MIN_ROWS_PER_FEATURE = 10  # below this, a probe fits almost any labels in sample
MODEL_KEYS = ("source", "model")  # together, these columns name a fine-tuned model
POINTS_FILE = "points.parquet"

# The ways to score a probe. A control has shuffled labels, and a family is a subcase of a challenge set.
LS_METRICS = (
    "in_sample",
    "in_sample_control",
    "cross_validated",
    "cross_validated_control",
    "held_out_family",
)
# The same scores without fine-tuning: on the untuned encoder's states, and on a bag of words.
CONTROLS = (*(f"untuned_{name}" for name in LS_METRICS), "words_cross_validated", "words_held_out_family")
MEASURE_TITLES = {
    "accuracy": "Accuracy",
    "in_sample": "In-sample LS",
    "cross_validated": "Cross-validated LS",
}

TEXT = pl.String
INT = pl.Int64
FLOAT = pl.Float64
RUN_SCHEMA = {
    "experiment": TEXT,
    "source": TEXT,
    "model": TEXT,
    "selection": TEXT,
    "fraction": FLOAT,
    "seed": INT,
}
# Each table's columns after those of RUN_SCHEMA. `features` is the width of a state, and `chance` is the
# commonest label's share.
SCHEMAS: dict[str, dict[str, Any]] = {
    "scores": {"set": TEXT, "train_rows": INT, "model_weights": INT, "rows": INT, "features": INT}
    | dict.fromkeys(("accuracy", *LS_METRICS, *CONTROLS, "chance"), FLOAT),
    "accuracies": {"set": TEXT, "part": TEXT, "rows": INT, "accuracy": FLOAT},
    "dynamics": {"set": TEXT, "step": INT, "rows": INT, "features": INT}
    | dict.fromkeys(("accuracy", *LS_METRICS), FLOAT),
    "layers": {"set": TEXT, "layer": INT} | dict.fromkeys(LS_METRICS, FLOAT),
    "overlap": {"stage": TEXT, "overlap": INT, "label": TEXT, "rows": INT},
    "variance": {"role": TEXT, "component": INT, "explained": FLOAT},
    "few_labels": {"set": TEXT, "draw": INT, "labels": INT}
    | dict.fromkeys(("challenge", "unseen", "ordinary", "worst_group", "seconds"), FLOAT),
    "points": {"role": TEXT, "set": TEXT, "label": TEXT, "prediction": TEXT}
    | dict.fromkeys("xyz", pl.Float32),
}


@dataclass(frozen=True)
class SeparabilityTables:
    """A study's tidy tables. Each comment says what a table has one row for, within each run."""

    scores: pl.DataFrame  # an evaluation set
    accuracies: pl.DataFrame  # a set (the part ""), or a part of HANS by label and by heuristic
    dynamics: pl.DataFrame  # a set at one step of training
    layers: pl.DataFrame  # a set at one layer
    overlap: pl.DataFrame  # a label and a bin of word overlap, before or after selecting the training rows
    variance: pl.DataFrame  # a principal component of the states
    few_labels: pl.DataFrame  # a refitted head, by its number of challenge labels and its random draw
    points: pl.DataFrame  # a text, with its state on the first three principal components


def read_tables(folder: Path) -> SeparabilityTables:
    """Read the rows of the plain runs from a study's folder of tables."""
    titles = _model_titles(folder / "runs.csv")
    tables = {}
    for name, schema in SCHEMAS.items():
        if name == "points":
            table = scan_table(folder / POINTS_FILE).collect()
        else:
            stored = pl.read_csv(
                folder / f"{name}.csv", schema_overrides=RUN_SCHEMA | schema, infer_schema=False, glob=False
            )
            table = split_shared_rows(stored)
        # The tables of earlier releases lack some measures, such as `chance`.
        absent = {column: pl.lit(None, dtype) for column, dtype in schema.items() if column not in table}
        table = table.with_columns(**absent)
        experiment_and_model = pl.concat_str("experiment", *MODEL_KEYS, separator="\n")
        title = experiment_and_model.replace_strict(titles, default=pl.col("model"), return_dtype=TEXT)
        tables[name] = _plain_runs(table).with_columns(model=title).select(*RUN_SCHEMA, *schema)
    return SeparabilityTables(**tables)


def _plain_runs(table: pl.DataFrame) -> pl.DataFrame:
    """Keep the rows of plain fine-tuning on natural rows. A run with several cues counts once."""
    if "method" in table:  # the tables of earlier releases have no other runs
        table = table.filter(pl.col("method").is_in(PLAIN_METHODS), pl.col("selection").is_not_null())
    if "shortcut" in table:
        table = table.filter(pl.col("shortcut").eq_missing(pl.col("shortcut").first().over("experiment")))
    return table


def _model_titles(runs_file: Path) -> dict[str, str]:
    """Return the title of each model that experiments train with different settings, as in "bert (...)".

    A key is the experiment, the source and the model, each on a line.
    """
    if not runs_file.exists():  # earlier releases wrote none
        return {}
    runs = _plain_runs(split_shared_rows(pl.read_csv(runs_file, infer_schema=False, glob=False)))
    titles = {}
    for (source, model), rows in runs.group_by(MODEL_KEYS):
        for experiment, settings in names_by_settings(rows).items():
            if settings:
                titles[f"{experiment}\n{source}\n{model}"] = f"{model} ({settings})"
    return titles


def first_experiment(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Where several experiments have rows for the same `keys`, keep those of the one that is listed first."""
    return table.filter(is_first("experiment", keys))


def full_runs(table: pl.DataFrame) -> pl.DataFrame:
    """Keep the runs that were trained on all rows, from one experiment for each model and set."""
    return first_experiment(table.filter(selection="all", fraction=1.0), *MODEL_KEYS, "set")


def first_training(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Keep one way of training for each value of `keys`: the first selection, at its largest fraction."""
    return table.filter(is_first("selection", keys)).filter(is_largest("fraction", keys))


def seeds_on_hans(scores: pl.DataFrame) -> pl.DataFrame:
    """Keep the scores on HANS of the models that were trained on all rows with several seeds."""
    hans = scores.filter(set="hans", selection="all", fraction=1.0)
    has_several_seeds = pl.len().over("experiment", *MODEL_KEYS) > 1
    return first_experiment(hans.filter(has_several_seeds), *MODEL_KEYS)


def paired_with_all_rows(scores: pl.DataFrame) -> pl.DataFrame:
    """Pair each run on selected rows with the run of the same seed and fraction whose selection is "all".

    The new column `plain` is the latter's accuracy, and `change` is the run's own accuracy minus that. Only
    each model's largest fraction is kept.
    """
    keys = ("experiment", *MODEL_KEYS, "fraction", "set", "seed")
    plain = scores.filter(selection="all").select(*keys, plain="accuracy")
    runs = scores.filter(pl.col("selection") != "all").join(plain, on=keys, maintain_order="left")
    runs = runs.filter(is_largest("fraction", MODEL_KEYS))
    runs = first_experiment(runs, *MODEL_KEYS, "selection", "set")
    return runs.with_columns(change=pl.col("accuracy") - pl.col("plain"))


def is_inflated(table: pl.DataFrame) -> bool:
    """Return whether any in-sample LS in the table was measured on too few rows to mean much."""
    return bool((table["rows"] < MIN_ROWS_PER_FEATURE * table["features"]).any())


def cell_title(rows: pl.DataFrame) -> str:
    """Name the model and the set of a table's first row, as in "bert (MNLI), HANS"."""
    return f"{rows['model'][0]} ({source_title(rows['source'][0])}), {set_title(rows['set'][0])}"


def in_label_order(labels: pl.Series) -> list[str]:
    """Return the distinct labels: the built-in ones in their usual order, then any others alphabetically."""
    built_in = [name for name in (*NLI, "non-entailment", *PARAPHRASE) if name in labels]
    return built_in + sorted(set(labels) - set(built_in))
