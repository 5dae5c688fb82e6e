"""Measuring how time and memory grow with ten times the rows, and how long Snakemake takes to plan."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.race import in_new_process, peak_kilobytes, seconds_taken
from benchmarks.workloads import Workload
from shortcut_probe.models.hardware import keep_freed_memory
from shortcut_probe.pipeline.stages.extract import Extraction, Inference
from shortcut_probe.probes.separability import linear_separability
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method

FACTOR = 10  # the larger run has this many times the rows of the smaller
FINETUNE_ROWS = 192  # in the smaller run
EXTRACT_ROWS = 1500  # in the smaller run


def measure(workload: Workload, states: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Return the growth of fine-tuning and extraction on the workload, and of a probe on the states."""

    def first_rows(count: int) -> tuple[Workload]:
        return (replace(workload, rows=workload.rows.head(count)),)

    def first_states(count: int) -> tuple[np.ndarray, np.ndarray]:
        return states[:count], labels[:count]

    return {
        "finetune": _growth(_time_finetuning, FINETUNE_ROWS, first_rows),
        "extract": _growth(_time_extraction, EXTRACT_ROWS, first_rows),
        "separability": _growth(_time_separability, len(labels) // FACTOR, first_states),
    }


def _growth(
    work: Callable[..., float], rows: int, arguments_for: Callable[[int], tuple[Any, ...]]
) -> dict[str, Any]:
    """Return by what factors the time and the peak memory grow, from `rows` to FACTOR times as many.

    `work` returns its own seconds. The memory is None where the system does not report it.
    """
    small_seconds, small_peak = in_new_process(_cost, work, *arguments_for(rows))
    large_seconds, large_peak = in_new_process(_cost, work, *arguments_for(FACTOR * rows))
    return {
        "rows": rows,
        "time": round(large_seconds / small_seconds, 1),
        "memory": round(large_peak / small_peak, 2) if small_peak else None,
    }


def _cost(work: Callable[..., float], *arguments: Any) -> tuple[float, int | None]:
    """Do the work with a job's memory settings, and return its seconds and the peak memory in kilobytes."""
    keep_freed_memory()
    return work(*arguments), peak_kilobytes()


def _time_finetuning(workload: Workload) -> float:
    """Return the seconds of one epoch, without loading and tokenising."""
    with tempfile.TemporaryDirectory() as work:
        run = workload.training_run(Path(work))
        return seconds_taken(lambda: train(Method(run)))


def _time_extraction(workload: Workload) -> float:
    """Return the seconds to extract every layer. As in a study, the rows are streamed from a Parquet file."""
    classifier = workload.classifier()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "rows.parquet"
        workload.rows.write_parquet(file, row_group_size=4096)
        inference = Inference(pl.scan_parquet(file), "all")
        extraction = Extraction("", classifier, workload.tokenizing(classifier), [inference])
        return seconds_taken(lambda: extraction.write(Path(folder), [0]))


def _time_separability(states: np.ndarray, labels: np.ndarray) -> float:
    return seconds_taken(lambda: linear_separability(states, labels))


def workflow_seconds() -> dict[str, float | None]:
    """Time a dry run of each paper's study, and a run of the default study that has nothing to do.

    The latter, `no_op`, is None unless the default study is up to date.
    """

    def snakemake(*arguments: str) -> str:
        command = [sys.executable, "-m", "snakemake", *arguments]
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)

    def median_seconds(*arguments: str, repeats: int = 1) -> float:
        times = [seconds_taken(lambda: snakemake(*arguments)) for _ in range(repeats)]
        return round(statistics.median(times), 1)

    is_up_to_date = "Nothing to be done" in snakemake("--dry-run")
    seconds = {"no_op": median_seconds(repeats=3) if is_up_to_date else None}
    for study in ("entanglement", "separability"):
        config = f"workflow/studies/{study}.yaml"
        seconds[f"dry_run_{study}"] = median_seconds("--dry-run", "--configfile", config)
    return seconds
