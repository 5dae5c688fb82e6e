"""The files that hold hidden states and predictions. Reading them needs no torch."""

from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

PREDICTIONS = "predictions.parquet"
STATES = "states"


def write_states(folder: Path, step: int, states: np.ndarray) -> None:
    """states: [texts, layers, features]. The column `state_row` of the predictions indexes the texts."""
    (folder / STATES).mkdir(parents=True, exist_ok=True)
    save_file({"states": np.ascontiguousarray(states, dtype=np.float32)}, _states_file(folder, step))


def read_states(folder: Path, step: int) -> np.ndarray:
    return load_file(_states_file(folder, step))["states"]


def read_predictions(folder: Path) -> pl.DataFrame:
    return pl.read_parquet(folder / PREDICTIONS, glob=False)


def _states_file(folder: Path, step: int) -> Path:
    return folder / STATES / f"step-{step:06d}.safetensors"
