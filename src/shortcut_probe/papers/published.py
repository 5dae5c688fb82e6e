"""The papers' own figures. They are shown beside ours, and nothing is computed from them."""

import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any

import polars as pl

from shortcut_probe.report.typesetting import Panel

MARK = "(published)"
Place = tuple[Mapping[str, str], Mapping[str, str | None]]


@dataclass(frozen=True)
class Paper:
    analysis: str

    @cached_property
    def _data(self) -> dict[str, Any]:
        return tomllib.loads(
            (files(__package__) / self.analysis / "published.toml").read_text(encoding="utf-8")
        )

    @property
    def citation(self) -> str:
        return str(self._data["citation"])

    def rows(self, name: str) -> list[dict[str, str]]:
        table = self._data[name]
        return [dict(zip(table["columns"], row, strict=True)) for row in table["rows"]]

    def beside(self, ours: Panel, name: str) -> Panel:
        """With the paper's models as further columns, or as further rows after ours of the same kind."""
        table = self._data[name]
        key, *columns = table["columns"]
        caption = f"{ours.caption} Published: {table['source']}"
        if "Model" not in table["columns"]:
            marked = [f"{column} {MARK}" for column in columns]
            theirs = {row[0]: dict(zip(marked, row[1:], strict=True)) for row in table["rows"]}
            return Panel(caption, [row | theirs.get(row[key], {}) for row in ours.rows])
        subjects = {_subject(row[key]) for row in ours.rows}
        rows = [row for row in self.rows(name) if _subject(row[key]) in subjects]
        if not rows:
            return ours
        rows = [*ours.rows, *(row | {"Model": f"{row['Model']} {MARK}".strip()} for row in rows)]
        kinds = [row[key].split(" (")[0] for row in rows]  # without the experiment's name
        order = sorted(range(len(rows)), key=lambda index: kinds.index(kinds[index]))
        return Panel(caption, [rows[index] for index in order])

    def with_columns(
        self, ours: pl.DataFrame, name: str, place: Callable[[dict[str, Any]], Place]
    ) -> pl.DataFrame:
        """For a CSV file: a column for each of the paper's models and measures, as `published_clean_bert`.

        `place` gives, for a row of ours, the first cells of the paper's row and the paper's column for each
        measure. A table with a column for each model has one measure, whose column is None.
        """
        published, found = self.rows(name), []
        for row in ours.to_dicts():
            start, measures = place(row)
            cells: dict[str, float | None] = {}
            for theirs in (r for r in published if all(r[key].split(":")[0] == start[key] for key in start)):
                for measure, column in measures.items():
                    by_model = (
                        {theirs["Model"]: theirs.get(column, "-")} if column else dict([*theirs.items()][1:])
                    )
                    cells |= {_column(measure, model): number(text) for model, text in by_model.items()}
            found.append(cells)
        names = dict.fromkeys(column for cells in found for column in cells)
        return ours.with_columns(pl.Series(n, [cells.get(n) for cells in found], pl.Float64) for n in names)


def number(cell: str) -> float | None:
    """The mean in a cell such as "84.3 ± 0.4"."""
    return None if cell == "-" else float(cell.split()[0])


def _column(measure: str, model: str) -> str:
    return re.sub("[^a-z0-9]+", "_", f"published {measure} {model}".lower()).strip("_")


def _subject(cell: str) -> str:
    """A task's shortcut: the paper's rows stand beside the same shortcut on any data."""
    return cell.split(",")[0]
