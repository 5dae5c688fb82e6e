"""Parquet."""

import io
import json
from typing import Any

import polars as pl

from shortcut_probe.data.reading.formats.typed import as_strings, literal_name
from shortcut_probe.data.reading.options import require_size
from shortcut_probe.errors import UserError, first_line


def read_parquet(data: bytes) -> pl.DataFrame:
    import pyarrow.parquet  # slow to import

    try:
        metadata = pyarrow.parquet.read_metadata(io.BytesIO(data))
        _require_unpacked_size(data, metadata)
        table = pl.DataFrame(
            (rows := pyarrow.parquet.read_table(io.BytesIO(data))).rename_columns(
                list(map(literal_name, rows.column_names))
            )
        )
    except (pyarrow.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise UserError(
            f"it is not a whole Parquet file ({first_line(error)}). Copy or export it again."
        ) from None
    about = json.loads((metadata.metadata or {}).get(b"huggingface", "{}"))
    return as_strings(table, about.get("info", {}).get("features", {}))


def _require_unpacked_size(data: bytes, metadata: Any) -> None:
    """The size that a file states counts a repeated text once, so a few kilobytes can unpack to gigabytes."""
    from pyarrow.parquet import ParquetFile

    require_size(rows=metadata.num_rows, columns=metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    require_size(sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks))
    size = 0
    for index in range(metadata.num_columns):
        if "BYTE_ARRAY" not in (column := metadata.schema.column(index)).physical_type:
            continue
        size += column.length * sum(chunk.num_values for chunk in chunks[index :: metadata.num_columns])
        # A column that pyarrow cannot leave packed is read a few rows at a time.
        encodings = {name for chunk in chunks[index :: metadata.num_columns] for name in chunk.encodings}
        is_packed = not any(name.startswith("DELTA") for name in encodings)
        file = ParquetFile(io.BytesIO(data), read_dictionary=[column.path] if is_packed else None)
        require_size(size)
        for batch in (
            [] if column.length else file.iter_batches(2**16 if is_packed else 32, columns=[column.path])
        ):
            require_size(size := size + sum(map(_text_bytes, batch.columns)))


def _text_bytes(array: Any) -> int:
    from pyarrow import DictionaryArray, StructArray, compute

    if isinstance(array, DictionaryArray):
        return int(compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if isinstance(array, StructArray):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if hasattr(array, "values") else int(array.nbytes)
