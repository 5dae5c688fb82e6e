"""The files that hold hidden states and predictions, written piece by piece. Needs no torch."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from safetensors import safe_open

from shortcut_probe.files import atomic

PREDICTIONS = "predictions.parquet"
STATES = "states"
HEADER_BYTES = 248  # with the 8 bytes that give its length, the data starts aligned


@contextmanager
def states_writer(folder: Path, step: int) -> Iterator[Callable[[np.ndarray], int]]:
    """Yields a function that appends states [texts, layers, features], and returns the first one's row.

    The safetensors library writes only whole arrays. Its format lets a header be padded, so ours comes last.
    """
    shape = [0, 0, 0]
    with atomic(_states_file(folder, step)) as partial, partial.open("wb") as file:

        def append(states: np.ndarray) -> int:
            file.write(np.ascontiguousarray(states, dtype="<f4").data)
            shape[:] = shape[0] + len(states), *states.shape[1:]
            return shape[0] - len(states)

        file.seek(8 + HEADER_BYTES)
        yield append
        entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, file.tell() - 8 - HEADER_BYTES]}
        file.seek(0)
        file.write(
            HEADER_BYTES.to_bytes(8, "little") + json.dumps({STATES: entry}).encode().ljust(HEADER_BYTES)
        )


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
    with safe_open(_states_file(folder, step), "numpy") as file:
        return file.get_slice(STATES).get_shape()


def read_states(folder: Path, step: int, rows: np.ndarray, layer: int) -> np.ndarray:
    """[rows, features] of one layer. `rows` are values of the predictions' column `state_row`."""
    first = int(rows.min())
    with safe_open(_states_file(folder, step), "numpy") as file:
        return file.get_slice(STATES)[first : int(rows.max()) + 1, layer : layer + 1][rows - first, 0]


def scan_predictions(folder: Path) -> pl.LazyFrame:
    return pl.scan_parquet(folder / PREDICTIONS, glob=False)


def read_predictions(folder: Path) -> pl.DataFrame:
    return scan_predictions(folder).collect()


def stored_sets(folder: Path) -> Iterator[tuple[int, str, pl.DataFrame]]:
    """The step, the name and the rows of each set that has states, one at a time."""
    rows = scan_predictions(folder).drop_nulls("state_row")
    for step, name in rows.select("step", "set").unique().sort("step", "set").collect().iter_rows():
        yield step, name, rows.filter(step=step, set=name).collect()


def _states_file(folder: Path, step: int) -> Path:
    return folder / STATES / f"step-{step:06d}.safetensors"
