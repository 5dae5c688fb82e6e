"""Reading any supported source as a table of strings, before anything is known of texts or labels.

A file's format is told from its content, never from its name. The user's `part` option chooses one table
where a source holds several. If the format has no use for it, it selects rows by a column such as `split`.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from shortcut_probe.data.reading.decoding import SURE_ENCODINGS, as_utf8
from shortcut_probe.data.reading.formats import containers, delimited, plain_text, records, typed
from shortcut_probe.data.reading.grid import table_from_cells
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import UserError, listed
from shortcut_probe.files import is_data_set_id

SPLIT_COLUMNS = ("split", "part", "set", "subset", "partition")

# The first bytes of a file, which tell its format.
OLD_EXCEL = b"\xd0\xcf\x11\xe0"
PARQUET = b"PAR1\x15"


@dataclass(frozen=True)
class Table:
    """A source's cells as strings, without the spaces around them."""

    rows: pl.DataFrame  # an empty cell is "", and "NA" stays "NA"
    notes: list[str] = field(default_factory=list)  # sentences for the user on how it was read
    encoding: str | None = None  # None if the source is not a text file


class _RawTable(NamedTuple):
    """A table as its format's reader returns it."""

    rows: pl.DataFrame
    encoding: str | None = None
    unused_part: str | None = None  # the user's `part`, if it has not yet chosen anything


def read_table(
    source: Any, options: ReadOptions, revision: str | None = None, usual_texts: Sequence[str] | None = None
) -> Table:
    """Read a file, a folder, a table in memory, or a hub data set at `revision`.

    `usual_texts` is given only for a source without labels, and names the text columns of the user's labelled
    file. Such a source may also be a plain list of texts.
    """
    notes: list[str] = []
    rows, encoding, part = _read_source(source, options, revision, usual_texts, notes)
    rows = rows.select(
        pl.all().fill_null("").str.replace_all("\r\n?", "\n").str.strip_chars("\0").str.strip_chars()
    )
    # The files of a folder may have several encodings. Any but Unicode and ASCII is a guess.
    encodings = encoding.split(", ") if encoding else []
    is_named = options.encoding or options.fallback_encoding
    if not is_named and not all(name.startswith(SURE_ENCODINGS) for name in encodings):
        note = f"Its encoding was guessed to be {encoding}. If that is wrong, name its `encoding`."
        notes.insert(0, note)
    if part:
        rows = _rows_in_split(rows, part, notes)
    return Table(rows, notes, encoding)


def _read_source(
    source: Any,
    options: ReadOptions,
    revision: str | None,
    usual_texts: Sequence[str] | None,
    notes: list[str],
) -> _RawTable:
    """Hand the source to the reader for its kind: an object in memory, a hub id, a folder or a file."""
    part = options.part
    if not isinstance(source, str | os.PathLike):
        # In a dict, `part` is the key of a split.
        return _RawTable(typed.read_memory(source, part), None, None if isinstance(source, dict) else part)
    source = os.fspath(source)
    if is_data_set_id(source):
        return _RawTable(typed.read_hub(source, part, revision))
    path = Path(source).expanduser()
    if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
        return _RawTable(typed.read_saved_data_set(path, part))
    if path.is_dir():
        return _RawTable(*containers.read_class_folders(path, options, notes))

    data = containers.file_bytes(path)
    if data.startswith(containers.ZIP):
        data, part = containers.unzip(data, part, notes)
    if data.startswith(PARQUET):
        return _RawTable(typed.read_parquet(data), None, part)
    if data.startswith((containers.ZIP, OLD_EXCEL)):
        return _RawTable(typed.read_workbook(data, part, notes))
    if data.startswith(b"version https://git-lfs"):
        raise UserError("it is only a Git LFS pointer. Run `git lfs pull`.")
    return _read_text(data, options, part, usual_texts, notes)


def _read_text(
    data: bytes, options: ReadOptions, part: str | None, usual_texts: Sequence[str] | None, notes: list[str]
) -> _RawTable:
    """Decode a text file and read it in the first format that fits. CSV is last, as it has no signature."""
    data, encoding = as_utf8(data, options.encoding, options.fallback_encoding)
    data = plain_text.without_code_fence(data)
    if not data.strip():
        raise UserError("it is empty.")
    texts = None if usual_texts is None else records.read_json_strings(data)
    if texts is not None:
        rows = texts
    elif records.looks_like_json(data):
        rows, part = records.read_json_table(data.decode(), part, notes)
    elif plain_text.looks_like_fasttext(data):
        rows = plain_text.read_fasttext(data)
    elif re.match(rb"\s*<(!doctype|html|\?xml)", data, re.IGNORECASE):
        raise UserError("it is a web page or XML. Download the data itself, or save it as CSV.")
    elif cells := plain_text.markdown_rows(data):
        rows = table_from_cells(cells, notes)
    elif usual_texts is not None and plain_text.is_one_text_a_line(data, options.text, usual_texts):
        rows = plain_text.read_one_text_a_line(data, notes)
    else:
        rows = table_from_cells(delimited.read_delimited(data, notes), notes)
    return _RawTable(rows, encoding, part)


def _rows_in_split(rows: pl.DataFrame, part: str, notes: list[str]) -> pl.DataFrame:
    """Return the rows that have `part` in a column such as `split`. Without such a column, return all."""
    column = next((name for name in rows.columns if name.lower() in SPLIT_COLUMNS), None)
    if column is None:
        notes.append("It has no parts, so `part` was not used and all of it was read.")
        return rows
    if part not in rows[column]:
        raise UserError(
            f"its column '{column}' holds {listed(rows[column].unique().sort())}. Name one as `part`."
        )
    notes.append(f"Read the rows whose {column} is '{part}'.")
    return rows.filter(rows[column] == part)
