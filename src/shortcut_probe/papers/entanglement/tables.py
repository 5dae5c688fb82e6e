"""The tidy tables of the runs with a cue, as the entanglement paper's tables and figures read them.

`papers/tidy/` gathers them from the cache. Accuracies are in percent, and gaps in points.

- A *view* is a version of the evaluation rows. The cue points at the label in the aligned view, is no help
  in the clean view, and points at a wrong label in the conflicting view. The *gap* is aligned minus clean.
- A *group* is the rows with one label and one value of the cue.
- *CDRE* is the absolute cosine between a linear probe for the label and one for the shortcut. It is measured
  under two *designs* of the probe rows, crossed and applied. Its *null* is CDRE for a shuffled shortcut.
- A *deep* value is the mean over the model's last layers.
- A *refit* is a method that gives the baseline's model a new last layer.
"""

from dataclasses import dataclass, field, fields
from pathlib import Path

import polars as pl

from shortcut_probe.migrations import predates_table, with_later_measures
from shortcut_probe.pipeline.config.experiment import BUILT_IN_COLUMNS
from shortcut_probe.pipeline.registry import DESIGNS, OWN_SHORTCUT, SHORTCUTS, VIEWS
from shortcut_probe.pipeline.store.study_tables import ALSO_IN, split_shared_rows
from shortcut_probe.stats import SeedMean
from shortcut_probe.training.registry import FROZEN_METHOD

# The columns that identify rows, from the widest unit to the narrowest.
TASK_AND_MODEL = ("source", "shortcut", "model")
SETTING = ("experiment", *TASK_AND_MODEL)
CELL_KEY = (*SETTING, "ratio", "method")  # a cell has one run for each seed
RUN_KEY = (*CELL_KEY, "seed")
GROUP_KEY = (*SETTING, "ratio", "seed", "label", "cue")

GROUP_COLUMNS = (*GROUP_KEY, "train_rows", "scored_rows", "clean_rows")
SCORES = (*VIEWS, "gap", "worst_group")
CDRE_COLUMNS = tuple(f"{metric}_{design}" for design in DESIGNS for metric in ("cdre", "null_p95"))
# CDRE's two *controls*: its value for random labels, and in the same model when it is trained with no bias.
CONTROL_COLUMNS = tuple(
    f"cdre_{design}_{control}" for design in DESIGNS for control in ("random", "unbiased")
)
# For each score that is also given for the unbiased model, the column of that.
UNBIASED_COLUMNS = {"clean": "unbiased_clean", "gap": "unbiased_gap", "mean_cosine": "mean_cosine_unbiased"}
UNBIASED_COLUMNS |= {f"cdre_{design}": f"cdre_{design}_unbiased" for design in DESIGNS}


@dataclass(frozen=True)
class EntanglementTables:
    """A study's results. Each table is stored as a CSV file of its name."""

    runs: pl.DataFrame  # a row for each run, with its final scores. An unfinished run has only RUN_KEY.
    dynamics: pl.DataFrame  # a row for each run and snapshot
    layers: pl.DataFrame  # a row for each run, snapshot, probe design and layer
    candidates: pl.DataFrame  # a row for each of a method's settings that was tried on the validation rows
    # A row for each group, with its numbers of rows. The tables of early releases lack it.
    groups: pl.DataFrame = field(default_factory=lambda: pl.DataFrame([], GROUP_COLUMNS))


def with_unbiased_scores(runs: pl.DataFrame) -> pl.DataFrame:
    """Replace the column `recipe` by those of UNBIASED_COLUMNS.

    Those are the scores of the baseline with the same recipe at the neutral ratio, at which the cue says
    nothing about the label. It may be in any experiment. They are null if the study has no such run.
    """
    neutral_ratios = {name: SHORTCUTS.get(name, OWN_SHORTCUT).neutral_ratio for name in runs["shortcut"]}
    is_neutral = pl.col("ratio") == pl.col("shortcut").replace_strict(neutral_ratios)
    is_unbiased = (pl.col("method") == "baseline") & is_neutral
    return runs.with_columns(
        pl.col(score).filter(is_unbiased).first().over("recipe").alias(column)
        for score, column in UNBIASED_COLUMNS.items()
    ).drop("recipe")


