"""Measuring the time and memory of `shortcut-probe scan` on a long file.

The scan runs in a process that has loaded nothing else, so this file must not import torch.
"""

import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.race import in_new_process, peak_kilobytes, seconds_taken
from shortcut_probe.cli import main

SCAN_ROWS = 1_000_000
SPLICED_WORDS = 10  # taken from each of the two real rows that make one row


def measure(rows: pl.DataFrame) -> dict[str, Any]:
    """Scan a CSV file of SCAN_ROWS rows that are made from `rows`, and return the entry of speed.json.

    Each text joins the start of one real row to the end of another, so that most texts are different.
    """
    first = rows.sample(SCAN_ROWS, with_replacement=True, shuffle=True, seed=1)
    second = rows.sample(SCAN_ROWS, with_replacement=True, shuffle=True, seed=2)
    starts = first["text"].str.split(" ").list.head(SPLICED_WORDS).list.join(" ")
    ends = second["text"].str.split(" ").list.tail(SPLICED_WORDS).list.join(" ")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "rows.csv"
        first.select(text=starts + " " + ends, label="label").write_csv(file)
        seconds, kilobytes = in_new_process(_scan, file)
        return {
            "rows": SCAN_ROWS,
            "file_mb": round(file.stat().st_size / 1e6),
            "seconds": round(seconds, 1),
            "peak_gb": round(kilobytes * 1024 / 1e9, 2) if kilobytes else None,
        }


def _scan(file: Path) -> tuple[float, int | None]:
    """Run the command silently, and return its seconds and the peak memory in kilobytes."""
    with redirect_stdout(io.StringIO()):
        seconds = seconds_taken(lambda: main(["scan", str(file), "--json"]))
    return seconds, peak_kilobytes()
