"""What ten times the rows cost, and how long Snakemake takes to find that there is nothing to do."""

import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.race import peak_kilobytes, timed
from benchmarks.workloads import Workload
from shortcut_probe.models.hardware import keep_freed_memory
from shortcut_probe.pipeline.stages.extraction import Extraction, Inference
from shortcut_probe.probes.separability import linear_separability
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Examples, Run, Schedule


def measure(workload: Workload, states: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    def some(rows: int) -> Workload:
        return replace(workload, rows=workload.rows.head(rows))

    return {
        "finetune": _growth(_finetune, 192, lambda rows: (some(rows),)),
        "extract": _growth(_extract, 1500, lambda rows: (some(rows),)),
        "separability": _growth(_separate, len(labels) // 10, lambda rows: (states[:rows], labels[:rows])),
    }


def _growth(
    work: Callable[..., float], rows: int, arguments: Callable[[int], tuple[Any, ...]]
) -> dict[str, Any]:
    costs = []
    for count in (rows, 10 * rows):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            costs.append(fresh.submit(_cost, work, *arguments(count)).result())
    (short, small), (long, large) = costs
    return {
        "rows": rows,
        "time": round(long / short, 1),
        "memory": small and large and round(large / small, 2),
    }


def _cost(work: Callable[..., float], *arguments: Any) -> tuple[float, int | None]:
    keep_freed_memory()
    return work(*arguments), peak_kilobytes()


def _finetune(workload: Workload) -> float:
    classifier = workload.classifier()
    examples = Examples(workload.tokens(classifier), workload.rows["label"].to_numpy())
    with tempfile.TemporaryDirectory() as work:
        run = Run(
            "", lambda: classifier, examples, {}, Schedule(1, 32, 1, 2e-5, "linear", 0, 1), 0, Path(work)
        )
        return timed(lambda: train(Method(run)))


def _extract(workload: Workload) -> float:
    classifier = workload.classifier()
    with tempfile.TemporaryDirectory() as folder:
        workload.rows.write_parquet(file := Path(folder) / "rows.parquet", row_group_size=4096)
        inference = Inference(pl.scan_parquet(file), "all")
        extraction = Extraction("", classifier, workload.tokenizing(classifier), [inference])
        return timed(lambda: extraction.write(Path(folder), [0]))


def _separate(states: np.ndarray, labels: np.ndarray) -> float:
    return timed(lambda: linear_separability(states, labels))


def workflow_seconds() -> dict[str, float | None]:
    """The no-op is timed only if the default study has been run."""

    def snakemake(*arguments: str) -> str:
        command = [sys.executable, "-m", "snakemake", *arguments]
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)

    def median(*arguments: str, repeats: int = 1) -> float:
        return round(statistics.median(timed(lambda: snakemake(*arguments)) for _ in range(repeats)), 1)

    return {"no_op": median(repeats=3) if "Nothing to be done" in snakemake("--dry-run") else None} | {
        f"dry_run_{study}": median("--dry-run", "--configfile", f"workflow/studies/{study}.yaml")
        for study in ("entanglement", "separability")
    }
