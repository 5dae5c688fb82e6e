"""`shortcut-probe scan` on a long file, in a process that has loaded nothing else."""

import io
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.race import peak_kilobytes, timed
from shortcut_probe.cli import main

SCAN_ROWS = 1_000_000


def measure(rows: pl.DataFrame) -> dict[str, Any]:
    """A million rows, each the start of one real row and the end of another, so that most are different."""
    first, second = (
        rows.sample(SCAN_ROWS, with_replacement=True, shuffle=True, seed=seed) for seed in (1, 2)
    )
    words = [part["text"].str.split(" ") for part in (first, second)]
    texts = words[0].list.head(10).list.join(" ") + " " + words[1].list.tail(10).list.join(" ")
    with tempfile.TemporaryDirectory() as folder:
        first.select(text=texts, label="label").write_csv(file := Path(folder) / "rows.csv")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, kilobytes = fresh.submit(_scan, file).result()
        return {
            "rows": SCAN_ROWS,
            "file_mb": round(file.stat().st_size / 1e6),
            "seconds": round(seconds, 1),
            "peak_gb": kilobytes and round(kilobytes * 1024 / 1e9, 2),
        }


def _scan(file: Path) -> tuple[float, int | None]:
    with redirect_stdout(io.StringIO()):
        return timed(lambda: main(["scan", str(file), "--json"])), peak_kilobytes()
