"""Any supported file as a table of strings. The format is told from the content, never from the name."""

import gzip
import io
import json
import os
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.reading.decoding import as_utf8
from shortcut_probe.data.reading.delimited import read_delimited
from shortcut_probe.data.reading.grid import table_of
from shortcut_probe.data.reading.options import MAX_BYTES, ReadOptions, require_size
from shortcut_probe.data.reading.records import as_text, looks_like_json, read_json_table
from shortcut_probe.errors import UserError, first_line
from shortcut_probe.hub_ids import is_data_set_id

OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def read_table(
    source: Any, options: ReadOptions, notes: list[str], revision: str | None = None
) -> pl.DataFrame:
    """`source` is a file, a hub id or a table in memory. An empty cell is "", and "NA" stays "NA"."""
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    if not isinstance(source, str):
        table = _from_memory(source, options.part)
    elif is_data_set_id(source):
        table = _from_data_set(_from_hub(source, options.part, revision))
    else:
        table = _from_bytes(_unpacked(Path(source).expanduser()), options, notes)
    return table.select(
        pl.all().fill_null("").str.replace_all("\r\n?", "\n").str.strip_chars("\0").str.strip_chars()
    )


def _unpacked(path: Path) -> bytes:
    try:
        require_size(path.stat().st_size)
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1) if not path.is_file() else file.read()
        require_size(len(data))  # a pipe's size is not known beforehand
        if data.startswith(b"\x1f\x8b"):
            stream, pieces = gzip.GzipFile(fileobj=io.BytesIO(data)), []
            while piece := stream.read(2**24):
                pieces.append(piece)
                require_size(sum(map(len, pieces)))
            return b"".join(pieces)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError("it is not a whole gzip file. Copy or download it again.") from None
    except OSError as error:
        raise UserError(f"it cannot be read ({error.strerror}). Check the path.") from None
    return data


def _from_bytes(data: bytes, options: ReadOptions, notes: list[str]) -> pl.DataFrame:
    if data.startswith(b"PAR1\x15"):
        return _from_parquet(data)
    if data.startswith((b"PK\x03\x04", OLD_EXCEL)):
        return _from_workbook(data, options.part, notes)
    if data.startswith(b"version https://git-lfs"):
        raise UserError("it is only a Git LFS pointer. Run `git lfs pull`.")
    data = as_utf8(data, options.encoding, notes)
    if fenced := re.fullmatch(rb"\s*```\w*\n(.*)```\s*", data, re.DOTALL):  # pasted from a chat or a README
        data = fenced[1]
    if not data.strip():
        raise UserError("it is empty.")
    if looks_like_json(data):
        return read_json_table(data.decode(), options.part, notes)
    if re.match(rb"\s*<(!doctype|html|\?xml)", data, re.IGNORECASE):
        raise UserError("it is a web page or XML. Download the data itself, or save it as CSV.")
    return table_of(read_delimited(data, notes), notes)


def _from_parquet(data: bytes) -> pl.DataFrame:
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_metadata(io.BytesIO(data))
        require_size(
            sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)),
            metadata.num_rows,
        )
        table = pl.read_parquet(data)
    except (pyarrow.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise UserError(
            f"it is not a whole Parquet file ({first_line(error)}). Copy or export it again."
        ) from None
    features = (
        json.loads((metadata.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    return _as_strings(
        table, {name: f["names"] for name, f in features.items() if isinstance(f, dict) and "names" in f}
    )


def _as_strings(table: pl.DataFrame, label_names: dict[str, Any]) -> pl.DataFrame:
    """`datasets` records what the ids in a column mean. There, -1 is no label."""
    columns = []
    for column in table:
        if column.name in label_names:
            column = column.replace_strict(dict(enumerate(label_names[column.name])), default="")
        elif column.dtype.is_nested() or column.dtype == pl.Binary:
            cells = [
                v.decode("utf-8", "replace") if isinstance(v, bytes) else json.dumps(v, default=str)
                for v in column.to_list()
            ]
            column = pl.Series(column.name, cells, pl.String)
        elif column.dtype.is_float():
            column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        elif column.dtype == pl.Duration:
            column = column.dt.to_string()
        columns.append(column.cast(pl.String))
    return pl.DataFrame(columns)


def _from_workbook(data: bytes, part: str | None, notes: list[str]) -> pl.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if not data.startswith(OLD_EXCEL):
            require_size(sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    except (CalamineError, zipfile.BadZipFile):
        raise UserError(
            "it is an archive, or a damaged or locked workbook. Unpack it, or save it again."
        ) from None
    # A sheet of notes, or a summary, is far shorter than the data.
    longest = max(sheet.height for sheet in sheets.values())
    choices = [name for name, sheet in sheets.items() if sheet.height >= max(longest / 10, min(longest, 5))]
    if part not in sheets and (part or len(choices) > 1):
        raise UserError(f"it has the sheets {', '.join(sheets)}. Name one as `part`.")
    if len(sheets) > 1:
        notes.append(f"Read the sheet '{part or choices[0]}'.")
    return table_of(
        ([as_text(cell) for cell in row] for row in sheets[part or choices[0]].to_python()), notes
    )


def _from_hub(repository: str, part: str | None, revision: str | None) -> Any:
    import datasets  # slow to import

    config, _, split = (part or "train").rpartition("/")
    try:
        builder = datasets.load_dataset_builder(repository, config or None, revision=revision)
        require_size(builder.info.download_size or 0)
        return datasets.load_dataset(repository, config or None, split=split, revision=revision)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"there is no such file, and as a hub data set it could not be loaded ({first_line(error)}). "
            "Check the path. For a data set, name its `part` as CONFIG/SPLIT."
        ) from None


def _from_memory(source: Any, part: str | None) -> pl.DataFrame:
    if isinstance(source, dict) and any(hasattr(value, "features") for value in source.values()):
        if part not in source and (part or len(source) > 1):
            raise UserError(f"it has the splits {', '.join(source)}. Pass one of them.")
        source = source[part or next(iter(source))]
    if hasattr(type(source), "features") and hasattr(type(source), "data"):
        return _from_data_set(source)
    if hasattr(source, "iloc") and source.ndim == 2:  # pandas allows any mix of types in a column
        require_size(rows=len(source))
        cells = source.astype(object).where(source.notna(), None).to_numpy().T
        source = {
            str(name): list(map(as_text, column)) for name, column in zip(source.columns, cells, strict=True)
        }
    try:
        table = (
            source.collect()
            if isinstance(source, pl.LazyFrame)
            else pl.DataFrame(source, strict=False, infer_schema_length=None)
        )
    except (TypeError, ValueError, pl.exceptions.PolarsError):
        raise UserError(
            f"it is a {type(source).__name__}. Give a path, a polars or pandas frame, or a datasets.Dataset."
        ) from None
    require_size(rows=len(table))
    return _as_strings(table, {})


def _from_data_set(rows: Any) -> pl.DataFrame:
    require_size(rows.data.nbytes, len(rows))
    names = {name: feature.names for name, feature in rows.features.items() if hasattr(feature, "names")}
    return _as_strings(pl.DataFrame(rows.with_format("arrow")[:]), names)
