"""A labelled file's rows, and an account of every row that is not among them."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from shortcut_probe.data.labels import label_key, label_order
from shortcut_probe.data.reading.columns import find_columns, is_the_label_again
from shortcut_probe.data.reading.formats import read_table
from shortcut_probe.data.reading.options import MAX_CLASSES, ReadOptions
from shortcut_probe.errors import UserError, about

DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}")
NO_LABEL = (*DASHES, "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "unlabeled", "unlabelled")
# These are a class in some files, and no label in others. Where they are a class, they are not rare.
SOMETIMES_NO_LABEL, RARE = ("-1", "none"), 0.1
OTHER = "column:"  # before the name of each of the file's other columns


@dataclass(frozen=True)
class LabelledFile:
    rows: pl.DataFrame  # row (from 1), text, text_pair, label, and the other columns
    text_columns: list[str]
    label_column: str
    unlabelled: int
    empty: int
    notes: list[str] = field(default_factory=list)  # how it was read
    name: str = ""  # for messages

    @property
    def labels(self) -> dict[str, int]:
        return dict(
            sorted(self.rows["label"].value_counts().iter_rows(), key=lambda item: label_order(item[0]))
        )

    def account(self) -> list[str]:
        columns = f"Text: {' + '.join(self.text_columns)}. Label: {self.label_column}."
        left_out = f"Left out {self.unlabelled:,} rows with no label and {self.empty:,} with no text."
        return [columns, *self.notes, *([left_out] if self.unlabelled or self.empty else [])]


def require_same_shape(file: LabelledFile, other: LabelledFile) -> None:
    if len(file.text_columns) != len(other.text_columns):
        raise UserError(f"Only one of {file.name} and {other.name} holds pairs. Name the `text` columns.")


def other_columns(rows: pl.DataFrame) -> dict[str, str]:
    """The file's name for each of its other columns -> ours."""
    return {name.removeprefix(OTHER): name for name in rows.columns if name.startswith(OTHER)}


def read_labelled(
    source: Any, options: ReadOptions, revision: str | None = None, role: str = "data"
) -> LabelledFile:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {role} table"
    with about(name):
        notes: list[str] = []
        file = labelled(read_table(source, options, notes, revision), options, notes)
        if len(classes := list(file.labels)) < 2:
            found = f"only the label '{classes[0]}'" if classes else "no row with both a text and a label"
            raise UserError(
                f"it has {found} (text: {', '.join(file.text_columns)}; label: {file.label_column}). "
                "It needs rows of two classes or more."
            )
    return replace(file, name=name)


def labelled(table: pl.DataFrame, options: ReadOptions, notes: list[str]) -> LabelledFile:
    if table.is_empty():
        raise UserError("it has no rows.")
    texts, label = find_columns(table, options.text, options.label)
    names = _label_names(table[label], options, notes)
    others = [
        name for name in table.drop(*texts, label).columns if not is_the_label_again(table, name, label)
    ]
    with_label = table.select(
        row=pl.int_range(1, len(table) + 1),
        text=table[texts[0]],
        text_pair=table[texts[1]] if texts[1:] else pl.lit(None, pl.String),
        label=table[label].replace_strict(names, default=None, return_dtype=pl.String),
        **{OTHER + name: table[name] for name in others},
    ).drop_nulls("label")
    rows = with_label.filter(pl.col("text") != "", pl.col("text_pair").ne_missing(""))
    return LabelledFile(rows, texts, label, len(table) - len(with_label), len(with_label) - len(rows), notes)


def _label_names(column: pl.Series, options: ReadOptions, notes: list[str]) -> dict[str, str]:
    """For each value that is a label, the name of its class: a whole number, or its commonest spelling."""
    if column.n_unique() > 4 * MAX_CLASSES:
        raise _too_many(column)
    spellings: dict[str, Counter[str]] = {}
    for value, count in sorted(column.rename("value").value_counts().iter_rows()):
        spellings.setdefault(label_key(value), Counter())[value] = count
    markers = {"", *map(label_key, NO_LABEL if options.no_label is None else options.no_label)}
    for key in SOMETIMES_NO_LABEL if options.no_label is None else ():
        if key in spellings:
            others = set(spellings) - markers - {key}
            is_marker = len(others) > 1 and spellings[key].total() < RARE * len(column)
            is_marker |= key == "-1" and {"0", "1", "2"} <= others
            is_marker &= key != "-1" or "-2" not in others
            markers |= {key} if is_marker else set()
            notes.append(
                f"'{key}' was read as {'no label' if is_marker else 'a class'}. To change that, set "
                "`no_label`."
            )
    names: dict[str, str] = {}
    for key, counts in spellings.items():
        if key not in markers:
            name = key if re.fullmatch(r"-?\d+", key) else counts.most_common(1)[0][0]
            names |= dict.fromkeys(counts, name)
            if len(counts) > 1:
                notes.append(f"Read {', '.join(map(repr, counts))} as one label.")
    if len(set(names.values())) > MAX_CLASSES:
        raise _too_many(column)
    return names


def _too_many(column: pl.Series) -> UserError:
    return UserError(
        f"the label column '{column.name}' has more than {MAX_CLASSES:,} different values. Name a `label` "
        "column of classes."
    )
