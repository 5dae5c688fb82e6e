"""The two tables that a study has under any analysis: `by_set`, and `measures`.

`by_set` compares the methods on the evaluation sets. `measures` is for runs with a cue, and sets CDRE beside
linear separability (LS) and the place of the fault. A *cell* is the runs that differ only in their seed.
"""

from collections import Counter
from typing import Any

import polars as pl

from shortcut_probe.papers.common.cells import LabelledCell, labelled_cells, task_title
from shortcut_probe.papers.entanglement.tables import own_metric_titles
from shortcut_probe.papers.tidy.cue_tables import NOT_MEASURED
from shortcut_probe.papers.tidy.gathering import HANS_PARTS
from shortcut_probe.pipeline.config.evaluation_sets import set_title
from shortcut_probe.report.typesetting import MISSING, Panel
from shortcut_probe.stats import SeedMean

CDRE_DIGITS = 3
# The columns of `measures`, by their names in runs.csv.
ACCURACY_TITLES = {"aligned": "Aligned", "conflicting": "Conflicting", "gap": "Gap"}
CDRE_TITLES = {"cdre_crossed": "CDRE", "null_p95_crossed": "CDRE null"}
LS_TITLES = {"ls": "LS", "ls_untuned": "Untuned LS", "ls_shuffled": "Shuffled LS", "ls_words": "Bag of words"}
# The controls that `by_set` shows under LS, by their names in scores.csv.
SET_CONTROLS = {
    "untuned_cross_validated": "Control: untuned",
    "words_cross_validated": "Control: bag of words",
    "cross_validated_control": "Control: shuffled labels",
}
OVER_SEEDS = "the mean over seeds and, with several, its 95% t interval"
MEASURES_LEGEND = (
    "Aligned and conflicting are the accuracies (%) where the cue points at the right label and at a wrong "
    "one. The gap is aligned minus clean accuracy. CDRE is of the crossed probes, and a value below its null "
    "is no evidence of entanglement. LS is a linear probe's accuracy (%) on the conflicting rows. Beside it "
    "stands the same before fine-tuning, with shuffled labels, and from the words alone. The fault is where "
    "an audit would put it: if a probe does well where the model does not, it is the head's. A run that had "
    f"finished and kept no weights is {NOT_MEASURED}."
)

Tabulated = tuple[pl.DataFrame, list[Panel]]  # the rows for a table's CSV file, and its panels


def by_set(runs: pl.DataFrame, scores: pl.DataFrame) -> Tabulated:
    """Tabulate each cell's accuracy and LS on each evaluation set, and its gain over the baseline."""
    numbers = []
    panels = []
    for key, task_scores in scores.group_by("source", "model", maintain_order=True):
        sets = task_scores["set"].unique(maintain_order=True).to_list()
        accuracies = {
            f"accuracy_{name}{part}": set_title(name) + part
            for name in sets
            for part in (("", *HANS_PARTS) if name == "hans" else ("",))
            if f"accuracy_{name}{part}" in runs
        }
        separability = {f"cross_validated_{name}": set_title(name) for name in sets}
        is_scored = pl.col("experiment").is_in(task_scores["experiment"].implode())
        task_runs = runs.filter(is_scored, source=key[0], model=key[1])
        cells = labelled_cells(task_runs, [*accuracies, *separability])
        title = task_title(task_runs)

        parts = " HANS+ is HANS's entailment rows, and HANS- is the rest." if "hans" in sets else ""
        caption = f"{title}. Accuracy (%) on each set: {OVER_SEEDS}.{parts}"
        panels.append(Panel(caption, [_row(cell) | _means(cell, accuracies) for cell in cells]))
        caption = f"{title}. Accuracy minus the baseline's, in points and paired by seed."
        panels.append(Panel(caption, _gain_rows(cells, accuracies)))
        caption = (
            f"{title}. Cross-validated LS (%): a linear probe's accuracy on the state that the head reads."
        )
        rows = [_row(cell) | _means(cell, separability) for cell in cells]
        panels.append(Panel(caption, rows + _control_rows(task_scores)))
        numbers += _numbers(cells, [*accuracies, *separability])
    return pl.DataFrame(numbers, infer_schema_length=None), panels


