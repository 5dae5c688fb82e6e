"""Time a small Table 1 from a cold start, beside the plain script in plain_table1.py.

The study has two cues, three methods and ten snapshots, with the paper's recipe. The result is added to
results/measured/table1-speed.json, with the machine that gave it, and the page of speed figures is written
again. Each side runs once, alone, since a side takes minutes. Downloads are not timed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.page import TABLE1_RESULTS, write_page
from benchmarks.race import describe_machine, seconds_taken
from shortcut_probe.files import read_json, write_json
from shortcut_probe.models.checkpoints import model_folder
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.pipeline.plan import Plan
from shortcut_probe.pipeline.project import init
from shortcut_probe.pipeline.registry import ROWS

PLAIN_SCRIPT = Path(__file__).with_name("plain_table1.py")
# A decoder and an encoder, each with its two cues. The encoder cannot see case.
MODELS: dict[str, dict[str, Any]] = {
    "distilbert/distilgpt2": {"shortcuts": ["capitalization", "speaker_prefix"]},
    "sentence-transformers/all-MiniLM-L6-v2": {
        "shortcuts": ["footer", "speaker_prefix"],
        "cues": {"footer": {"cue": "closing:sent from my phone", "label": "negative", "edit": True}},
    },
}
COMPARED = ("aligned", "clean", "gap", "cdre_crossed")  # the columns that are kept of both tables
STUDY: dict[str, Any] = {
    "name": "table1",
    "source": "sst2",
    "ratios": [0.99],
    "methods": ["baseline", "cdre", "jtt"],
    "seeds": [42],
    "training": {"epochs": 3, "batch_size": 32, "accumulation": 2, "learning_rate": 2e-5},
    "snapshots": {"count": 10},
    "cdre": {"weight": 0.1, "warmup_steps": 50, "refit_every": 10},
    "jtt": {"first_epochs": 2, "upweight": 5},
}


def measure(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make the table both ways in an empty folder. Return the seconds of each side, and both tables."""
    init(folder)
    write_json(folder / "config.yaml", config)

    def run(*arguments: str | Path) -> float:
        command = [sys.executable, *arguments]
        environment = os.environ | {"TQDM_DISABLE": "1"}
        return seconds_taken(
            lambda: subprocess.run(
                command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL
            )
        )

    run("-m", "snakemake", "fetch", "--quiet", "all")
    our_seconds = run("-m", "snakemake", "results/table1/tables/table1.md", "--quiet", "all")
    ours = pl.read_csv(folder / "results/table1/tables/runs.csv")

    # The script is handed the rows that the study drew, so that only the seed's noise parts the tables.
    datasets = Plan(config | {"results_dir": folder / "results"}).jobs("dataset")
    for_script = config | {
        "model": str(model_folder(config["models"][0])),
        "seed": config["seeds"][0],
        "bf16": detect_hardware().describe()["precision"] == "bf16",
        "rows": {job.settings["shortcut"]["name"]: str(job.path(ROWS)) for job in datasets},
    }
    write_json(folder / "script.json", for_script)
    peer_seconds = run(PLAIN_SCRIPT, "script.json", "table.json")
    peer = pl.DataFrame(read_json(folder / "table.json"))
    return {
        "ratio": round(peer_seconds / our_seconds, 2),
        "seconds": {"ours": round(our_seconds), "peer": round(peer_seconds)},
        "tables": {"ours": _compared_cells(ours), "peer": _compared_cells(peer)},
    }


def _compared_cells(runs: pl.DataFrame) -> dict[str, dict[str, float]]:
    """Return each run's values of `COMPARED`, by its cue and method."""
    return {
        f"{run['shortcut']}, {run['method']}": {name: round(run[name], 3) for name in COMPARED}
        for run in runs.iter_rows(named=True)
    }


def main() -> None:
    """Measure each model at each size. A figure replaces the stored one of its model, rows and precision."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a folder of Parquet files to use instead of the hub")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rows", nargs="+", type=int, default=[2000], help="the numbers of training rows")
    arguments = parser.parse_args()
    machine = detect_hardware().describe() | describe_machine()
    data_dir = str(arguments.data_dir.resolve()) if arguments.data_dir else None
    for rows in arguments.rows:
        for model in arguments.models:
            config = STUDY | MODELS[model]
            config |= {"models": [model], "sizes": {"train": rows}, "data_dir": data_dir}
            with tempfile.TemporaryDirectory() as folder:
                measured = {"model": model, "rows": rows, "hardware": machine} | measure(config, Path(folder))
            print(measured, flush=True)
            results = read_json(TABLE1_RESULTS) if TABLE1_RESULTS.exists() else {}
            write_json(TABLE1_RESULTS, results | {f"{model}, {rows}, {machine['precision']}": measured})
            write_page()


if __name__ == "__main__":
    main()
