"""Run the speed benchmarks, and write speed.json and speed.md in results/measured.

Most benchmarks time our code against the usual way of doing the same work, each in a process of its own.
Those processes import this file again, so heavy imports stay inside the functions.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.page import PAGE, RESULTS, write_page
from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json
from shortcut_probe.models.checkpoints import model_folder

PARTS = ("finetune", "extract", "bf16", "cdre", "separability", "scan", "workflow")
EPOCH_ROWS = 10_000  # the timed training steps are picked from an epoch of this many rows
EXTRACTED_ROWS = 128


def measure(part: str, data_dir: Path | None) -> dict[str, Any]:
    """Run one of `PARTS`, and return the entries of speed.json that it measures.

    The rows come from `data_dir`, or from the hub if that is None.
    """
    from benchmarks import extraction, finetuning, probing, scaling, scanning
    from benchmarks.workloads import Workload, training_rows, with_capitalization_cue

    if part == "workflow":
        return {"workflow_seconds": scaling.workflow_seconds()}
    with tempfile.TemporaryDirectory() as scratch:
        sst2 = training_rows("sst2", data_dir, Path(scratch))
        mnli = training_rows("mnli", data_dir, Path(scratch))
    if part == "scan":
        return {"scan": scanning.measure(sst2)}
    decoder = model_folder("distilbert/distilgpt2")
    encoder = model_folder("distilbert/distilbert-base-uncased")

    def time_finetuning(precision: str) -> dict[str, Any]:
        """Time both tasks. The entry for length grouping is that of the task on which we lead by less."""
        sentiment = Workload(decoder, with_capitalization_cue(sst2.head(EPOCH_ROWS)), precision)
        inference = Workload(encoder, mnli.head(EPOCH_ROWS), precision)
        # The second argument is the number of batches in an optimiser step.
        timings = {
            "finetune_sst2": finetuning.measure(sentiment, 2),
            "finetune_mnli": finetuning.measure(inference, 1),
        }
        grouped = [entry["against_grouped"] for entry in timings.values()]
        return timings | {"finetune_grouped": min(grouped, key=lambda entry: entry["ratio"])}

    def time_extraction(precision: str) -> dict[str, Any]:
        workload = Workload(encoder, mnli.head(EXTRACTED_ROWS), precision)
        return {"extract": extraction.measure(workload)}

    if part == "finetune":
        return time_finetuning("fp32")
    if part == "extract":
        return time_extraction("fp32")
    if part == "bf16":
        if _hardware()["precision"] != "bf16":
            return {"bf16": {}}
        return {"bf16": time_finetuning("auto") | time_extraction("auto")}
    if part == "cdre":
        return {"cdre": probing.measure_cdre(Workload(decoder, sst2))}
    states, labels = probing.separability_states(Workload(encoder, sst2))
    small = Workload(model_folder("sentence-transformers/all-MiniLM-L6-v2"), sst2)
    return {
        "separability": probing.measure_separability(states, labels),
        "ten_times_the_rows": scaling.measure(small, states, labels),
    }


def _hardware() -> dict[str, Any]:
    """Describe this machine: its device, precision, processor and package versions."""
    from benchmarks.race import describe_machine
    from shortcut_probe.models.hardware import detect_hardware

    return detect_hardware().describe() | describe_machine()


def main() -> None:
    """Measure the chosen parts. Stored figures are kept only if they are from the same hardware."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a folder of Parquet files to use instead of the hub")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="measure these again, and keep the rest")
    arguments = parser.parse_args()
    hardware = _hardware()
    os.environ["TQDM_DISABLE"] = "1"
    results = read_json(RESULTS) if arguments.only else {"hardware": hardware, "minutes": {}}
    if results["hardware"] != hardware:
        sys.exit(f"Error: {RESULTS} is from other hardware or versions. Run all parts, without --only.")
    for part in arguments.only or PARTS:
        started = time.monotonic()
        try:
            measured = measure(part, arguments.data_dir)
        except UserError as error:
            sys.exit(f"Error: {error}")
        minutes = round((time.monotonic() - started) / 60, 1)
        results |= measured
        results["minutes"][part] = minutes
        print(f"{part}, {minutes} minutes: {measured}", flush=True)
    write_json(RESULTS, results)
    write_page()
    print(f"Wrote {RESULTS} and {PAGE}.")


if __name__ == "__main__":
    main()
