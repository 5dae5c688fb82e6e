"""The files that hold hidden states, predictions and metrics, written piece by piece. Needs no torch."""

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

HEADER_BYTES = 248  # with the 8 bytes that give its length, the data starts aligned


@contextmanager
def states_writer(folder: Path, step: int, as_bf16: bool = False) -> Iterator[Callable[[np.ndarray], int]]:
    """Yields a function that appends states [texts, layers, features], and returns the first one's row.

    The safetensors library writes only whole arrays. Its format lets a header be padded, so ours comes last.
    """
    shape = [0, 0, 0]
    with atomic(_states_file(folder, step)) as partial, partial.open("wb") as file:

        def append(states: np.ndarray) -> int:
            values = np.ascontiguousarray(states, dtype="<f4")
            file.write((_to_bf16(values) if as_bf16 else values).data)
            shape[:] = shape[0] + len(states), *states.shape[1:]
            return shape[0] - len(states)

        file.seek(8 + HEADER_BYTES)
        yield append
        offsets = [0, file.tell() - 8 - HEADER_BYTES]
        entry = {"dtype": "BF16" if as_bf16 else "F32", "shape": shape, "data_offsets": offsets}
        file.seek(0)
        file.write(
            HEADER_BYTES.to_bytes(8, "little") + json.dumps({STATES: entry}).encode().ljust(HEADER_BYTES)
        )


def _to_bf16(values: np.ndarray) -> np.ndarray:
    """The upper 16 bits, rounded to the nearest even. numpy has no such type."""
    bits = values.view("<u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2")


@contextmanager
def predictions_writer(folder: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yields a function that appends rows."""
    from pyarrow.parquet import ParquetWriter  # slow to import, and readers have no use for it

    writer = None
    with atomic(folder / PREDICTIONS) as partial, ExitStack() as stack:

        def append(rows: pl.DataFrame) -> None:
            nonlocal writer
            table = rows.to_arrow()
            writer = writer or stack.enter_context(ParquetWriter(partial, table.schema, compression="zstd"))
            writer.write_table(table)

        yield append


def states_shape(folder: Path, step: int) -> list[int]:
    with _opened(_states_file(folder, step)) as file:
        return file.get_slice(STATES).get_shape()


def read_states(folder: Path, step: int, rows: np.ndarray, layer: int) -> np.ndarray:
    """[rows, features] of one layer. `rows` are values of the predictions' column `state_row`."""
    first, path = int(rows.min()), _states_file(folder, step)
    with _opened(path) as file:
        states = file.get_slice(STATES)
        if states.get_dtype() == "BF16":
            bits = np.memmap(path, "<u2", "r", 8 + HEADER_BYTES, tuple(states.get_shape()))[rows, layer]
            return (np.asarray(bits, "<u4") << 16).view("<f4")
        return states[first : int(rows.max()) + 1, layer : layer + 1][rows - first, 0]


def write_table(path: Path, table: pl.DataFrame) -> None:
    with atomic(path) as partial:
        table.write_parquet(partial, row_group_size=4096)  # a reader of some rows decodes their whole group


def scan_table(path: Path) -> pl.LazyFrame:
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
    return scan_table(folder / PREDICTIONS)


def read_predictions(folder: Path) -> pl.DataFrame:
    return scan_predictions(folder).collect()


def stored_sets(folder: Path) -> Iterator[tuple[int, str, pl.DataFrame]]:
    """The step, the name and the rows of each set that has states, one at a time."""
    rows = scan_predictions(folder).drop_nulls("state_row")
    for step, name in rows.select("step", "set").unique().sort("step", "set").collect().iter_rows():
        yield step, name, rows.filter(step=step, set=name).collect()


def read_last_layer(folder: Path) -> tuple[pl.DataFrame, np.ndarray]:
    """Of a job that read one step: its rows, and for each the last of its stored states."""
    rows = read_predictions(folder)
    step = rows["step"][0]
    return rows, read_states(folder, step, rows["state_row"].to_numpy(), states_shape(folder, step)[1] - 1)


def _opened(path: Path) -> Any:
    try:
        return safe_open(path, "numpy")
    except (SafetensorError, OSError) as error:
        raise UserError(
            f"{path} is damaged or missing ({first_line(error)}). Delete {path.parents[1]} and run "
            "snakemake again."
        ) from None


def _states_file(folder: Path, step: int) -> Path:
    return folder / STATES / f"step-{step:06d}.safetensors"
