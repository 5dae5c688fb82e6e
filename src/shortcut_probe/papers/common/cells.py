"""Reading a study's runs back, and grouping and labelling them for the common tables and figures.

A *cell* is the runs that differ only in their seed. Its *label* has what tells it from the other cells of its
table: the method, the training rows, and any setting in which their experiments differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from shortcut_probe.data.sources import source_title
from shortcut_probe.papers.names import distinct_names, names_by_settings
from shortcut_probe.papers.separability.paper_tables import SELECTION_TITLES
from shortcut_probe.papers.tidy.gathering import PLACE_SCHEMA
from shortcut_probe.pipeline.registry import SHORTCUTS
from shortcut_probe.pipeline.store.study_tables import ALSO_IN, split_shared_rows
from shortcut_probe.training.registry import FROZEN_METHOD, PROMPTED_METHOD, method_entry

CELL_COLUMNS = [name for name in PLACE_SCHEMA if name != "seed"]


@dataclass(frozen=True)
class StudyResults:
    """The tidy tables that every study has. A run is listed once for each experiment that it is in."""

    runs: pl.DataFrame
    ls_layers: pl.DataFrame  # linear separability by run, set and layer


@dataclass(frozen=True)
class LabelledCell:
    """The runs of one cell, with the headings of its row in a table."""

    runs: pl.DataFrame
    headings: dict[str, str]

    @property
    def label(self) -> str:
        """The headings in one line, for a legend."""
        return ", ".join(text for text in self.headings.values() if text != "-")

    def rows_of(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return this cell's rows of another table that `read_table` has read."""
        return table.join(self.runs.head(1), CELL_COLUMNS, "semi", nulls_equal=True, maintain_order="left")


def read_results(folder: Path) -> StudyResults:
    """Read a study's runs, and their linear separability by layer, from its folder of tables."""
    return StudyResults(read_table(folder / "runs.csv"), read_table(folder / "ls_layers.csv"))


def read_table(path: Path) -> pl.DataFrame:
    """Read a tidy table, with every column of a run's place. One that the study does not have is null."""
    types = PLACE_SCHEMA | dict.fromkeys(("set", "run", "fault", ALSO_IN), pl.String)
    table = split_shared_rows(pl.read_csv(path, schema_overrides=types, infer_schema_length=None, glob=False))
    absent = {
        name: pl.lit(None, dtype) for name, dtype in types.items() if name not in (*table.columns, ALSO_IN)
    }
    # A CSV file does not say what type an empty column has.
    empty = [column.name for column in table if not column.count() and column.name not in types]
    return table.with_columns(**absent).cast(dict.fromkeys(empty, pl.Float64))


def task_title(runs: pl.DataFrame) -> str:
    """Name the source and the model that these runs share, and their cue if they all have the same."""
    source, shortcut, model = runs.select("source", "shortcut", "model").row(0)
    parts = [source_title(source), model]
    if shortcut and runs["shortcut"].n_unique() == 1:
        parts.insert(0, _cue_title(shortcut))
    return ", ".join(parts)


def _cue_title(name: str) -> str:
    return SHORTCUTS[name].title if name in SHORTCUTS else name


def labelled_cells(runs: pl.DataFrame, measures: Sequence[str]) -> list[LabelledCell]:
    """Return the cells among the runs of one source and model, each with a different label.

    A cell is left out if another has all of its runs, with the same values of `measures`.
    """
    cells = _distinct_cells(runs.partition_by(CELL_COLUMNS), measures)
    shown = pl.concat(cells)
    headings = [_headings(cell, shown) for cell in cells]
    is_ambiguous = len({tuple(heading.values()) for heading in headings}) < len(cells)
    names = distinct_names(shown) if is_ambiguous else names_by_settings(shown)
    if any(names.values()):
        for cell, heading in zip(cells, headings, strict=True):
            heading["Settings"] = names[cell["experiment"][0]] or "-"
    return [LabelledCell(cell, heading) for cell, heading in zip(cells, headings, strict=True)]


def _distinct_cells(cells: list[pl.DataFrame], measures: Sequence[str]) -> list[pl.DataFrame]:
    """Drop each cell that only repeats runs of a larger or an earlier one. The others keep their order."""
    contents = [set(cell.select("run", "method", "seed", *measures).rows()) for cell in cells]
    kept: list[int] = []
    for index in sorted(range(len(cells)), key=lambda index: -len(contents[index])):
        is_finished = cells[index]["run"].count() > 0
        if not (is_finished and any(contents[index] <= contents[other] for other in kept)):
            kept.append(index)
    return [cells[index] for index in sorted(kept)]


def _headings(cell: pl.DataFrame, all_runs: pl.DataFrame) -> dict[str, str]:
    """Return a cell's method, with its cue, ratio and training rows if the table has use for them."""
    run = cell.row(0, named=True)
    headings = {"Method": method_entry(run["method"]).title}
    if all_runs["shortcut"].n_unique() > 1:
        headings["Cue"] = _cue_title(run["shortcut"]) if run["shortcut"] else "-"
    if all_runs["ratio"].count():
        has_ratio = run["ratio"] is not None and (run["method"] not in (FROZEN_METHOD, PROMPTED_METHOD))
        natural = " (natural)" if run["natural"] else ""
        headings["Ratio"] = f"{100 * run['ratio']:g}%{natural}" if has_ratio else "-"
    if not all_runs.filter((pl.col("selection") != "all") | (pl.col("fraction") < 1)).is_empty():
        share = f", {100 * run['fraction']:g}%" if run["selection"] and run["fraction"] < 1 else ""
        headings["Training rows"] = SELECTION_TITLES.get(run["selection"], "-") + share
    return headings