def _gain_rows(cells: list[LabelledCell], titles: dict[str, str]) -> list[dict[str, str]]:
    """Return a row for each cell that has a baseline with otherwise the same headings."""
    rows = []
    for cell in cells:
        twin = cell.headings | {"Method": "Baseline"}
        baseline = next((other for other in cells if other.headings == twin and other is not cell), None)
        if not baseline:
            continue
        pairs = cell.runs.join(baseline.runs, "seed", suffix="_baseline", maintain_order="left")
        row = dict(cell.headings)
        for column, title in titles.items():
            gains = pairs[column] - pairs[f"{column}_baseline"]
            row[title] = SeedMean.over_seeds(gains).text(sign="+") if gains.count() else "-"
        rows.append(row)
    return rows


def _control_rows(scores: pl.DataFrame) -> list[dict[str, str]]:
    """Return a row for each control of LS that was measured, with its mean over these runs on each set."""
    rows = []
    for column, title in SET_CONTROLS.items():
        means = scores.drop_nulls(column).group_by("set", maintain_order=True).agg(pl.mean(column))
        if len(means):
            rows.append({"Method": title} | {set_title(name): f"{mean:.1f}" for name, mean in means.rows()})
    return rows


def measures(runs: pl.DataFrame) -> Tabulated:
    """Tabulate both papers' measures for each cell that has a cue, with a panel for each task and model."""
    numbers = []
    panels = []
    own_metrics = own_metric_titles(runs)
    columns = [*ACCURACY_TITLES, *CDRE_TITLES, *LS_TITLES, *own_metrics]
    for task_runs in runs.drop_nulls("shortcut").partition_by("source", "shortcut", "model"):
        cells = labelled_cells(task_runs, columns)
        rows = []
        for cell in cells:
            row = _row(cell) | _means(cell, ACCURACY_TITLES) | _means(cell, CDRE_TITLES, CDRE_DIGITS)
            row |= _means(cell, LS_TITLES)
            if set(cell.runs["fault"]) == {NOT_MEASURED}:
                row["LS"] = NOT_MEASURED
            rows.append(row | {"Fault": _faults(cell)} | _means(cell, own_metrics, CDRE_DIGITS))
        panels.append(Panel(f"{task_title(task_runs)}. Both papers' measures: {OVER_SEEDS}.", rows))
        numbers += _numbers(cells, columns)
    return pl.DataFrame(numbers, infer_schema_length=None), panels


def _faults(cell: LabelledCell) -> str:
    """Return the place of the fault, or if the seeds disagree, each place with its number of seeds."""
    counts = Counter(cell.runs["fault"].fill_null(MISSING))
    if len(counts) == 1:
        return next(iter(counts))
    return ", ".join(f"{fault} ({count})" for fault, count in counts.most_common())


def _row(cell: LabelledCell) -> dict[str, str]:
    """Return the first columns of a cell's row: its headings, and how many seeds have finished."""
    seeds = str(cell.runs["run"].count()) if cell.runs["seed"].count() else "-"
    if unfinished := cell.runs["run"].null_count():
        seeds += f" ({unfinished} {MISSING})"
    return cell.headings | {"Seeds": seeds}


def _means(cell: LabelledCell, titles: dict[str, str], digits: int = 1) -> dict[str, str]:
    """Return each column's mean over a cell's seeds as text, by its title. A dash stands for no value."""
    return {
        title: SeedMean.over_seeds(cell.runs[column].drop_nulls()).text(digits)
        if cell.runs[column].count()
        else "-"
        for column, title in titles.items()
    }


def _numbers(cells: list[LabelledCell], columns: list[str]) -> list[dict[str, Any]]:
    """Return a row for each cell and each of these columns, with its mean and interval, for a CSV file."""
    rows = []
    for cell in cells:
        place = cell.runs.select("experiment", "source", "shortcut", "model", "ratio", "method").row(
            0, named=True
        )
        for column in columns:
            estimate = SeedMean.over_seeds(cell.runs[column].drop_nulls())
            rows.append(place | {"label": cell.label, "measure": column} | vars(estimate))
    return rows
