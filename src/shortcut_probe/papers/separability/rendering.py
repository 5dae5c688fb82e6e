"""Tables 1, 2, 3, 4 and 8 of the separability paper, and a summary of every cell over its seeds."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.sources import SOURCES, source_title
from shortcut_probe.papers.claims import write_claims
from shortcut_probe.papers.page import write_text
from shortcut_probe.papers.published import Paper, Place
from shortcut_probe.pipeline.store.stored_run import StoredRun
from shortcut_probe.report.spreadsheets import write_csv
from shortcut_probe.report.typesetting import MISSING, Panel, number, write_notes, write_panels
from shortcut_probe.stats import SeedMean

from . import overview
from .claims import against_all, claims
from .overview import few_label_panels
from .tables import (
    MEASURES,
    MIN_ROWS_PER_FEATURE,
    SeparabilityTables,
    first_experiment,
    full_runs,
    is_inflated,
    make_tables,
    sample_notes,
    set_title,
    write_tidy,
)

PAPER = Paper("separability")
OVER_SEEDS = "With several seeds: mean ± standard deviation."

Table = tuple[pl.DataFrame, list[Panel]]  # the numbers, and their layout

SELECTIONS = {"all": "all", "balanced": "overlap-balanced", "random": "random, as many"}
CELL = ("source", "model", "selection", "fraction", "set")


def write_report(
    results: Sequence[StoredRun], notes: Sequence[str], folder: Path, files: Sequence[str]
) -> None:
    write_tables(make_tables(results), [*notes, *sample_notes(results)], folder, files)


def write_tables(
    tables: SeparabilityTables, notes: Sequence[str], folder: Path, files: Sequence[str]
) -> None:
    makers: dict[str, Callable[[SeparabilityTables], Table]] = {
        "table1": partial(_accuracy, "Table 1", "mnli"),
        "table2": _separability,
        "table3": _balancing,
        "table4": _best_and_worst,
        "table8": partial(_accuracy, "Table 8", "snli"),
    }
    write_tidy(tables, folder)
    write_notes(folder, notes)
    beside, details = [], []
    for name, make in makers.items():
        if f"{name}.md" in files:
            numbers, (main, *others) = make(tables)
            beside.append(PAPER.beside(main, name))
            numbers = PAPER.with_columns(numbers, name, partial(_place, name))
            _write(folder / name, numbers, [beside[-1], *others], notes)
            details += others
    refits, (means, summary), changes = few_label_panels(tables), summary_table(tables), change_panel(tables)
    _write(folder / "summary", means, [summary, changes], notes)
    if "few_labels.md" in files:
        write_panels(folder / "few_labels", refits, notes)
    verdicts = claims(tables)
    write_claims(folder, verdicts)
    sections = {
        "Which method to use": [overview.advice_panel(tables)],
        "Beside the paper": beside,
        "Controls": details,
        "Few labels": refits,
        "Paired differences": [changes],
        "Groups": [overview.group_panel(tables)],
        "Every cell": [summary],
    }
    write_text(folder, PAPER, verdicts, sections, notes, {"Which method to use": overview.LEGEND})


def _place(table: str, row: dict[str, Any]) -> Place:
    title, source = set_title(row["set"]) + (row.get("part") or ""), source_title(row["source"])
    if table == "table3":
        return {"Tuned on": source, "Training rows": SELECTIONS[row["selection"]]}, {"accuracy": title}
    if table == "table4":
        trial = "high" if row["trial"].startswith("best") else "low"
        return {"Tuned on": source, "Trial": trial}, {"accuracy": "Accuracy", "in_sample": "In-sample LS"}
    return {"Set": title}, {"in_sample" if table == "table2" else "accuracy": None}


def _write(stem: Path, numbers: pl.DataFrame, panels: Sequence[Panel], notes: Sequence[str]) -> None:
    write_csv(numbers, stem.with_suffix(".csv"))
    write_panels(stem, panels, notes)


def _estimate(values: pl.Series) -> str:
    found = values.drop_nulls().to_numpy()
    if not len(found):
        return MISSING
    spread = f" ± {found.std(ddof=1):.1f}" if len(found) > 1 else ""
    return f"{found.mean():.1f}{spread}" + (
        f" ({values.null_count()} {MISSING})" if values.has_nulls() else ""
    )


def _star(runs: pl.DataFrame) -> str:
    return "*" if is_inflated(runs) else ""


def _control(values: pl.Series) -> str:
    """The same for every seed, or nearly."""
    found = values.drop_nulls().to_numpy()
    return f"{found.mean():.1f}" if len(found) else "-"


def _grid(table: pl.DataFrame, column: pl.Expr, cell: Callable[[pl.DataFrame], str]) -> list[dict[str, str]]:
    """A row for each set (and part), and a column for each value of `column`."""
    table = table.with_columns(
        column=column, part=pl.col("part").fill_null("") if "part" in table else pl.lit("")
    )
    columns = table["column"].unique(maintain_order=True)
    return [
        {"Set": set_title(rows["set"][0]) + rows["part"][0]}
        | {name: "-" if (runs := rows.filter(column=name)).is_empty() else cell(runs) for name in columns}
        for rows in table.partition_by("set", "part")
    ]


def _accuracy(name: str, source: str, tables: SeparabilityTables) -> Table:
    rows = full_runs(tables.accuracies).filter(source=source)
    caption = (
        f"{name}. Accuracy (%) of models tuned on {source_title(source)}. {OVER_SEEDS} HANS+ is its "
        "entailment rows, and HANS- the rest."
    )
    return rows, [Panel(caption, _grid(rows, pl.col("model"), lambda runs: _estimate(runs["accuracy"])))]


def _largest_runs(tables: SeparabilityTables) -> pl.DataFrame:
    """A study that has no run on all of the rows still shows the largest that it has."""
    is_plain = pl.col("selection") == "all"
    runs = tables.scores.filter(is_plain | ~is_plain.any().over("source", "model"))
    runs = runs.filter(pl.col("selection") == pl.col("selection").first().over("source", "model"))
    runs = runs.filter(pl.col("fraction") == pl.col("fraction").max().over("source", "model"))
    return first_experiment(runs, "source", "model", "set")


def control_panel(tables: SeparabilityTables) -> Panel:
    details = [
        {
            "Tuned on": source_title(rows["source"][0]),
            "Model": rows["model"][0],
            "Set": set_title(rows["set"][0]) + title,
            "Accuracy": _estimate(rows["accuracy"]),
            "LS": _estimate(rows[metric]),
            "Untuned LS": _control(rows[f"untuned_{metric}"]),
            "Bag of words": _control(rows[f"words_{metric}"]),
        }
        for rows in _largest_runs(tables).partition_by("source", "model", "set")
        for metric, title in (("cross_validated", ""), ("held_out_family", ", unseen subcases"))
        if not title or rows[metric].count()
    ]
    caption = (
        "Cross-validated LS (%) beside the head's accuracy, and beside probes that owe nothing to "
        "fine-tuning."
    )
    return Panel(caption, details)


def _separability(tables: SeparabilityTables) -> Table:
    runs = _largest_runs(tables)
    source = pl.col("source").replace({name: entry.title for name, entry in SOURCES.items()})
    column = pl.format("{} ({})", "model", source)

    def with_control(metric: str, runs: pl.DataFrame) -> str:
        flag = _star(runs) if metric == "in_sample" else ""
        return f"{_estimate(runs[metric])}{flag} ({_control(runs[f'{metric}_control'])})"

    in_sample = (
        f"Table 2. In-sample LS (%), the paper's measure; in brackets, with shuffled labels. {OVER_SEEDS} A "
        f"star marks fewer than {MIN_ROWS_PER_FEATURE} rows a dimension, where a probe fits much of any "
        "labelling."
    )
    return runs, [
        Panel(in_sample, _grid(runs, column, partial(with_control, "in_sample"))),
        Panel(
            "Cross-validated LS (%); in brackets, with shuffled labels.",
            _grid(runs, column, partial(with_control, "cross_validated")),
        ),
        control_panel(tables),
    ]


def _balancing(tables: SeparabilityTables) -> Table:
    keys = ("experiment", "source", "model")
    rows = tables.accuracies.with_columns(pl.col("part").fill_null("")).filter(
        (pl.col("selection") == "balanced").any().over(keys),
        pl.col("fraction") == pl.col("fraction").max().over(keys),
        pl.col("part").str.len_chars() <= 1,
    )
    sizes = tables.scores.group_by(*keys, "selection", "fraction").agg(pl.mean("train_rows"))
    rows = first_experiment(rows, "source", "model", "selection").join(
        sizes, (*keys, "selection", "fraction"), maintain_order="left"
    )
    lines = [
        {
            "Tuned on": source_title(runs["source"][0]),
            "Model": runs["model"][0],
            "Training rows": f"{SELECTIONS[runs['selection'][0]]}: {number(runs['train_rows'][0], 0)}",
        }
        | {
            set_title(part["set"][0]) + part["part"][0]: _estimate(part["accuracy"])
            for part in runs.partition_by("set", "part")
        }
        for runs in rows.partition_by("source", "model", "selection")
    ]
    return rows, [
        Panel(f"Table 3. Accuracy (%) after training on overlap-balanced rows. {OVER_SEEDS}", lines)
    ]


def _best_and_worst(tables: SeparabilityTables) -> Table:
    hans = tables.scores.filter(set="hans", selection="all", fraction=1.0)
    hans = first_experiment(hans.filter(pl.len().over("experiment", "model") > 1), "source", "model")
    trials = [
        runs.sort("accuracy", descending=trial == "best", nulls_last=True, maintain_order=True)
        .head(1)
        .with_columns(trial=pl.lit(f"{trial} of {runs['accuracy'].count()}"))
        for runs in hans.partition_by("source", "model")
        for trial in ("best", "worst")
    ]
    lines = [
        {
            "Tuned on": source_title(run["source"]),
            "Model": run["model"],
            "Trial": run["trial"],
            "Seed": str(run["seed"]),
            "Accuracy": number(run["accuracy"]),
            "In-sample LS": number(run["in_sample"]) + _star(hans.filter(model=run["model"])),
            "Cross-validated LS": number(run["cross_validated"]),
        }
        for run in pl.concat(trials).to_dicts()
    ]
    return pl.concat(trials), [
        Panel(
            "Table 4. The seeds with the best and the worst accuracy on HANS (%). A star is as in Table 2.",
            lines,
        )
    ]


def summary_table(tables: SeparabilityTables) -> tuple[pl.DataFrame, Panel]:
    numbers, rows = [], []
    for runs in first_experiment(tables.scores, *CELL).partition_by(CELL):
        estimates = {measure: SeedMean.over_seeds(runs[measure]) for measure in MEASURES}
        cell = runs.select(CELL).row(0, named=True)
        numbers += [cell | {"measure": measure} | vars(estimate) for measure, estimate in estimates.items()]
        rows.append(
            _headings(runs) | {MEASURES[measure]: found.text() for measure, found in estimates.items()}
        )
    caption = "Every cell of the study (%): the mean over seeds and, with several, its 95% t interval."
    return pl.DataFrame(numbers, infer_schema_length=None), Panel(caption, rows)


def change_panel(tables: SeparabilityTables) -> Panel:
    rows = [
        _headings(runs) | {"Accuracy": SeedMean.over_seeds(runs["change"]).text(sign="+")}
        for runs in against_all(tables.scores).partition_by(CELL)
    ]
    return Panel("Against training on all rows: points, paired by seed, with 95% t intervals.", rows)


def _headings(runs: pl.DataFrame) -> dict[str, str]:
    source, model, selection, fraction, name = runs.select(CELL).row(0)
    return {
        "Tuned on": source_title(source),
        "Model": model,
        "Training rows": SELECTIONS[selection] + (f", {100 * fraction:g}%" if fraction < 1 else ""),
        "Set": set_title(name),
        "Seeds": str(runs["accuracy"].count()) if runs["seed"].count() else "-",
    }
