"""A labelled file's rows, and an account of every row that is not among them."""

import hashlib
import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from shortcut_probe.data.labels import canonical, label_key, label_order
from shortcut_probe.data.reading.classes import class_names, markers_of
from shortcut_probe.data.reading.columns import find_columns, is_the_label_again, stray_columns, with_paths
from shortcut_probe.data.reading.multilabel import as_lists, label_lists
from shortcut_probe.data.reading.options import MAX_CLASSES, ReadOptions
from shortcut_probe.data.reading.scores import as_number, refuse_scores, thresholded
from shortcut_probe.data.reading.tables import Table, read_table
from shortcut_probe.data.reading.tools import Export
from shortcut_probe.data.reading.tools.preferences import DOUBT, are_answers_to_a_prompt
from shortcut_probe.data.reading.tools.registry import as_export
from shortcut_probe.errors import UserError, about, counted, listed, shortened

OTHER = "column:"  # before the name of each of the file's other columns
HAS_TEXT = (pl.col("text") != "") & pl.col("text_pair").ne_missing("")
ONE_CLASS_WILL_DO = ("challenge", "labelled")
MAX_COMBINATIONS = 200_000  # of labels in a multi-label file


@dataclass(frozen=True)
class LabelledFile:
    rows: pl.DataFrame  # row (from 1), text, text_pair, label, and the other columns
    text_columns: list[str]
    label_column: str
    unlabelled: int
    empty: int
    notes: list[str] = field(default_factory=list)  # how it was read
    name: str = ""  # for messages
    encoding: str | None = None
    lists: dict[str, list[str]] | None = None  # of a multi-label file: the labels in each cell of `label`
    doubts: list[str] = field(default_factory=list)  # why an audit on these rows could not clear a model

    @cached_property
    def labels(self) -> dict[str, int]:
        counts = Counter[str]()
        for cell, count in self.rows["label"].value_counts().iter_rows():
            counts.update(dict.fromkeys(self.lists[cell] if self.lists else [cell], count))
        return dict(sorted(counts.items(), key=lambda item: label_order(item[0])))

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.rows.drop("row"))

    def account(self) -> list[str]:
        columns = (
            f"Text: {' + '.join(map(shortened, self.text_columns))}. Label: {shortened(self.label_column)}."
        )
        columns += f" Encoding: {self.encoding}." if self.encoding else ""
        left_out = (
            f"Left out {counted(self.unlabelled, 'row')} with no label and {self.empty:,} with no text."
        )
        return [columns, *([left_out] if self.unlabelled or self.empty else []), *self.notes]


def as_rows(
    cells: pl.DataFrame, texts: list[str], label: pl.Series | None, others: list[str]
) -> pl.DataFrame:
    return cells.select(
        row=pl.int_range(1, len(cells) + 1),
        text=cells[texts[0]],
        text_pair=cells[texts[1]] if texts[1:] else pl.lit(None, pl.String),
        label=pl.lit(label, pl.String),
        **{OTHER + name: cells[name] for name in others},
    )


def fingerprint_of(rows: pl.DataFrame) -> str:
    content = hashlib.sha256()
    for part in rows.iter_slices():
        content.update(part.write_csv().encode())
    return content.hexdigest()


def require_same_shape(file: LabelledFile, other: LabelledFile) -> None:
    if len(file.text_columns) != len(other.text_columns):
        raise UserError(f"Only one of {file.name} and {other.name} holds pairs. Name the `text` columns.")


def other_columns(rows: pl.DataFrame) -> dict[str, str]:
    """The file's name for each of its other columns -> ours."""
    return {name.removeprefix(OTHER).strip(): name for name in rows.columns if name.startswith(OTHER)}


def read_any_labels(
    source: Any, options: ReadOptions, revision: str | None = None, role: str = "data"
) -> LabelledFile:
    """The file may be multi-label."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {role} table"
    with about(name):
        file = labelled(read_table(source, options, revision), options)
        if len(classes := file.rows["label"].unique()) < (1 if role in ONE_CLASS_WILL_DO else 2):
            found = (
                f"only the label '{classes[0]}'" if len(classes) else "no row with both a text and a label"
            )
            raise UserError(
                f"it has {found} (text: {listed(file.text_columns)}; label: {file.label_column}). "
                + ("Fill in its labels." if role == "labelled" else "It needs rows of two classes or more.")
            )
    return replace(file, name=name)


def labelled(table: Table, options: ReadOptions) -> LabelledFile:
    if table.rows.is_empty():
        raise UserError("it has no rows.")
    export = _export(table, options)
    cells = export.rows
    notes = [*table.notes, *export.notes]
    if options.target and not options.label:
        alike = (
            name for name in cells.columns if canonical(name.rpartition(".")[2]) == canonical(options.target)
        )
        options = replace(options, label=next(alike, None))
    texts, labels = find_columns(cells, options, export.answers, notes)
    raw = _label_cells(cells, labels, options, notes)
    names, lists = _meanings(raw, options, notes)
    label = raw.replace_strict(names, default=None, return_dtype=pl.String)
    rows = as_rows(cells, texts, label, _others(cells, texts, labels, notes))
    if not lists:
        rows = _without_a_total(rows, notes)
    with_label = rows.drop_nulls("label")
    notes += _left_out(
        rows.with_columns(cell=raw).filter(pl.col("label").is_null()), with_label.filter(~HAS_TEXT)
    )
    kept = with_label.filter(HAS_TEXT)
    left_out = len(rows) - len(with_label), len(with_label) - len(kept)
    columns = [name.strip() for name in texts], raw.name.strip()
    doubts = export.doubts if labels == export.answers else []
    if not doubts and are_answers_to_a_prompt(texts, cells.columns):
        doubts = [DOUBT]
    return LabelledFile(kept, *columns, *left_out, notes, encoding=table.encoding, lists=lists, doubts=doubts)


def _export(table: Table, options: ReadOptions) -> Export:
    """A column that the user names stays as it is, even if a tool's export has no use for it."""
    export, named = as_export(table.rows), [*options.text, *filter(None, [options.label])]
    given = with_paths(table.rows, named)
    extra = [
        given[name]
        for name in dict.fromkeys(named)
        if name in given.columns and name not in export.rows.columns
    ]
    return replace(export, rows=export.rows.with_columns(extra))


