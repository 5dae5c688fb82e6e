"""Reading a labelled file: its usable rows, and an account of every row that is not among them.

`read_labelled` is the way in. A file's *role* is what the command uses it for: "data", "train", "challenge",
or "labelled" (production rows that the user has labelled). A *target* is one label of a multi-label file,
whose presence and absence become the two classes.
"""

import hashlib
import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from shortcut_probe.data.labels import YES, canonical, label_order, no_and_yes
from shortcut_probe.data.reading.columns import (
    find_columns,
    is_the_label_again,
    stray_columns,
    with_json_paths,
)
from shortcut_probe.data.reading.exports import PREFERENCE_DOUBT, Export, are_answers_to_a_prompt, read_export
from shortcut_probe.data.reading.label_cells import interpret_labels, is_number, label_column
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.tables import Table, read_table
from shortcut_probe.errors import UserError, counted, listed, prefix_errors, shortened

# The file's other columns get this before their names, so that none can clash with a column of ours.
OTHER_COLUMN_PREFIX = "column:"
HAS_TEXT = (pl.col("text") != "") & pl.col("text_pair").ne_missing("")
ROLES_ALLOWING_ONE_CLASS = ("challenge", "labelled")
MAX_LONE_LABELS = 3  # with more labels of a single row than this, they are taken for real classes
MIN_ROWS_PER_CLASS = 5  # with fewer on average, a label of a single row is no surprise


@dataclass(frozen=True)
class LabelledFile:
    """The rows of a file that have both a text and a label, and how they were read."""

    # The columns are row (its number in the table, from 1), text, text_pair (null unless the file has
    # pairs), label, and the file's other columns.
    rows: pl.DataFrame
    text_columns: list[str]  # as the file names them
    label_column: str
    unlabelled: int  # the number of rows left out for having no label
    empty: int  # the number of rows left out for having a label but no text
    notes: list[str] = field(default_factory=list)  # sentences for the user on how it was read
    name: str = ""  # what messages call the file
    encoding: str | None = None
    lists: dict[str, list[str]] | None = None  # in a multi-label file, the labels in each value of `label`
    doubts: list[str] = field(default_factory=list)  # why an audit on these rows could not clear a model
    ties: int = 0  # in a file of preferences, the number of rows left out for having no better answer

    @cached_property
    def labels(self) -> dict[str, int]:
        """The number of rows with each label, in the labels' order. A multi-label row counts for each."""
        counts = Counter[str]()
        for cell, count in self.rows["label"].value_counts().iter_rows():
            counts.update(dict.fromkeys(self.lists[cell] if self.lists else [cell], count))
        return {label: counts[label] for label in sorted(counts, key=label_order)}

    @property
    def fingerprint(self) -> str:
        """A hash of the rows without their numbers, so it does not depend on how the file was saved."""
        return fingerprint_of(self.rows.drop("row"))

    def account(self) -> list[str]:
        """Return the sentences that tell the user which columns were read, and what was left out."""
        texts = " + ".join(map(shortened, self.text_columns))
        sentences = [f"Text: {texts}. Label: {shortened(self.label_column)}."]
        if self.encoding:
            sentences[0] += f" Encoding: {self.encoding}."
        if self.unlabelled or self.empty:
            sentences.append(
                f"Left out {counted(self.unlabelled, 'row')} with no label and {self.empty:,} with no text."
            )
        return sentences + self.notes


def read_labelled(
    source: Any,
    options: ReadOptions,
    revision: str | None = None,
    role: str = "data",
    allows_one_class: bool = False,
) -> LabelledFile:
    """Read a path, a hub id or a table in memory, with one label a row. A multi-label file needs a target."""
    allows_one_class = allows_one_class or role in ROLES_ALLOWING_ONE_CLASS
    file = read_any_labels(source, options, revision, role, allows_one_class)
    if options.target:
        return for_target(file, options.target, needs_both=not allows_one_class)
    if file.lists:
        raise UserError(
            f"{file.name}: it is multi-label, with the labels {listed(file.labels)}. Name one as `target`, "
            "so that the two classes are the rows with it and the rows without it."
        )
    return file


