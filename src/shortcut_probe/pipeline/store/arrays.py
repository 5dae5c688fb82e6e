"""The files that hold hidden states, predictions and other tables.

An extraction job runs a model over rows. It writes one safetensors file of states for each training step,
and one Parquet file of predictions for all steps. A prediction's `state_row` says where its states are in the
file of its step. Both are written piece by piece, so that they need not fit into memory.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from safetensors import SafetensorError, safe_open

from shortcut_probe.errors import UserError, first_line
from shortcut_probe.files import atomic
from shortcut_probe.pipeline.registry import PREDICTIONS, STATES

# A safetensors file holds 8 bytes that give the length of its JSON header, then the header, then the data.
HEADER_BYTES = 248  # chosen so that the data starts aligned
DATA_OFFSET = 8 + HEADER_BYTES
ROW_GROUP_SIZE = 4096  # small, because a reader of a few rows must decode their whole Parquet group


@contextmanager
def states_writer(folder: Path, step: int, as_bf16: bool = False) -> Iterator[Callable[[np.ndarray], int]]:
    """Yield a function that appends states [texts, layers, features], and returns the row of the first text.

    The safetensors library writes only whole arrays. Its format lets a header be padded, so this leaves room
    for the header, and fills it in once the shape is known.
    """
    shape = [0, 0, 0]
    with atomic(_states_file(folder, step)) as partial, partial.open("wb") as file:

        def append(states: np.ndarray) -> int:
            values = np.ascontiguousarray(states, dtype="<f4")
            if as_bf16:
                values = _to_bf16(values)
            file.write(values.data)
            first_row = shape[0]
            shape[:] = first_row + len(states), *states.shape[1:]
            return first_row

        file.seek(DATA_OFFSET)
        yield append
        data_bytes = file.tell() - DATA_OFFSET
        entry = {"dtype": "BF16" if as_bf16 else "F32", "shape": shape, "data_offsets": [0, data_bytes]}
        header = json.dumps({STATES: entry}).encode().ljust(HEADER_BYTES)
        file.seek(0)
        file.write(HEADER_BYTES.to_bytes(8, "little") + header)


def _to_bf16(values: np.ndarray) -> np.ndarray:
    """Round float32 values to bfloat16, with ties to even, and return their 16 bits.

    A bfloat16 is the upper half of a float32. numpy has no such type.
    """
    bits = values.view("<u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2")


@contextmanager
def predictions_writer(folder: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that appends rows to the folder's predictions. The first rows fix the columns."""
    from pyarrow.parquet import ParquetWriter  # slow to import, and readers have no use for it

    writer = None
    with atomic(folder / PREDICTIONS) as partial, ExitStack() as stack:

        def append(rows: pl.DataFrame) -> None:
            nonlocal writer
            table = rows.to_arrow()
            if writer is None:
                writer = stack.enter_context(ParquetWriter(partial, table.schema, compression="zstd"))
            writer.write_table(table)

        yield append


def states_shape(folder: Path, step: int) -> list[int]:
    """Return the numbers of texts, layers and features that are stored for a step."""
    with _open_states(_states_file(folder, step)) as file:
        return file.get_slice(STATES).get_shape()


def read_states(folder: Path, step: int, rows: np.ndarray, layer: int) -> np.ndarray:
    """Return one layer's states as float32 [rows, features]. `rows` are values of the column `state_row`."""
    path = _states_file(folder, step)
    with _open_states(path) as file:
        states = file.get_slice(STATES)
        if states.get_dtype() == "BF16":  # numpy lacks this type, so the bits are widened by hand
            bits = np.memmap(path, "<u2", "r", DATA_OFFSET, tuple(states.get_shape()))[rows, layer]
            return (np.asarray(bits, "<u4") << 16).view("<f4")
        # safetensors reads only slices, so the rows are picked from the smallest slice that has them all.
        first = int(rows.min())
        span = states[first : int(rows.max()) + 1, layer : layer + 1]
        return span[rows - first, 0]


def write_table(path: Path, table: pl.DataFrame) -> None:
    """Write a Parquet file, which appears under its name only once it is whole."""
    with atomic(path) as partial:
        table.write_parquet(partial, row_group_size=ROW_GROUP_SIZE)


def scan_table(path: Path) -> pl.LazyFrame:
    """Open a Parquet file of the cache lazily. A missing or damaged file is reported at once."""
    try:
        table = pl.scan_parquet(path, glob=False)
        table.collect_schema()
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Run snakemake again, which rebuilds it.") from None
    except (pl.exceptions.PolarsError, OSError) as error:
        raise UserError(
            f"{path} is damaged ({first_line(error)}). Delete it and run snakemake again."
        ) from None
    return table


def scan_predictions(folder: Path) -> pl.LazyFrame:
    """Open an extraction's predictions lazily. They have a row for each step and each row that it scored."""
    return scan_table(folder / PREDICTIONS)


def read_predictions(folder: Path) -> pl.DataFrame:
    """Return all of an extraction's predictions. docs/cache.md gives their columns."""
    return scan_predictions(folder).collect()


def stored_sets(folder: Path) -> Iterator[tuple[int, str, pl.DataFrame]]:
    """Yield the step, the name and the predictions of each set of rows that has states, one at a time."""
    rows = scan_predictions(folder).drop_nulls("state_row")
    steps_and_sets = rows.select("step", "set").unique().sort("step", "set").collect()
    for step, name in steps_and_sets.iter_rows():
        yield step, name, rows.filter(step=step, set=name).collect()


def read_last_layer(folder: Path) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the predictions of an extraction of one step, and their last stored layer [rows, features]."""
    rows = read_predictions(folder)
    step = rows["step"][0]
    last_layer = states_shape(folder, step)[1] - 1
    return rows, read_states(folder, step, rows["state_row"].to_numpy(), last_layer)


def _open_states(path: Path) -> Any:
    """Open a safetensors file of states, or tell the user how to have it made again."""
    try:
        return safe_open(path, "numpy")
    except (SafetensorError, OSError) as error:
        raise UserError(
            f"{path} is damaged or missing ({first_line(error)}). Delete {path.parents[1]} and run "
            "snakemake again."
        ) from None


def _states_file(folder: Path, step: int) -> Path:
    return folder / STATES / f"step-{step:06d}.safetensors"