def own_metric_titles(table: pl.DataFrame) -> dict[str, str]:
    """Return the heading of each column that holds a user's own metric, by the column's name.

    Every metric has a column for each design, such as `cdre_applied`.
    """
    metrics = [name.removesuffix("_applied") for name in table.columns if name.endswith("_applied")]
    users_metrics = [name for name in metrics if name not in BUILT_IN_COLUMNS and f"{name}_crossed" in table]
    return {f"{name}_{design}": f"{name}, {design}" for name in users_metrics for design in DESIGNS}


def means_over_seeds(runs: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each cell, with each measure's mean over seeds.

    A column that ends in `_ci95` is the half-width of that mean's 95% t interval. It is null for one seed.
    """
    rows = []
    for cell in runs.partition_by(CELL_KEY):
        row = cell.select(CELL_KEY).row(0, named=True)
        row["seeds"] = cell["clean"].count()
        row["missing_seeds"] = cell["clean"].null_count()
        row["extra_labels"] = cell["extra_labels"].drop_nulls().first()
        measures = (*SCORES, *CDRE_COLUMNS, *CONTROL_COLUMNS, "mean_cosine", *own_metric_titles(runs))
        for name in (*measures, "error_set", "seconds"):
            estimate = SeedMean.over_seeds(cell[name])
            row[name] = estimate.mean
            row[f"{name}_ci95"] = estimate.half_width
        rows.append(row)
    return pl.DataFrame(rows, infer_schema_length=None)


def read_tables(folder: Path) -> EntanglementTables:
    """Read the rows of the runs that have a cue and give answers, from a study's folder of tables."""
    paths = [folder / f"{table.name}.csv" for table in fields(EntanglementTables)]
    tables = [_read_table(path) for path in paths if not predates_table(path)]
    is_shown = pl.col("shortcut").is_not_null() & (pl.col("method") != FROZEN_METHOD)
    tables = [table.filter(is_shown) if "method" in table else table for table in tables]
    tables[0] = with_later_measures(tables[0])
    if "natural" not in tables[0]:
        return EntanglementTables(*tables)
    names = _experiments_by_rows(tables[0])
    on = [column for column in names.columns if column != "name"]
    renamed = []
    for table in tables:
        named = table.join(
            names.cast({key: table.schema[key] for key in on}), on, nulls_equal=True, maintain_order="left"
        )
        renamed.append(named.with_columns(experiment="name").drop("name"))
    return EntanglementTables(*renamed)


def _experiments_by_rows(runs: pl.DataFrame) -> pl.DataFrame:
    """Give each choice of training rows an experiment's `name` of its own, as in "a, fraction 0.5".

    The paper's tables tell the runs of an experiment apart only by their ratio. That is not enough for
    several selections or fractions, or for a natural ratio that equals one at which rows are drawn.
    """
    parts = [pl.col("experiment")]
    for column in ("selection", "fraction"):
        differs = pl.col(column).drop_nulls().n_unique().over("experiment") > 1
        parts.append(pl.when(differs).then(pl.format(f"{column} {{}}", column)))
    shares_ratio = pl.col("natural").n_unique().over(*SETTING, "ratio") > 1
    parts.append(pl.when(shares_ratio, "natural").then(pl.lit("natural")))
    name = pl.concat_str(parts, separator=", ", ignore_nulls=True)
    return runs.select(*SETTING, "selection", "fraction", "natural", name=name).unique()


def _read_table(path: Path) -> pl.DataFrame:
    """Read one CSV file, and give a shared run a row for each of its experiments again."""
    names_as_text = dict.fromkeys((*SETTING, "method", ALSO_IN), pl.String)  # an experiment may be called 1
    stored = pl.read_csv(path, schema_overrides=names_as_text, infer_schema_length=None, glob=False)
    table = split_shared_rows(stored)
    # A CSV file does not say what type an empty column has. All but these hold numbers.
    text_columns = (*SETTING, "method", "selection", "settings", "head", "penalty_design", "fault")
    empty = [column.name for column in table if not column.count() and column.name not in text_columns]
    return table.cast(dict.fromkeys(empty, pl.Float64))
