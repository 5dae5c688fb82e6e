"""Reading the sources whose cells have types: Parquet, workbooks, `datasets`, pandas and polars.

Each gives the strings that a CSV of the same table would give, so the rest of the reader sees no difference.
*Features* are how the `datasets` library describes columns. They may give the names of a column's label ids.
"""

import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from shortcut_probe.data.reading.grid import as_text, literal_name, table_from_cells
from shortcut_probe.data.reading.options import require_size
from shortcut_probe.errors import UserError, first_line, listed


def read_hub(repository: str, part: str | None, revision: str | None) -> pl.DataFrame:
    """Download one split of a Hugging Face data set. `part` is SPLIT or CONFIG/SPLIT, and "train" if None."""
    import datasets  # slow to import

    config, _, split = (part or "train").rpartition("/")
    try:
        builder = datasets.load_dataset_builder(repository, config or None, revision=revision)
        require_size(builder.info.download_size or 0)
        data_set = datasets.load_dataset(repository, config or None, split=split, revision=revision)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"there is no such file, and as a hub data set it could not be loaded ({first_line(error)}). "
            "Check the path. For a data set, name its `part` as CONFIG/SPLIT."
        ) from None
    return _read_data_set(data_set)


def read_saved_data_set(folder: Path, part: str | None) -> pl.DataFrame:
    """Read a folder that `datasets` wrote with `save_to_disk`. `part` names one of its splits."""
    import datasets  # slow to import

    return read_memory(datasets.load_from_disk(str(folder)), part)


def read_memory(source: Any, part: str | None) -> pl.DataFrame:
    """Read a Dataset, the split `part` of a DatasetDict, a pandas frame, or anything that polars accepts.

    Objects are recognised by their attributes, so that neither `datasets` nor pandas has to be imported.
    """
    if isinstance(source, dict) and any(hasattr(value, "features") for value in source.values()):
        if part not in source and (part or len(source) > 1):
            raise UserError(f"it has the splits {listed(source)}. Name one as `part`.")
        source = source[part or next(iter(source))]
    if hasattr(type(source), "features") and hasattr(type(source), "data"):
        return _read_data_set(source)
    if hasattr(source, "iloc") and source.ndim == 2:
        # pandas allows any mix of types in a column, so each cell is converted by itself.
        require_size(rows=len(source), columns=source.shape[1])
        columns = source.astype(object).where(source.notna(), None).to_numpy().T
        source = {
            literal_name(str(name)): [as_text(cell) for cell in column]
            for name, column in zip(source.columns, columns, strict=True)
        }
    try:
        if isinstance(source, pl.LazyFrame):
            table = source.collect()
        else:
            table = pl.DataFrame(source, strict=False, infer_schema_length=None)
    except (TypeError, ValueError, pl.exceptions.PolarsError):
        raise UserError(
            f"it is a {type(source).__name__}. Give a path, a polars or pandas frame, or a datasets.Dataset."
        ) from None
    return _as_strings(table, {})


def _read_data_set(data_set: Any) -> pl.DataFrame:
    require_size(data_set.data.nbytes, len(data_set))
    table = pl.DataFrame(data_set.with_format("arrow")[:])
    return _as_strings(table, data_set.features.to_dict())


