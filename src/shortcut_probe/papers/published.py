"""The numbers that the papers published. They are shown beside ours, and nothing is computed from them.

Each paper's folder has a published.toml, in which a table has a `source`, `columns` and `rows` of text. A
table either has a column named "Model", or has one column for each of the paper's models.

A published number is shown only beside the task that it was measured on. In the entanglement paper, a task is
a cue in a data set. In the separability paper, it is the source that a model was tuned on and the set that
it was scored on.
"""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any

import polars as pl

from shortcut_probe.report.typesetting import Panel

PUBLISHED_MARK = "(published)"  # follows the name of a paper's model in our tables and legends

# Where a row of ours is found in a published table. The first mapping has the cells that the paper's row must
# have, by column. The second gives the paper's column for each of our measures. A table with one column for
# each model holds a single measure, for which the models' source is given instead, as in "(MNLI)".
PublishedLocation = tuple[Mapping[str, str], Mapping[str, str]]
Row = dict[str, str]  # the cells of a table's row, by column


@dataclass(frozen=True)
class Paper:
    """One paper's published tables."""

    analysis: str  # the name of the paper's folder

    @cached_property
    def _contents(self) -> dict[str, Any]:
        file = files(__package__) / self.analysis / "published.toml"
        return tomllib.loads(file.read_text(encoding="utf-8"))

    @property
    def citation(self) -> str:
        """The paper's reference, as the report prints it."""
        return str(self._contents["citation"])

    def rows(self, name: str) -> list[Row]:
        """Return the rows of the published table of this name, each with its cells by column."""
        table = self._contents[name]
        return [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]

    def beside(self, ours: Panel, name: str) -> Panel:
        """Return our panel with those numbers of the published table `name` that are for the same tasks.

        They are marked as published, and the caption names their source. If the paper measured none of our
        tasks, the panel is returned as it is.
        """
        table = self._contents[name]
        key = table["columns"][0]
        if "Model" in table["columns"]:
            rows = _with_published_rows(ours.rows, self.rows(name), key, table.get("sets", []))
        else:
            rows = _with_published_columns(ours.rows, self.rows(name), key)
        if rows == ours.rows:
            return ours
        return Panel(f"{ours.caption} Published: {table['source']}", rows)

    def with_columns(
        self, ours: pl.DataFrame, name: str, locate: Callable[[dict[str, Any]], PublishedLocation]
    ) -> pl.DataFrame:
        """Add the means of the published table `name` to a table of ours, for a CSV file.

        Each measure and model gets a column, such as `published_clean_bert`. `locate` is given each of our
        rows, and says where its counterpart is in the published table.
        """
        published = self.rows(name)
        added = [_means_at(published, locate(row)) for row in ours.to_dicts()]
        columns = dict.fromkeys(column for means in added for column in means)
        return ours.with_columns(
            pl.Series(column, [means.get(column) for means in added], pl.Float64) for column in columns
        )


def section_title(panels: Sequence[Panel]) -> str:
    """Return the heading of a report's section of the paper's tables, which may have no published number."""
    texts = (text for panel in panels for row in (panel.columns, *panel.cells) for text in row)
    return "Beside the paper" if any(PUBLISHED_MARK in text for text in texts) else "In the paper's layout"


def _with_published_rows(ours: list[Row], published: list[Row], key: str, sets: list[str]) -> list[Row]:
    """Add the paper's rows for each of our tasks, after our own rows for it. The column `key` names the task.

    `sets` lists the paper's columns that are evaluation sets. Such a column is part of the task, so it is
    added only if we measured that set too.
    """
    rows_by_task: dict[str, list[Row]] = {}
    for row in ours:
        task = row[key].split(" (")[0]  # a bracket tells experiments on one task apart
        rows_by_task.setdefault(task, []).append(row)

    added: dict[str, list[Row]] = {}
    for row in published:
        our_rows = rows_by_task.get(row[key], [])
        unmeasured = [name for name in sets if not any(name in our_row for our_row in our_rows)]
        if our_rows and (not sets or unmeasured != sets):
            cells = {column: cell for column, cell in row.items() if column not in unmeasured}
            cells["Model"] = f"{row['Model']} {PUBLISHED_MARK}".strip()
            added.setdefault(row[key], []).append(cells)
    if not added:
        return ours
    return [row for task, rows in rows_by_task.items() for row in rows + added.get(task, [])]


def _with_published_columns(ours: list[Row], published: list[Row], key: str) -> list[Row]:
    """Add a column for each of the paper's models to our rows, which have an evaluation set under `key`.

    A row gets a model's number only if one of our models with the same source was scored on that set.
    """
    published_by_set = {row[key]: row for row in published}
    rows = []
    for row in ours:
        our_models = [model for model, cell in row.items() if model != key and cell != "-"]
        added = {}
        for model, cell in published_by_set.get(row[key], {}).items():
            has_same_source = any(_source_bracket(model) in our_model for our_model in our_models)
            if model != key and cell != "-" and has_same_source:
                added[f"{model} {PUBLISHED_MARK}"] = cell
        rows.append(row | added)
    return rows


def _source_bracket(model: str) -> str:
    """Return the "(MNLI)" of a heading such as "BERT (MNLI)". It is empty in a table that has one source."""
    _, bracket, rest = model.partition("(")
    return bracket + rest


def _means_at(published: list[Row], location: PublishedLocation) -> dict[str, float | None]:
    """Return the means at one location of a published table, by the name of their CSV column."""
    wanted_cells, measures = location
    means = {}
    for row in published:
        # A cell may go on after a colon, as in "all: 392K".
        if any(row[column].split(":")[0] != wanted for column, wanted in wanted_cells.items()):
            continue
        for measure, column in measures.items():
            if "Model" in row:
                cells = {row["Model"]: row[column]} if column in row else {}
            else:
                cells = {model: row[model] for model in list(row)[1:] if _source_bracket(model) in column}
            for model, cell in cells.items():
                means[_csv_column(measure, model)] = published_mean(cell)
    return means


def published_mean(cell: str) -> float | None:
    """Return the mean in a cell such as "84.3 ± 0.4", or None for "-", where the paper has no number."""
    return None if cell == "-" else float(cell.split()[0])


def _csv_column(measure: str, model: str) -> str:
    """Return a column's name such as `published_clean_bert`, in lower case and with underscores."""
    return re.sub("[^a-z0-9]+", "_", f"published {measure} {model}".lower()).strip("_")
