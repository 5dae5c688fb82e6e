"""The two tables that a study has under any analysis: `by_set`, and `measures`.

`by_set` compares the methods on the evaluation sets. `measures` is for runs with a cue, and sets CDRE beside
linear separability (LS) and the place of the fault. A *cell* is the runs that differ only in their seed.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import polars as pl

from shortcut_probe.papers.common.cells import (
    CELL_COLUMNS,
    LabelledCell,
    labelled_cells,
    rows_by_controls,
    task_title,
)
from shortcut_probe.papers.entanglement.tables import own_metric_titles
from shortcut_probe.papers.tidy.cue_tables import NOT_MEASURED
from shortcut_probe.papers.tidy.gathering import HANS_PARTS
from shortcut_probe.papers.weak_runs import TOO_WEAK, weak_runs, weakness_warning
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.pipeline.registry import VIEWS
from shortcut_probe.report.typesetting import MISSING, Panel
from shortcut_probe.stats import SeedMean
from shortcut_probe.training.registry import FROZEN_METHOD, method_entry

CDRE_DIGITS = 3
# The columns of `measures`, by their names in runs.csv.
ACCURACY_TITLES = {"aligned": "Aligned", "clean": "Clean", "conflicting": "Conflicting", "gap": "Gap"}
CDRE_TITLES = {
    "cdre_crossed": "CDRE",
    "null_p95_crossed": "CDRE null",
    "cdre_crossed_random": "CDRE, random labels",
    "cdre_crossed_unbiased": "CDRE, unbiased",
    "mean_cosine": "Cosine of the means",
}
LS_TITLES = {"ls": "LS"}
LS_CONTROL_TITLES = {"ls_untuned": "Untuned LS", "ls_shuffled": "Shuffled LS", "ls_words": "Bag of words"}
# The controls that `by_set` shows under LS, by their names in scores.csv.
SET_CONTROLS = {
    "untuned_cross_validated": "Control: untuned",
    "words_cross_validated": "Control: bag of words",
    "cross_validated_control": "Control: shuffled labels",
}
OVER_SEEDS = "the mean over seeds and, with several, its 95% t interval"
MEASURES_LEGEND = (
    "Aligned, clean and conflicting are the accuracies (%) where the cue points at the right label, says "
    "nothing, and points at a wrong one. The gap is aligned minus clean accuracy. CDRE is of the crossed "
    "probes. It is evidence of entanglement only as far as it exceeds its null, its value for random labels, "
    "and the unbiased model's. The cosine of the means compares the directions in which the label and the "
    "cue move the states, and is a dash if either moves them no more than noise does. LS is a linear probe's "
    "accuracy (%) on the conflicting rows. The fault is where an audit would put it: if a probe does well "
    "where the model does not, it is the head's. The controls of LS follow: before fine-tuning, with "
    "shuffled labels, and from the words alone. A run that had finished and kept no weights is "
    f"{NOT_MEASURED}. One that has no gap, but is near chance on every view, is {TOO_WEAK}."
)

Tabulated = tuple[pl.DataFrame, list[Panel]]  # the rows for a table's CSV file, and its panels


def by_set(runs: pl.DataFrame, scores: pl.DataFrame) -> Tabulated:
    """Tabulate each cell's accuracy and LS on each evaluation set, and its gain over the baseline."""
    numbers = []
    panels = []
    for task_scores in scores.partition_by("source", "model"):
        sets = task_scores["set"].unique(maintain_order=True).to_list()
        task_runs = runs.join(task_scores, ["experiment", "source", "model"], "semi", maintain_order="left")
        accuracies = _accuracy_titles(sets, task_runs)
        separability = {f"cross_validated_{name}": set_title(name) for name in sets}
        cells = labelled_cells(task_runs, [*accuracies, *separability])
        title = task_title(task_runs)

        answering = [cell for cell in cells if cell.runs["method"][0] != FROZEN_METHOD]
        caption = f"{title}. Accuracy (%) on each set: {OVER_SEEDS}."
        if "hans" in sets:
            caption += " HANS+ is HANS's entailment rows, and HANS- is the rest."
        panels.append(Panel(caption, [_row(cell) | _means(cell, accuracies) for cell in answering]))

        caption = f"{title}. Accuracy minus the baseline's, in points and paired by seed."
        panels.append(Panel(caption, _gain_rows(answering, task_runs, accuracies)))

        caption = (
            f"{title}. Cross-validated LS (%): a linear probe's accuracy on the state that the head reads."
        )
        rows = [_row(cell) | _means(cell, separability) for cell in cells]
        panels.append(Panel(caption, rows + _control_rows(cells, task_scores)))
        numbers += _numbers(cells, [*accuracies, *separability])
    return pl.DataFrame(numbers, infer_schema_length=None), panels


def _accuracy_titles(sets: list[str], runs: pl.DataFrame) -> dict[str, str]:
    """Return the heading of each column of `runs` that has the accuracy on one of the sets, or on a part."""
    titles: dict[str, str] = {}
    for name in sets:
        parts = ("", *HANS_PARTS) if name == "hans" else ("",)
        titles |= {f"accuracy_{name}{part}": set_title(name) + part for part in parts}
    return {column: title for column, title in titles.items() if column in runs}


