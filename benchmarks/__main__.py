"""Runs every benchmark, and writes results/measured/speed.json and docs/speed.md."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json
from shortcut_probe.models.checkpoints import model_folder

RESULTS, PAGE = Path("results/measured/speed.json"), Path("docs/speed.md")
PARTS = ("finetune", "extract", "bf16", "cdre", "separability", "scan", "workflow")


def measure(part: str, data_dir: Path | None) -> dict[str, Any]:
    # Not at the top: every contender's process imports this file.
    from benchmarks import extraction, finetuning, probing, scaling, scanning
    from benchmarks.workloads import Workload, capitalised, training_rows

    if part == "workflow":
        return {"workflow_seconds": scaling.workflow_seconds()}
    with tempfile.TemporaryDirectory() as scratch:
        sst2, mnli = (training_rows(source, data_dir, Path(scratch)) for source in ("sst2", "mnli"))
    if part == "scan":
        return {"scan": scanning.measure(sst2)}
    decoder = model_folder("distilbert/distilgpt2")
    encoder = model_folder("distilbert/distilbert-base-uncased")

    def training(precision: str) -> dict[str, Any]:
        shouted = Workload(decoder, capitalised(sst2.head(10_000)), precision)
        races = {
            "finetune_sst2": finetuning.measure(shouted, 2),
            "finetune_mnli": finetuning.measure(Workload(encoder, mnli.head(10_000), precision), 1),
        }
        grouped = [entry["against_grouped"] for entry in races.values()]
        return races | {"finetune_grouped": min(grouped, key=lambda entry: entry["ratio"])}

    def extracting(precision: str) -> dict[str, Any]:
        return {"extract": extraction.measure(Workload(encoder, mnli.head(128), precision))}

    if part == "finetune":
        return training("fp32")
    if part == "extract":
        return extracting("fp32")
    if part == "bf16":
        return {"bf16": training("auto") | extracting("auto") if _hardware()["precision"] == "bf16" else {}}
    if part == "cdre":
        return {"cdre": probing.measure_cdre(Workload(decoder, sst2))}
    states, labels = probing.separability_states(Workload(encoder, sst2))
    small = Workload(model_folder("sentence-transformers/all-MiniLM-L6-v2"), sst2)
    return {
        "separability": probing.measure_separability(states, labels),
        "ten_times_the_rows": scaling.measure(small, states, labels),
    }


def _hardware() -> dict[str, Any]:
    from benchmarks.race import machine
    from shortcut_probe.models.hardware import detect_hardware

    return detect_hardware().describe() | machine()


def main() -> None:
    from benchmarks.page import render

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a folder of Parquet files to use instead of the hub")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="measure these again, and keep the rest")
    arguments, hardware = parser.parse_args(), _hardware()
    os.environ["TQDM_DISABLE"] = "1"
    results = read_json(RESULTS) if arguments.only else {"hardware": hardware, "minutes": {}}
    if results["hardware"] != hardware:
        sys.exit(f"Error: {RESULTS} is from other hardware or versions. Run all parts, without --only.")
    for part in arguments.only or PARTS:
        started = time.monotonic()
        try:
            results |= (found := measure(part, arguments.data_dir))
        except UserError as error:
            sys.exit(f"Error: {error}")
        results["minutes"][part] = round((time.monotonic() - started) / 60, 1)
        print(f"{part}, {results['minutes'][part]} minutes: {found}", flush=True)
    write_json(RESULTS, results)
    PAGE.write_text(render(results), encoding="utf-8")
    print(f"Wrote {RESULTS} and {PAGE}.")


if __name__ == "__main__":
    main()