def read_any_labels(
    source: Any,
    options: ReadOptions,
    revision: str | None = None,
    role: str = "data",
    allows_one_class: bool = False,
) -> LabelledFile:
    """Read a source that may be multi-label. Refuse it if it has too few classes."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {role} table"
    with prefix_errors(name):
        file = label_table(read_table(source, options, revision), options)
        classes = file.rows["label"].unique()
        if len(classes) < (1 if allows_one_class else 2):
            cause = (
                f"only the label '{classes[0]}'" if len(classes) else "no row with both a text and a label"
            )
            fix = "Fill in its labels." if role == "labelled" else "It needs rows of two classes or more."
            raise UserError(
                f"it has {cause} (text: {listed(file.text_columns)}; label: {file.label_column}). {fix}"
            )
    return replace(file, name=name)


def label_table(table: Table, options: ReadOptions) -> LabelledFile:
    """Find a table's texts and labels, and keep the rows that have both."""
    if table.rows.is_empty():
        raise UserError("it has no rows.")
    export = _export_with_named_columns(table.rows, options)
    cells = export.rows
    notes = table.notes + export.notes
    if options.target and not options.label:  # The target may have a yes-or-no column of its own.
        wanted = canonical(options.target)
        matches = (name for name in cells.columns if canonical(name.rpartition(".")[2]) == wanted)
        options = replace(options, label=next(matches, None))
    texts, labels = find_columns(cells, options, export.answers, notes)
    label_cells = label_column(cells, labels, options, notes)
    label_of_cell, lists = interpret_labels(label_cells, options, notes)
    row_labels = label_cells.replace_strict(label_of_cell, default=None, return_dtype=pl.String)
    rows = standard_rows(cells, texts, row_labels, _columns_to_keep(cells, texts, labels, notes))
    if not lists:
        rows = _check_lone_labels(rows, notes)

    unlabelled = rows.with_columns(cell=label_cells).filter(pl.col("label").is_null())
    rows = rows.drop_nulls("label")
    empty = rows.filter(~HAS_TEXT)
    _note_rows_left_out(unlabelled, empty, notes)
    doubts = export.doubts if labels == export.answers else []
    if are_answers_to_a_prompt(texts, cells.columns):
        doubts = [PREFERENCE_DOUBT]
    return LabelledFile(
        rows.filter(HAS_TEXT),
        text_columns=[name.strip() for name in texts],
        label_column=label_cells.name.strip(),
        unlabelled=len(unlabelled),
        empty=len(empty),
        notes=notes,
        encoding=table.encoding,
        lists=lists,
        doubts=doubts,
    )


def for_target(file: LabelledFile, target: str, needs_both: bool = True) -> LabelledFile:
    """Return the file with two classes, "TARGET" and "not TARGET". If `needs_both`, each must have rows.

    The label column either names or lists classes, or it is the target's own yes-or-no column.
    """
    values = file.rows["label"].unique().to_list()
    lists = file.lists or {value: [value, *re.split("[,;|#]", value)] for value in values}
    positive = [value for value in values if canonical(target) in map(canonical, lists[value])]
    if not positive:
        positive = no_and_yes(values)[1:]
    if len(values) == 1 and re.fullmatch(YES, canonical(values[0])):
        positive = values
    if needs_both and len(positive) in (0, len(values)):
        raise UserError(
            f"{file.name} needs rows with and without the `target` '{target}', in a column of that name or "
            f"in the `label` column, which has {listed(file.labels)}."
        )
    # Other yes-or-no columns are the file's other labels. They go with the target, but no model sees them.
    other_labels = [
        name for name in other_columns(file.rows).values() if no_and_yes(file.rows[name].unique().head(3))
    ]
    label = pl.when(pl.col("label").is_in(positive)).then(pl.lit(target)).otherwise(pl.lit(f"not {target}"))
    return replace(file, rows=file.rows.drop(other_labels).with_columns(label=label), lists=None)


def standard_rows(
    cells: pl.DataFrame, texts: list[str], labels: pl.Series | None, others: list[str]
) -> pl.DataFrame:
    """Return the table in the form of `LabelledFile.rows`. `texts` and `others` name columns of `cells`."""
    return cells.select(
        row=pl.int_range(1, len(cells) + 1),
        text=cells[texts[0]],
        text_pair=cells[texts[1]] if len(texts) > 1 else pl.lit(None, pl.String),
        label=pl.lit(labels, pl.String),
        **{OTHER_COLUMN_PREFIX + name: cells[name] for name in others},
    )