def _gain_rows(cells: list[LabelledCell], runs: pl.DataFrame, titles: dict[str, str]) -> list[dict[str, str]]:
    """Return a row for each cell of another method that has a baseline among these runs."""
    rows = []
    for cell in cells:
        baseline = _baseline_of(cell, cells, runs)
        if cell.runs["method"][0] == "baseline" or baseline.is_empty():
            continue
        pairs = cell.finished.join(
            baseline.drop_nulls("run"), "seed", suffix="_baseline", maintain_order="left"
        )
        row = dict(cell.headings)
        for column, title in titles.items():
            gains = pairs[column] - pairs[f"{column}_baseline"]
            row[title] = _mean_text(gains, sign="+")
        rows.append(row)
    return rows


def _baseline_of(cell: LabelledCell, cells: list[LabelledCell], runs: pl.DataFrame) -> pl.DataFrame:
    """Return the baseline's runs in the cell's own experiment, or else those with the cell's other headings.

    The former may have no cell of their own, since another experiment can have the same runs.
    """
    as_baseline = replace(cell, runs=cell.runs.with_columns(method=pl.lit("baseline")))
    in_experiment = as_baseline.rows_of(runs)
    if len(in_experiment):
        return in_experiment
    headings = cell.headings | {"Method": method_entry("baseline").title}
    return next((other.runs for other in cells if other.headings == headings), runs.clear())


def _control_rows(cells: list[LabelledCell], scores: pl.DataFrame) -> list[dict[str, str]]:
    """Return a row for each control of LS that was measured, with its mean over the runs on each set."""
    rows = []
    for settings, alike in rows_by_controls(cells, scores).items():
        for column, title in SET_CONTROLS.items():
            headings = {"Method": title, "Settings": settings} if settings else {"Method": title}
            means = alike.drop_nulls(column).group_by("set", maintain_order=True).agg(pl.mean(column))
            if len(means):
                rows.append(headings | {set_title(name): f"{mean:.1f}" for name, mean in means.rows()})
    return rows


def measures(runs: pl.DataFrame) -> Tabulated:
    """Tabulate both papers' measures for each cell that has a cue, with a panel for each task and model."""
    numbers = []
    panels = []
    own_metrics = own_metric_titles(runs)
    columns = [*ACCURACY_TITLES, *CDRE_TITLES, *LS_TITLES, *LS_CONTROL_TITLES, *own_metrics]
    for task_runs in runs.drop_nulls("shortcut").partition_by("source", "shortcut", "model"):
        cells = labelled_cells(task_runs, columns)
        rows = []
        for cell in cells:
            row = _row(cell) | _means(cell, ACCURACY_TITLES) | _means(cell, CDRE_TITLES, CDRE_DIGITS)
            row |= _means(cell, LS_TITLES)
            if set(cell.runs["fault"]) == {NOT_MEASURED}:
                row["LS"] = NOT_MEASURED
            row["Fault"] = _faults(cell)
            rows.append(row | _means(cell, LS_CONTROL_TITLES) | _means(cell, own_metrics, CDRE_DIGITS))
        panels.append(Panel(f"{task_title(task_runs)}. Both papers' measures: {OVER_SEEDS}.", rows))
        numbers += _numbers(cells, columns)
    return pl.DataFrame(numbers, infer_schema_length=None), panels


def weak_run_notes(runs: pl.DataFrame) -> list[str]:
    """Return a note for each task and model that has runs whose small gap could be taken for robustness."""
    notes = []
    for task_runs in runs.drop_nulls("shortcut").partition_by("source", "shortcut", "model"):
        names = [cell.label for cell in labelled_cells(task_runs, VIEWS) if len(weak_runs(cell.runs))]
        if names:
            notes.append(f"{task_title(task_runs)}. {weakness_warning(weak_runs(task_runs), names)}")
    return notes


def _faults(cell: LabelledCell) -> str:
    """Return the place of the fault, or if the seeds disagree, each place with its number of seeds."""
    counts = Counter(cell.runs["fault"].fill_null(MISSING))
    if len(counts) == 1:
        return next(iter(counts))
    return ", ".join(f"{fault} ({count})" for fault, count in counts.most_common())


def _row(cell: LabelledCell) -> dict[str, str]:
    """Return the first columns of a cell's row: its headings, and how many seeds have finished."""
    seeds = str(len(cell.finished)) if cell.runs["seed"].count() else "-"
    if unfinished := len(cell.runs) - len(cell.finished):
        seeds += f" ({unfinished} {MISSING})"
    return cell.headings | {"Seeds": seeds}


def _means(cell: LabelledCell, titles: dict[str, str], digits: int = 1) -> dict[str, str]:
    """Return each column's mean over a cell's finished seeds as text, by its title."""
    runs = cell.finished
    return {title: _mean_text(runs[column], digits) for column, title in titles.items()}


def _mean_text(values: pl.Series, digits: int = 1, sign: str = "") -> str:
    """Format a mean over seeds. It is missing if no run has finished, and a dash if those runs lack it."""
    if len(values) and not values.count():
        return "-"
    return SeedMean.over_seeds(values).text(digits, sign)


def _numbers(cells: list[LabelledCell], columns: list[str]) -> list[dict[str, Any]]:
    """Return a row for each cell and each of these columns, with its mean and interval, for a CSV file."""
    rows = []
    for cell in cells:
        place = cell.runs.select(CELL_COLUMNS).row(0, named=True)
        for column in columns:
            estimate = SeedMean.over_seeds(cell.finished[column])
            rows.append(place | {"label": cell.label, "measure": column} | vars(estimate))
    return rows