def read_workbook(data: bytes, part: str | None, notes: list[str]) -> pl.DataFrame:
    """Read the sheet `part` of an Excel or OpenDocument workbook, or the only one that could be the data."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    except CalamineError:
        raise UserError("it is a damaged or locked workbook. Save it again.") from None
    # A sheet of notes, or a summary, is far shorter than the data.
    longest = max(sheet.height for sheet in sheets.values())
    least_height = max(longest / 10, min(longest, 5))
    candidates = [name for name, sheet in sheets.items() if sheet.height >= least_height]
    if part not in sheets and (part or len(candidates) > 1):
        raise UserError(f"it has the sheets {listed(sheets)}. Name one as `part`.")
    chosen = part or candidates[0]
    if len(sheets) > 1:
        notes.append(f"Read the sheet '{chosen}'.")
    cells = ([as_text(cell) for cell in row] for row in sheets[chosen].to_python())
    return table_from_cells(cells, notes)


def read_parquet(data: bytes) -> pl.DataFrame:
    """Read a Parquet file. If `datasets` wrote it, label ids get the names that its metadata records."""
    import pyarrow.parquet  # slow to import

    try:
        metadata = pyarrow.parquet.read_metadata(io.BytesIO(data))
        _require_unpacked_size(data, metadata)
        arrow = pyarrow.parquet.read_table(io.BytesIO(data))
        table = pl.DataFrame(arrow.rename_columns([literal_name(name) for name in arrow.column_names]))
    except (pyarrow.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise UserError(
            f"it is not a whole Parquet file ({first_line(error)}). Copy or export it again."
        ) from None
    description = json.loads((metadata.metadata or {}).get(b"huggingface", "{}"))
    return _as_strings(table, description.get("info", {}).get("features", {}))


def _require_unpacked_size(data: bytes, metadata: Any) -> None:
    """Refuse a Parquet file that would be over a limit in memory, without unpacking it.

    The size that a file states counts a repeated text once, so a few kilobytes can unpack to gigabytes. The
    texts are therefore measured in batches, and left dictionary-encoded where pyarrow can do that.
    """
    from pyarrow.parquet import ParquetFile

    require_size(rows=metadata.num_rows, columns=metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    require_size(sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks))
    text_bytes = 0
    for index in range(metadata.num_columns):
        column = metadata.schema.column(index)
        column_chunks = chunks[index :: metadata.num_columns]
        if "BYTE_ARRAY" not in column.physical_type:
            continue
        if column.length:  # All of its values have this length.
            text_bytes += column.length * sum(chunk.num_values for chunk in column_chunks)
            require_size(text_bytes)
            continue
        # pyarrow cannot leave a delta-encoded column packed, so it is read a few rows at a time.
        is_delta = any(name.startswith("DELTA") for chunk in column_chunks for name in chunk.encodings)
        file = ParquetFile(io.BytesIO(data), read_dictionary=None if is_delta else [column.path])
        for batch in file.iter_batches(32 if is_delta else 2**16, columns=[column.path]):
            text_bytes += sum(map(_unpacked_bytes, batch.columns))
            require_size(text_bytes)


def _unpacked_bytes(array: Any) -> int:
    """Return the size of the texts in an Arrow array, counting a repeated text each time that it occurs."""
    from pyarrow import DictionaryArray, StructArray, compute

    if isinstance(array, DictionaryArray):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return compute.sum(lengths).as_py() or 0
    if isinstance(array, StructArray):
        return sum(map(_unpacked_bytes, array.flatten()))
    return _unpacked_bytes(array.values) if hasattr(array, "values") else array.nbytes


def _as_strings(table: pl.DataFrame, features: Mapping[str, Any]) -> pl.DataFrame:
    require_size(rows=len(table), columns=table.width)
    return pl.DataFrame(
        [flat for column in table for flat in _string_columns(column, features.get(column.name))]
    )


def _string_columns(column: pl.Series, feature: Any) -> Iterator[pl.Series]:
    """Yield the column as strings, or, for a struct, a column with a dotted name for each of its fields.

    Label ids become their names if `feature` has those. An id without a name, such as -1, becomes "".
    """
    if not isinstance(feature, dict):
        feature = {}
    name = literal_name(column.name)
    column = column.alias("cells")  # polars could take its real name for a pattern
    if column.dtype == pl.Struct:
        for inner in column.struct.unnest():
            yield from _string_columns(inner.alias(f"{name}.{inner.name}"), feature.get(inner.name))
        return
    names = _label_names(feature)
    if names is not None:
        column = column.replace_strict(names, default="")
    elif column.dtype.is_nested() or column.dtype == pl.Binary:
        names = _label_names(feature.get("feature"))  # for a list of label ids
        if names is not None:
            column = column.cast(pl.List(pl.Int64)).list.eval(pl.element().replace_strict(names, default=""))
        column = pl.Series(map(_list_or_bytes_as_text, column.to_list()), dtype=pl.String)
    elif column.dtype.is_float():
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    elif column.dtype == pl.Duration:
        column = column.dt.to_string()
    yield column.cast(pl.String).alias(name)


def _label_names(feature: Any) -> dict[int, str] | None:
    """Return the name of each id if the feature is a ClassLabel, and else None."""
    if isinstance(feature, dict) and isinstance(feature.get("names"), list):
        return dict(enumerate(feature["names"]))
    return None


def _list_or_bytes_as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return "" if value is None else json.dumps(value, default=str, ensure_ascii=False)
