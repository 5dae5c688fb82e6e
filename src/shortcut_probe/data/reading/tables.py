"""Any supported source as a table of strings. A file's format is told from its content, never its name."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.reading.decoding import as_utf8
from shortcut_probe.data.reading.formats.delimited import read_delimited
from shortcut_probe.data.reading.formats.fasttext import looks_like_fasttext, read_fasttext
from shortcut_probe.data.reading.formats.folders import read_folders
from shortcut_probe.data.reading.formats.listed import json_list, looks_like_a_list, read_list
from shortcut_probe.data.reading.formats.markdown import markdown_rows, unfenced
from shortcut_probe.data.reading.formats.memory import read_hub, read_memory, read_saved_data_set
from shortcut_probe.data.reading.formats.packed import ZIP, file_bytes, unzipped
from shortcut_probe.data.reading.formats.parquet import read_parquet
from shortcut_probe.data.reading.formats.records import looks_like_json, read_json_table
from shortcut_probe.data.reading.formats.workbook import OLD_EXCEL, read_workbook
from shortcut_probe.data.reading.grid import table_of
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import UserError, listed
from shortcut_probe.hub_ids import is_data_set_id

SPLIT_COLUMNS = ("split", "part", "set", "subset", "partition")


@dataclass(frozen=True)
class Table:
    rows: pl.DataFrame  # an empty cell is "", and "NA" stays "NA"
    notes: list[str] = field(default_factory=list)  # how it was read
    encoding: str | None = None


def read_table(
    source: Any, options: ReadOptions, revision: str | None = None, usual: Sequence[str] | None = None
) -> Table:
    """`source` is a file, a folder, a hub id or a table in memory.

    For a source with no labels, `usual` are the labelled rows' text columns. It may then be one text a line.
    """
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    notes: list[str] = []
    encoding, part = None, options.part
    if not isinstance(source, str):
        rows, part = read_memory(source, part), None if isinstance(source, dict) else part
    elif is_data_set_id(source):
        rows, part = read_hub(source, part, revision), None
    elif any((Path(source).expanduser() / name).is_file() for name in ("state.json", "dataset_dict.json")):
        rows, part = read_saved_data_set(Path(source).expanduser(), part), None
    elif Path(source).expanduser().is_dir():
        (rows, encoding), part = read_folders(Path(source).expanduser(), options, notes), None
    else:
        rows, encoding, part = _from_bytes(file_bytes(Path(source).expanduser()), options, notes, usual)
    rows = rows.select(
        pl.all().fill_null("").str.replace_all("\r\n?", "\n").str.strip_chars("\0").str.strip_chars()
    )
    if (
        encoding
        and not options.encoding
        and not all(name.startswith(("utf", "ascii")) for name in encoding.split(", "))
    ):
        notes.insert(
            0, f"It is not UTF-8, and was read as {encoding}. If that is wrong, name its `encoding`."
        )
    return Table(_rows_of(rows, part, notes) if part else rows, notes, encoding)


def _from_bytes(
    data: bytes, options: ReadOptions, notes: list[str], usual: Sequence[str] | None
) -> tuple[pl.DataFrame, str | None, str | None]:
    """The rows, their encoding, and the part that is still to be chosen among them."""
    data, part = unzipped(data, options.part, notes) if data.startswith(ZIP) else (data, options.part)
    if data.startswith(b"PAR1\x15"):
        return read_parquet(data), None, part
    if data.startswith((ZIP, OLD_EXCEL)):
        return read_workbook(data, part, notes), None, None
    if data.startswith(b"version https://git-lfs"):
        raise UserError("it is only a Git LFS pointer. Run `git lfs pull`.")
    data, encoding = as_utf8(data, options.encoding)
    data = unfenced(data)
    if not data.strip():
        raise UserError("it is empty.")
    if usual is not None and (texts := json_list(data)) is not None:
        rows = texts
    elif looks_like_json(data):
        rows, part = read_json_table(data.decode(), part, notes)
    elif looks_like_fasttext(data):
        rows = read_fasttext(data)
    elif re.match(rb"\s*<(!doctype|html|\?xml)", data, re.IGNORECASE):
        raise UserError("it is a web page or XML. Download the data itself, or save it as CSV.")
    elif (
        not (cells := markdown_rows(data))
        and usual is not None
        and looks_like_a_list(data, options.text, usual)
    ):
        rows = read_list(data, notes)
    else:
        rows = table_of(cells or read_delimited(data, notes), notes)
    return rows, encoding, part


def _rows_of(rows: pl.DataFrame, part: str, notes: list[str]) -> pl.DataFrame:
    column = next((name for name in rows.columns if name.lower() in SPLIT_COLUMNS), None)
    if column is None:
        notes.append("It has no parts, so all of it was read in spite of `part`.")
        return rows
    if part not in rows[column]:
        raise UserError(
            f"its column '{column}' holds {listed(rows[column].unique().sort())}. Name one as `part`."
        )
    notes.append(f"Read the rows whose {column} is '{part}'.")
    return rows.filter(rows[column] == part)
