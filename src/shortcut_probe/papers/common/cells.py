"""Reading a study's runs back, and grouping and labelling them for the common tables and figures.

A *cell* is the runs that differ only in their seed. Its *label* has what tells it from the other cells of its
table: the method, the training rows, and any setting in which their experiments differ.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.sources import source_title
from shortcut_probe.papers.names import differing_settings, name_groups, settings_text
from shortcut_probe.papers.separability.paper_tables import SELECTION_TITLES
from shortcut_probe.papers.tidy.gathering import PLACE_SCHEMA
from shortcut_probe.pipeline.config.sections import LS_KEYS
from shortcut_probe.pipeline.registry import NATURAL, SHORTCUTS
from shortcut_probe.pipeline.store.study_tables import ALSO_IN, split_shared_rows
from shortcut_probe.training.registry import FROZEN_METHOD, PROMPTED_METHOD, method_entry

CELL_COLUMNS = [name for name in PLACE_SCHEMA if name != "seed"]
# The settings on which a control of linear separability depends. One that ends in a dot is a whole section.
CONTROL_SETTINGS = ("nli_classes", "model.", "tokens.", "sizes.eval", *(f"probe.{key}" for key in LS_KEYS))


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

    @property
    def finished(self) -> pl.DataFrame:
        """The runs whose jobs have all finished. Only these count, so all means are over the same seeds."""
        return self.runs.drop_nulls("run")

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
    names = name_groups(cells, [tuple(heading.values()) for heading in headings])
    rows = [heading | {"Settings": name or "-"} for heading, name in zip(headings, names, strict=True)]
    used = [title for title in rows[0] if any(row[title] != "-" for row in rows)]
    return [
        LabelledCell(cell, {title: row[title] for title in used})
        for cell, row in zip(cells, rows, strict=True)
    ]


def rows_by_controls(cells: Sequence[LabelledCell], table: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Split the cells' rows of a table into those whose controls may be averaged.

    The keys are the settings that tell the parts apart, such as "nli_classes 2", or "" for a single part.
    """
    differing = differing_settings(pl.concat(cell.runs for cell in cells), with_measuring=True)
    settings = [name for name in differing if name.startswith(CONTROL_SETTINGS)]
    parts = defaultdict(list)
    for cell in cells:
        parts[settings_text(cell.runs, settings)].append(cell.rows_of(table))
    return {name: pl.concat(rows) for name, rows in parts.items()}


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
    """Return a cell's method and ratio, with its cue and its training rows if the table has use for them."""
    run = cell.row(0, named=True)
    headings = {"Method": method_entry(run["method"]).title}
    if all_runs["shortcut"].n_unique() > 1:
        headings["Cue"] = _cue_title(run["shortcut"]) if run["shortcut"] else "-"
    headings["Ratio"] = _ratio_title(run)
    is_part_of_the_rows = (pl.col("selection") != "all") | (pl.col("fraction") < 1)
    if len(all_runs.filter(is_part_of_the_rows)):
        share = f", {100 * run['fraction']:g}%" if run["selection"] and run["fraction"] < 1 else ""
        headings["Training rows"] = SELECTION_TITLES.get(run["selection"], "-") + share
    return headings


def _ratio_title(run: dict[str, Any]) -> str:
    """Return a run's ratio, as in "58.3% (natural)", or a dash if it has no cue or was never trained."""
    if not run["shortcut"] or run["method"] in (FROZEN_METHOD, PROMPTED_METHOD):
        return "-"
    if run["ratio"] is None:  # its rows are yet to be counted
        return NATURAL
    percent = f"{100 * run['ratio']:g}%"
    return f"{percent} ({NATURAL})" if run["natural"] else percent