def other_columns(rows: pl.DataFrame) -> dict[str, str]:
    """Map the file's name for each column that is neither text nor label to that column's name in `rows`."""
    return {
        name.removeprefix(OTHER_COLUMN_PREFIX).strip(): name
        for name in rows.columns
        if name.startswith(OTHER_COLUMN_PREFIX)
    }


def fingerprint_of(rows: pl.DataFrame) -> str:
    """Return the SHA-256 of the rows as CSV. Cache keys hold it, so its method must not change."""
    digest = hashlib.sha256()
    for part in rows.iter_slices():
        digest.update(part.write_csv().encode())
    return digest.hexdigest()


def require_same_shape(file: LabelledFile, other: LabelledFile) -> None:
    """Refuse two files of which one has single texts and the other has pairs."""
    if len(file.text_columns) != len(other.text_columns):
        raise UserError(f"Only one of {file.name} and {other.name} holds pairs. Name the `text` columns.")


def _export_with_named_columns(table: pl.DataFrame, options: ReadOptions) -> Export:
    """Reshape a tool's export, but keep each column that the user names, even if the reshaping drops it."""
    export = read_export(table)
    named = list(options.text)
    if options.label:
        named.append(options.label)
    table = with_json_paths(table, named)
    dropped = [table[name] for name in dict.fromkeys(named) if name in table and name not in export.rows]
    return replace(export, rows=export.rows.with_columns(dropped))


def _columns_to_keep(table: pl.DataFrame, texts: list[str], labels: list[str], notes: list[str]) -> list[str]:
    """Return the columns beside the texts and the label, without stray ones or respellings of the label."""
    others = table.drop(*texts, *labels).columns
    stray = [name for name in stray_columns(table) if name in others]
    if filled := [name for name in stray if (table[name] != "").any()]:
        notes.append(f"Ignored columns with no name and few values: {listed(filled, 5)}.")
    respelled = [name for name in others if len(labels) == 1 and is_the_label_again(table, name, labels[0])]
    if respelled:
        notes.append(f"Ignored {listed(respelled, 5)}, which is the label in another spelling.")
    return [name for name in others if name not in stray + respelled]


def _check_lone_labels(rows: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """Note each label that only one row has, and remove the label of a last row that is a total.

    Among large classes, a class of one row is more often a stray line than a class.
    """
    counts = rows["label"].drop_nulls().value_counts()
    lone = rows.filter(pl.col("label").is_in(counts.filter(count=1)["label"].implode()))
    if len(lone) > MAX_LONE_LABELS or len(rows) < MIN_ROWS_PER_CLASS * len(counts):
        return rows
    numeric_labels = sum(map(is_number, counts["label"]))
    for row, text, label in lone.select("row", "text", "label").iter_rows():
        place = f"row {row:,} ('{shortened(text)}', '{shortened(label)}')"
        looks_like_a_total = numeric_labels == 1 or re.match("(?i)(grand )?total|sum$", text)
        if row == len(rows) and is_number(label) and looks_like_a_total:
            notes.append(f"The table ends with a total, {place}, which was left out.")
            rows = rows.with_columns(label=pl.when(pl.col("row") != row).then("label"))
        else:
            notes.append(f"Only {place} has that label. If it is not a class, name it as `no_label`.")
    return rows


def _note_rows_left_out(unlabelled: pl.DataFrame, empty: pl.DataFrame, notes: list[str]) -> None:
    """Give the numbers of the first rows with no label, by what their label `cell` held, and with no text."""
    groups = unlabelled.group_by("cell", maintain_order=True).agg("row").head(6)
    parts = []
    for cell, rows in groups.iter_rows():
        value = repr(shortened(cell)) if cell else "empty"
        parts.append(f"{value} in rows {listed(rows, 3)}")
    if parts:
        notes.append(f"No label: {'; '.join(parts)}.")
    if len(empty):
        notes.append(f"No text: rows {listed(empty['row'], 5)}.")
