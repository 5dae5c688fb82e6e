"""Runs every benchmark, and writes results/measured/speed.json and docs/speed.md."""

import argparse
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.files import write_json

RESULTS, PAGE = Path("results/measured/speed.json"), Path("docs/speed.md")


def measurements(data_dir: Path | None) -> Iterator[tuple[str, Any]]:
    # Not at the top: every contender's process imports this file.
    from benchmarks import extraction, finetuning, probing, scaling, scanning
    from benchmarks.workloads import Workload, capitalised, model_folder, training_rows

    with tempfile.TemporaryDirectory() as scratch:
        sst2, mnli = (training_rows(source, data_dir, Path(scratch)) for source in ("sst2", "mnli"))
    decoder = model_folder("distilbert/distilgpt2")
    encoder = model_folder("distilbert/distilbert-base-uncased")
    small_encoder = model_folder("sentence-transformers/all-MiniLM-L6-v2")

    yield "hardware", _hardware()
    training = {
        "finetune_sst2": finetuning.measure(
            Workload(decoder, capitalised(sst2.head(10_000))), accumulation=2
        ),
        "finetune_mnli": finetuning.measure(Workload(encoder, mnli.head(10_000)), accumulation=1),
    }
    yield from training.items()
    grouped = [entry["against_grouped"] for entry in training.values()]
    yield "finetune_grouped", min(grouped, key=lambda entry: entry["ratio"])
    yield "extract", extraction.measure(Workload(encoder, mnli.head(256)))
    yield "cdre", probing.measure_cdre(Workload(decoder, sst2))
    states, labels = probing.separability_states(Workload(encoder, sst2))
    yield "separability", probing.measure_separability(states, labels)
    yield "ten_times_the_rows", scaling.measure(Workload(small_encoder, sst2), states, labels)
    yield "scan", scanning.measure(sst2)
    yield "workflow_seconds", scaling.workflow_seconds()


def _hardware() -> dict[str, Any]:
    from benchmarks.race import CORES
    from shortcut_probe.models.hardware import detect_hardware

    details = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", details.read_text()) if details.exists() else []
    packages = {name: version(name) for name in ("torch", "transformers", "scikit-learn")}
    machine = {"cpu": names[0] if names else platform.machine(), "cores": CORES, "packages": packages}
    return detect_hardware().describe() | machine


def main() -> None:
    from benchmarks.page import render

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a folder of Parquet files to use instead of the hub")
    os.environ["TQDM_DISABLE"] = "1"
    started, results = time.monotonic(), {}
    try:
        for key, result in measurements(parser.parse_args().data_dir):
            results[key] = result
            print(f"{time.monotonic() - started:4.0f} s  {key}: {result}", flush=True)
    except UserError as error:
        sys.exit(f"Error: {error}")
    results["minutes"] = round((time.monotonic() - started) / 60, 1)
    write_json(RESULTS, results)
    PAGE.write_text(render(results), encoding="utf-8")
    print(f"Wrote {RESULTS} and {PAGE}.")


if __name__ == "__main__":
    main()