def _label_cells(table: pl.DataFrame, labels: list[str], options: ReadOptions, notes: list[str]) -> pl.Series:
    columns, markers = [table[name] for name in labels], markers_of(options)
    if options.threshold is not None:
        columns = [
            thresholded(c, options.threshold, lambda cell: label_key(cell) in markers) for c in columns
        ]
        notes.append(f"A score of {options.threshold:g} or more is the class 1, and a lower one is 0.")
    return as_lists(columns).alias(",".join(labels)) if columns[1:] else columns[0]


def _meanings(
    column: pl.Series, options: ReadOptions, notes: list[str]
) -> tuple[dict[str, str], dict[str, list[str]] | None]:
    """The label for each cell that has one. In a multi-label file that is its list, which comes second."""
    markers = markers_of(options)
    counts = dict(column.rename("cell").value_counts().sort("cell").head(MAX_COMBINATIONS + 1).iter_rows())
    cells = [cell for cell in counts if label_key(cell) not in markers]
    lists = label_lists(cells) if len(counts) <= MAX_COMBINATIONS else None
    if lists is not None:
        counts = Counter({cell: count for cell, count in counts.items() if cell not in lists})
        for cell, count in column.rename("cell").value_counts().iter_rows():
            counts.update(dict.fromkeys(lists.get(cell, ()), count))
    refuse_scores(column.name, [cell for cell in counts if label_key(cell) not in markers], notes)
    names = class_names(counts, options, notes) if len(counts) <= 4 * MAX_CLASSES else None
    if names is None or len(set(names.values())) > MAX_CLASSES:
        fix = ", or give a `threshold`" if as_number(cells[-1]) is not None else ""
        raise UserError(
            f"the label column '{column.name}' has more than {MAX_CLASSES:,} different values. Name a "
            f"`label` column of classes{fix}."
        )
    if lists is None:
        if joined := [name for name in dict.fromkeys(names.values()) if re.search(r"\w[|;#]\s*\w", name)]:
            notes.append(
                f"A label such as '{shortened(joined[0])}' was read as one class. If it lists several, name "
                "one as `target`."
            )
        return names, None
    sets = {cell: sorted({names[name] for name in found if name in names}) for cell, found in lists.items()}
    has_flags = "," in column.name or len(set(names.values())) == 1  # then an empty list is an answer too
    if all(len(found) == 1 or not (found or has_flags or options.target) for found in sets.values()):
        return {cell: found[0] for cell, found in sets.items() if found}, None
    if [] in sets.values() and "," not in column.name:
        notes.append(
            "An empty list was read as none of the labels. If it means unlabelled, set `no_label` to []."
        )
    written = {cell: f"[{', '.join(found)}]" for cell, found in sets.items()}
    return written, {written[cell]: found for cell, found in sets.items()}


def _others(table: pl.DataFrame, texts: list[str], labels: list[str], notes: list[str]) -> list[str]:
    rest = table.drop(*texts, *labels).columns
    stray = [name for name in stray_columns(table) if name in rest]
    if filled := [name for name in stray if (table[name] != "").any()]:
        notes.append(f"Ignored columns with no name and few values: {listed(filled, 5)}.")
    if again := [name for name in rest if not labels[1:] and is_the_label_again(table, name, labels[0])]:
        notes.append(f"Ignored {listed(again, 5)}, which is the label in another spelling.")
    return [name for name in rest if name not in (*stray, *again)]


def _without_a_total(rows: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """A class of one row among large ones is more often a stray line. A last line that counts is dropped."""
    counts = rows["label"].drop_nulls().value_counts()
    lone = rows.filter(pl.col("label").is_in(counts.filter(count=1)["label"].implode()))
    if not 0 < len(lone) <= 3 or len(rows) < 5 * len(counts):
        return rows
    for row, text, label in lone.select("row", "text", "label").iter_rows():
        place = f"row {row:,} ('{shortened(text)}', '{shortened(label)}')"
        numbers = sum(as_number(name) is not None for name in counts["label"])
        if (
            row == len(rows)
            and as_number(label) is not None
            and (numbers == 1 or re.match("(?i)(grand )?total|sum$", text))
        ):
            notes.append(f"The table ends with a total, {place}, which was left out.")
            rows = rows.with_columns(label=pl.when(pl.col("row") != row).then("label"))
        else:
            notes.append(f"Only {place} has that label. If it is not a class, name it as `no_label`.")
    return rows


def _left_out(unlabelled: pl.DataFrame, empty: pl.DataFrame) -> list[str]:
    groups = unlabelled.group_by("cell", maintain_order=True).agg("row").head(6).iter_rows()
    parts = [
        f"{repr(shortened(cell)) if cell else 'empty'} in rows {listed(rows, 3)}" for cell, rows in groups
    ]
    notes = [f"No label: {'; '.join(parts)}."] if parts else []
    return notes + ([f"No text: rows {listed(empty['row'], 5)}."] if len(empty) else [])
