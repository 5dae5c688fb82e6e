"""The numbers that the papers published. They are shown beside ours, and nothing is computed from them.

Each paper's folder has a published.toml, in which a table has a `source`, `columns` and `rows` of text. A
table either has a column named "Model", or has one column for each of the paper's models.
"""

import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any

import polars as pl

from shortcut_probe.report.typesetting import Panel

PUBLISHED_MARK = "(published)"  # follows the name of a paper's model in our tables and legends

# Where a row of ours is found in a published table. The first mapping has the cells that the paper's row must
# have, by column. The second gives the paper's column for each of our measures. A table with one column for
# each model holds a single measure, whose column is given as None.
PublishedLocation = tuple[Mapping[str, str], Mapping[str, str | None]]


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

    def rows(self, name: str) -> list[dict[str, str]]:
        """Return the rows of the published table of this name, each with its cells by column."""
        table = self._contents[name]
        return [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]

    def beside(self, ours: Panel, name: str) -> Panel:
        """Return our panel with the numbers of the published table `name` added, and marked as published.

        Rows are matched by the table's first column. If the table has a column for each model, those columns
        are added. Otherwise its rows are added, each after our rows for the same task.
        """
        table = self._contents[name]
        key, *columns = table["columns"]
        caption = f"{ours.caption} Published: {table['source']}"
        if "Model" not in table["columns"]:
            marked = [f"{column} {PUBLISHED_MARK}" for column in columns]
            cells_by_key = {row[0]: dict(zip(marked, row[1:], strict=True)) for row in table["rows"]}
            return Panel(caption, [row | cells_by_key.get(row[key], {}) for row in ours.rows])

        our_shortcuts = {_shortcut_name(row[key]) for row in ours.rows}
        published = [
            row | {"Model": f"{row['Model']} {PUBLISHED_MARK}".strip()}
            for row in self.rows(name)
            if _shortcut_name(row[key]) in our_shortcuts
        ]
        if not published:
            return ours
        rows_by_task: dict[str, list[dict[str, str]]] = {}
        for row in ours.rows + published:
            task = row[key].split(" (")[0]  # without the experiment's name
            rows_by_task.setdefault(task, []).append(row)
        return Panel(caption, [row for rows in rows_by_task.values() for row in rows])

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


def _means_at(published: list[dict[str, str]], location: PublishedLocation) -> dict[str, float | None]:
    """Return the means at one location of a published table, by the name of their CSV column."""
    wanted_cells, measures = location
    means = {}
    for row in published:
        # A cell may go on after a colon, as in "all: 392K".
        if any(row[column].split(":")[0] != wanted for column, wanted in wanted_cells.items()):
            continue
        for measure, column in measures.items():
            if column:
                means[_csv_column(measure, row["Model"])] = published_mean(row.get(column, "-"))
            else:
                for model in list(row)[1:]:
                    means[_csv_column(measure, model)] = published_mean(row[model])
    return means


def published_mean(cell: str) -> float | None:
    """Return the mean in a cell such as "84.3 ± 0.4", or None for "-", where the paper has no number."""
    return None if cell == "-" else float(cell.split()[0])


def _csv_column(measure: str, model: str) -> str:
    """Return a column's name such as `published_clean_bert`, in lower case and with underscores."""
    return re.sub("[^a-z0-9]+", "_", f"published {measure} {model}".lower()).strip("_")


def _shortcut_name(task: str) -> str:
    """Cut the data set from a task such as "Capitalization, SST-2".

    The paper's rows are shown beside our rows for the same shortcut, whichever data set we used.
    """
    return task.split(",")[0]
